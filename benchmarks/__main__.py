"""The entry point of every benchmark: `python -m benchmarks NAME [options]`.

To add a benchmark, write a function and give it a line in `BENCHMARKS`. The function's parameters become the options of
the command, and its docstring becomes the text of `--help`.
"""

import argparse
import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from graphreact_ray.errors import GraphReActError

PROGRAM = "python -m benchmarks"


class Benchmark(NamedTuple):
    function: str  # This is "module.function". The module is imported only when the benchmark is chosen.
    measures: str


BENCHMARKS = {
    "ablation": Benchmark("ablation.ablation", "what each part of the student is worth"),
    "accuracy": Benchmark("accuracy.default_cascade", "the default cascade's accuracy"),
    "audits": Benchmark("audits.false_promises", "how often a promise of precision is false"),
    "calibration": Benchmark("policies.calibration", "ways to remove an LLM's class bias"),
    "class_lists propose": Benchmark("class_lists.propose", "a proposed class list, beside k-means"),
    "class_lists reclass": Benchmark("class_lists.reclass", "accuracy after classes change"),
    "class_lists tags": Benchmark("class_lists.tags", "F1 and promises for tags, with no LLM"),
    "class_lists teacher": Benchmark("class_lists.tags_from_teacher", "F1 for tags, with the default teacher"),
    "class_lists recall": Benchmark("class_lists.recall", "promises of recall for one class"),
    "classes other": Benchmark("classes.other", "finding the nodes that fit no class"),
    "classes levels": Benchmark("classes.levels", "promises that fall back on a parent class"),
    "doubtful": Benchmark("policies.doubtful", "what reasoning gains on hard nodes"),
    "embedding prepare": Benchmark("embedding.prepare", "the time of `prepare`, beside a script"),
    "embedding rivals": Benchmark("embedding.rivals", "the embedder's speed, beside other libraries"),
    "embedding accuracy": Benchmark("embedding.accuracy", "accuracy on each kind of vector"),
    "endpoint cost": Benchmark("endpoint.cost", "the bill and the accuracy, beside a script"),
    "endpoint time": Benchmark("endpoint.wall_time", "the time of whole commands, beside a script"),
    "endpoint limit": Benchmark("endpoint.limit", "the time of a run under a rate limit"),
    "endpoint estimate": Benchmark("endpoint.estimate", "the error of the estimated cost"),
    "endpoint caps": Benchmark("endpoint.caps", "what a cap on cost buys"),
    "forks": Benchmark("many_classes.forks", "the requests that scoring 47 classes takes"),
    "generate": Benchmark("large.generate", "nothing: it writes a large source for `scale`"),
    "gpu": Benchmark("gpu.gpu", "embedding, training and inference on a GPU"),
    "group_speed": Benchmark("throughput.group_speed", "the speed of groups on vLLM"),
    "groups": Benchmark("groups.groups", "accuracy in groups and alone"),
    "growing predict": Benchmark("growing.predict", "the accuracy of `predict` on new nodes"),
    "growing student": Benchmark("growing.student", "a saved student's accuracy and speed"),
    "growing drift": Benchmark("growing.drift", "how often `predict` warns of drift"),
    "guide prior": Benchmark("guide.prior", "accuracy from a guide alone, with no answers"),
    "guide revised": Benchmark("guide.revised", "what a guide learns from 100 reviewed nodes"),
    "guide write": Benchmark("guide.write", "nothing: it has a model write guides for the other two"),
    "large products": Benchmark("large.products", "time and memory on 2.4 million nodes"),
    "large tenfold": Benchmark("large.tenfold", "how time and memory grow with the graph"),
    "many_classes": Benchmark("many_classes.layered", "the requests that scoring 1,000 classes takes"),
    "memberships accuracy": Benchmark("memberships.accuracy", "accuracy from orders and noise"),
    "memberships speed": Benchmark("memberships.speed", "linking the nodes of sets, beside DuckDB"),
    "plot": Benchmark("plot.plot", "nothing: it draws the manual's plot"),
    "policies": Benchmark("policies.policies", "each policy's accuracy and tokens"),
    "products_job load": Benchmark("products_job.load", "the nodes a second that a job can carry"),
    "products_job paced": Benchmark("products_job.paced", "how busy eight engines are, and kills"),
    "products_job cheap": Benchmark("products_job.cheap", "how busy a cascade's one engine is"),
    "products_job real": Benchmark("products_job.real", "the same job on real vLLM, on the CPU"),
    "promising": Benchmark("audits.early_stopping", "how many labels settle a promise"),
    "rehearsal": Benchmark("rehearsal.rehearsal", "how three Ray nodes share a job"),
    "replies": Benchmark("endpoint.replies", "how many real replies the parser reads"),
    "reviewing loop": Benchmark("reviewing.loop", "what four reviews and an audit give"),
    "reviewing errors": Benchmark("reviewing.errors", "what corrections of errors alone teach"),
    "reviewing classes": Benchmark("reviewing.one_class", "what labels of a single class teach"),
    "reviewing time": Benchmark("reviewing.wall_time", "the time of `review` and `learn`"),
    "scale neighbours": Benchmark("scale.neighbours", "the speed of finding neighbours"),
    "scale similar": Benchmark("scale.similar", "the speed and recall of finding similar nodes"),
    "scale load": Benchmark("scale.load", "the calls a second that one worker sustains"),
    "scale groups": Benchmark("scale.groups", "the speed of forming groups"),
    "scale learn": Benchmark("scale.learn", "the time and memory of `review` and `learn`"),
    "scale report": Benchmark("scale.report", "the time, memory and size of a report"),
    "spend": Benchmark("accuracy.spend", "accuracy for each number of questions"),
    "start_up": Benchmark("large.start_up", "the time of a small run"),
    "suspects": Benchmark("suspects.suspects", "finding wrong labels, beside cleanlab"),
    "teachers": Benchmark("accuracy.teachers", "accuracy with few or bad answers"),
    "throughput": Benchmark("throughput.throughput", "speed on vLLM, beside two baselines"),
    "tuning": Benchmark("tuning.tuning", "a small model tuned on a run, beside the same untuned"),
}


def listing(names: list[str]) -> str:
    width = max(map(len, names))
    lines = [f"{name:{width}}  {BENCHMARKS[name].measures}" for name in names]
    return "\n".join([f"usage: {PROGRAM} NAME [options]", "", *lines, "", f"{PROGRAM} NAME --help gives the options."])


def parse_options(name: str, function: Callable[..., Any], words: list[str]) -> list[Any]:
    """Turn the words into the function's arguments, by the annotation of each parameter.

    A word becomes a string, a number or a path. Any other type, such as `gr.Graph`, is opened with its method `open`.
    """
    parser = argparse.ArgumentParser(
        f"{PROGRAM} {name}", description=inspect.getdoc(function), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        kind = parameter.annotation
        options = {"metavar": parameter.name.upper(), "type": kind if kind in (str, int, float, Path) else kind.open}
        if parameter.kind is parameter.VAR_POSITIONAL:
            # Further words, such as settings, are optional. Of graphs, runs or sources, at least one is needed.
            options |= {"nargs": "*" if kind is str else "+", "default": []}
        elif parameter.default is not parameter.empty:
            options |= {"nargs": "?", "default": parameter.default, "help": "default: %(default)r"}
        parser.add_argument(parameter.name, **options)
    try:
        parsed = vars(parser.parse_args(words))
    except (GraphReActError, OSError) as error:
        parser.error(str(error))
    arguments = []
    for parameter in parameters:
        value = parsed[parameter.name]
        arguments += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
    return arguments


def run(name: str, words: list[str]) -> None:
    module, function_name = BENCHMARKS[name].function.split(".")
    function = getattr(importlib.import_module(f"benchmarks.{module}"), function_name)
    result = function(*parse_options(name, function, words))
    if inspect.iscoroutine(result):
        asyncio.run(result)


def main(words: list[str]) -> None:
    """A name has one word or two. The first of two words, given alone, lists the benchmarks that begin with it."""
    for length in (1, 2):
        if (name := " ".join(words[:length])) in BENCHMARKS:
            return run(name, words[length:])
    related = [name for name in BENCHMARKS if name.split()[:1] == words[:1]]
    text = listing(related or list(BENCHMARKS))
    unknown = words[1:] if related else words
    if unknown not in ([], ["-h"], ["--help"]):
        sys.exit(f"There is no benchmark {' '.join(words[: 2 if related else 1])!r}.\n\n{text}")
    print(text)


if __name__ == "__main__":
    main(sys.argv[1:])
