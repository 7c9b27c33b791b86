"""The `graphreact` command. Each subcommand is a thin call into the public API."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence

import graphreact_ray as api
from graphreact_ray.analysis.summary import show_learned, show_metrics, show_versions
from graphreact_ray.cli.terminal import run_command
from graphreact_ray.config.layers import is_override
from graphreact_ray.errors import ConfigError
from graphreact_ray.runtime.console import show, show_fields
from graphreact_ray.storage import Folder

Arguments = argparse.Namespace
_NO_SETTINGS = ("explain", "learn")  # An id or a file's name may look like a setting.


def _demo(arguments: Arguments) -> None:
    api.demo(arguments.out, *arguments.settings)


def _prepare(arguments: Arguments) -> None:
    graph = api.prepare(arguments.source, arguments.out, *arguments.settings)
    show(f"Prepared {graph.folder}: {graph.manifest.nodes:,} nodes, {graph.manifest.edges:,} edges")


def _info(arguments: Arguments) -> None:
    _show_facts(api.info(arguments.graph), arguments)


def _run(arguments: Arguments) -> None:
    if arguments.prepare:
        from graphreact_ray.commands.doctor import prepare_for_run

        prepare_for_run(arguments.prepare, arguments.graph, arguments.out, *arguments.settings)
    run = api.run(arguments.graph, arguments.out, *arguments.settings)
    show_metrics(run.metrics)
    show(f"Predictions are in {run.folder}/predictions")


def _doctor(arguments: Arguments) -> None:
    api.doctor(arguments.graph, arguments.out, *arguments.settings)
    show("Every check passed")


def _train(arguments: Arguments) -> None:
    trained = api.train(arguments.graph, arguments.out, *arguments.settings)
    show(f"Kept step {trained.manifest.best_step}, with validation loss {trained.manifest.validation_loss:.3f}")
    show(f"Use it with llm.checkpoint={trained.folder}")


def _estimate(arguments: Arguments) -> None:
    _show_facts(api.estimate(arguments.graph, *arguments.settings), arguments)


def _sweep(arguments: Arguments) -> None:
    api.sweep(arguments.graph, arguments.out, *arguments.settings)
    folder = Folder(arguments.out)
    show(folder.read_bytes("results.md").decode())
    show(f"The tables are in {folder}/results.md and results.csv")


def _explain(arguments: Arguments) -> None:
    show(api.explain(arguments.run, arguments.node_id, arguments.graph))


def _report(arguments: Arguments) -> None:
    api.report(arguments.run, arguments.out, arguments.graph)
    show(f"Wrote {Folder(arguments.out)}")


def _review(arguments: Arguments) -> None:
    count = api.review(arguments.run, arguments.out, arguments.count, arguments.audit, arguments.seed, arguments.graph)
    is_table = arguments.out.lower().endswith(".csv")
    show(f"Wrote {count:,} nodes to {Folder(arguments.out)}")
    show(
        "Fill in the column `label`, with (none) where no class fits."
        if is_table
        else "Open it in a browser, label the nodes, and save the CSV."
    )
    show(f"Then: graphreact learn {arguments.run} {arguments.out if is_table else 'FILE.csv'}")


def _learn(arguments: Arguments) -> None:
    changes = api.learn(arguments.run, *arguments.file, graph=arguments.graph)
    show_learned(changes, api.Run.open(arguments.run).metrics)


def _export(arguments: Arguments) -> None:
    count = api.export(arguments.run, arguments.out, arguments.precision, arguments.graph, arguments.partial)
    show(f"Wrote {count:,} predictions to {Folder(arguments.out)}")


def _predict(arguments: Arguments) -> None:
    run = api.predict(arguments.run, arguments.graph, arguments.out, *arguments.settings, old_graph=arguments.old_graph)
    show_metrics(run.metrics)
    show(f"Predictions are in {run.folder}/predictions")


def _student(arguments: Arguments) -> None:
    saved = api.student(arguments.run, arguments.out, arguments.graph)
    show(f"Wrote {saved.folder}. In Python: graphreact_ray.SavedStudent(FOLDER).label(TEXTS)")


def _prune(arguments: Arguments) -> None:
    show_versions(api.prune(arguments.graph, arguments.delete, arguments.keep, arguments.force))


def _show_facts(facts: dict[str, object], arguments: Arguments) -> None:
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        show_fields(facts)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="graphreact", description="Label the nodes of a graph with an LLM.")
    parser.add_argument("--version", action="version", version=api.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        action: Callable[[Arguments], None], summary: str, *inputs: str, out: str = "", settings: bool = True
    ) -> argparse.ArgumentParser:
        epilog = "Add key=value to change a setting, such as select.limit=100." if settings else None
        command = commands.add_parser(action.__name__[1:], help=summary, description=summary, epilog=epilog)
        command.set_defaults(action=action)
        for name in inputs:
            command.add_argument(name.rstrip(".").lower(), metavar=name.rstrip("."), nargs="+" if "." in name else None)
        if out:
            command.add_argument("--out", required=True, metavar=out)
        if settings:
            command.add_argument(
                "-c", "--config", action="append", default=[], metavar="FILE", help="YAML file or preset"
            )
        return command

    add(_demo, "label a small sample catalogue").add_argument("--out", default="graphreact-demo", metavar="FOLDER")
    add(_prepare, "read, check, embed, shard and index a source", "SOURCE", out="GRAPH")
    add(_info, "describe a prepared graph", "GRAPH", settings=False).add_argument("--json", action="store_true")
    add(_estimate, "tokens, time and money for a run, from a sample", "GRAPH").add_argument(
        "--json", action="store_true"
    )
    run = add(_run, "label a graph; the same command again resumes", "GRAPH", out="RUN")
    run.add_argument("--prepare", metavar="SOURCE", help="prepare GRAPH from this source first, if it is not there")
    explain = add(_explain, "show how a node got its label", "RUN", "NODE_ID", settings=False)
    report = add(_report, "write an HTML page about one or more runs", "RUN...", out="FILE.html", settings=False)
    review = add(_review, "choose nodes for a person to label", "RUN", out="FILE.csv|FILE.html", settings=False)
    review.add_argument("--count", type=int, metavar="N", help="how many; 25, or 300 for an audit")
    review.add_argument("--audit", action="store_true", help="a random sample, which measures and never teaches")
    review.add_argument("--seed", type=int, help="start a fresh audit; by default the last one goes on")
    learn = add(_learn, "take people's labels, and refit with no LLM", "RUN", "FILE...", settings=False)
    learn.epilog = "Add source.encoding=NAME, or another setting for reading files, if a message asks for it."
    export = add(_export, "write the predictions as one CSV or Parquet file", "RUN", out="FILE", settings=False)
    export.add_argument("--precision", type=float, metavar="P", help="mark the labels that an audit can promise at P")
    export.add_argument("--partial", action="store_true", help="export a run that is unfinished")
    student = add(_student, "save a run's student, to label texts from Python", "RUN", out="FOLDER", settings=False)
    for command in (explain, report, review, learn, export, student):
        command.add_argument("--graph", help="the run's graph, if it has moved")
    predict = add(_predict, "label a grown graph with what a run learned, and no LLM", "RUN", "GRAPH", out="NEW_RUN")
    predict.add_argument("--old-graph", metavar="GRAPH", help="the graph that RUN labelled, if it has moved")
    prune = add(_prune, "list a graph's versions, and the runs that need each", "GRAPH", settings=False)
    prune.add_argument("--delete", action="store_true", help="delete the versions that are unused")
    prune.add_argument("--keep", action="append", default=[], metavar="RUN", help="a run that has moved")
    prune.add_argument("--force", action="store_true", help="count missing, untracked and unfinished ones as unused")
    add(_sweep, "run ablations over seeds; the same command again resumes", "GRAPH...", out="FOLDER")
    add(_train, "train graph tokens on labelled graphs; the same command again resumes", "GRAPH...", out="CHECKPOINT")
    doctor = add(_doctor, "try the storage, the model and one engine, as a job would use them")
    doctor.add_argument("graph", metavar="GRAPH", nargs="?")
    doctor.add_argument("--out", metavar="RUN")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    overrides = [
        word for word in words if is_override(word) and "." in word.split("=")[0] and words[0] not in _NO_SETTINGS
    ]
    arguments, rest = _parser().parse_known_args([word for word in words if word not in overrides])

    def command() -> None:
        if "config" in arguments:
            arguments.settings = [*arguments.config, *overrides, *filter(is_override, rest)]
        strays = [word for word in (*rest, *overrides) if "config" not in arguments or not is_override(word)]
        if strays:
            raise ConfigError(f"Unexpected argument {strays[0]}. Add --help to see what the command takes.")
        arguments.action(arguments)

    return run_command(command)


def job(
    command: str, defaults: Sequence[str] = (), graphs: Sequence[str] = (), argv: Sequence[str] | None = None
) -> int:
    """Run a command for a script in `jobs/`, which names its places as `graph=GRAPH out=FOLDER`."""
    given = list(sys.argv[1:] if argv is None else argv)
    named = [word.removeprefix("graph=") for word in given if word.startswith("graph=")]
    rest = [f"--{word}" if word.startswith("out=") else word for word in given if not word.startswith("graph=")]
    return main([command, *(named or graphs), *defaults, *rest])
