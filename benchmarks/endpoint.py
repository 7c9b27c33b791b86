"""Runs against a simulated endpoint, and the reading of real endpoints' replies.

The endpoint replays a frontier model's recorded answers, and bills for them. A recorded answer does not depend on the
prompt, so these benchmarks say nothing about prompts.
"""

import contextlib
import itertools
import math
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import graphreact_ray as gr
from benchmarks.shared import rival_script
from benchmarks.shared.endpoints import PRICES, Provider, RecordedAnswers, TokenLimit, endpoint
from benchmarks.shared.figures import accuracy_of, print_row, share_right
from benchmarks.shared.graphs import NO_LLM, copy_graph, is_right, labels_of, scratch_folder, truth_of
from benchmarks.shared.usage import command_seconds, graphreact_command, python_command, timed
from graphreact_ray.errors import RequestError
from graphreact_ray.llm.final_answer import final_choice

DEFAULT_NAMES = ("debian", "products_sample")
REPEATS = 3


def _each_graph(data: Path, graphs: Path, names: tuple[str, ...]) -> Iterator[tuple[Path, gr.Graph]]:
    """Yield the folder of each graph's source, and the prepared graph."""
    for name in names or DEFAULT_NAMES:
        yield data / name, gr.Graph.open(graphs / name)


@contextlib.contextmanager
def _fresh_endpoint(source: Path) -> Iterator[tuple[Provider, RecordedAnswers, Path]]:
    """Yield an endpoint with nothing on its bill, the answers that keep that bill, and a scratch folder."""
    answers = RecordedAnswers(source)
    with endpoint(answers) as provider, scratch_folder() as folder:
        yield provider, answers, folder


def _script_command(source: Path, provider: Provider, out: Path, form: str) -> list[str]:
    return python_command(rival_script.__file__, source, provider.settings["llm.base_url"], out, form)


def cost(data: Path, graphs: Path, *names: str) -> None:
    """Compare the bill and the accuracy of several settings with those of a script that asks about every node.

    DATA has each graph's source, with strong.parquet. GRAPHS has the prepared graphs, and NAMES chooses among them.
    """
    for source, graph in _each_graph(data, graphs, names):
        _cost(source, graph)


def _cost(source: Path, graph: gr.Graph) -> None:
    def show(who: str, asked: int, labels: pd.Series, provider: Provider, answers: RecordedAnswers) -> None:
        tokens = f"{answers.tokens / asked:.0f}" if asked else ""
        accuracy = share_right(is_right(labels, truth_of(graph)))
        print_row(f"`{source.name}`", who, f"{asked:,}", len(provider.requests), tokens, answers.bill, accuracy)

    bills = {}
    for form in ("json", "lines"):
        with _fresh_endpoint(source) as (provider, answers, folder):
            subprocess.run(_script_command(source, provider, folder / "labels.parquet", form), check=True)
            labels = pd.read_parquet(folder / "labels.parquet").astype({"id": str}).set_index("id")["label"]
        show(f"the script, {form}", len(labels), labels, provider, answers)
        bills[form] = answers.bill
    half_the_bill = f"policy.max_cost={math.floor(bills['json'] * 500) / 1000}"
    capped = [[half_the_bill], [half_the_bill, "policy.guide=true"]]
    for settings in [["policy.name=direct"], ["policy.budget=all"], *capped, [], ["policy.guide=false"], [NO_LLM]]:
        with _fresh_endpoint(source) as (provider, answers, folder):
            run = gr.run(graph, folder, provider.settings, PRICES, *settings)
            show(" ".join(settings) or "the default", len(run.answers()), labels_of(run), provider, answers)


def wall_time(data: Path, graphs: Path, *names: str) -> None:
    """Time whole commands beside the script, as medians of three. The commands take turns.

    A cascade's first command on a graph also fits the prior, so it is timed apart from the second.
    DATA has each graph's source, with strong.parquet. GRAPHS has the prepared graphs, and NAMES chooses among them.
    """
    for source, graph in _each_graph(data, graphs, names):
        seconds = defaultdict(list)
        for _ in range(REPEATS):
            with _fresh_endpoint(source) as (provider, _, folder):
                for arm, wait, command in _timed_commands(source, graph, provider, folder):
                    provider.interfere = lambda request, wait=wait: time.sleep(wait)
                    seconds[arm, wait].append(command_seconds(command))
        for (arm, wait), taken in seconds.items():
            print_row(f"`{source.name}`", arm, wait, f"{statistics.median(taken):.1f}")


def _timed_commands(source: Path, graph: gr.Graph, provider: Provider, folder: Path) -> Iterator[tuple[str, int, list]]:
    """Yield each arm's name, the seconds that the endpoint takes for a request, and the command."""
    yield "the script", 2, _script_command(source, provider, folder / "labels.parquet", "json")
    settings = [f"{key}={value}" for key, value in (provider.settings | PRICES | {"policy.guide": False}).items()]
    arms = [
        ("policy.name=direct", 2, ["first"]),
        ("policy.budget=all", 2, ["first", "again"]),
        ("policy.budget=200", 0, ["first", "again"]),
    ]
    for number, (arm, wait, turns) in enumerate(arms):
        copy = copy_graph(graph, folder / f"graph{number}")
        for turn in turns:
            yield f"{arm}, {turn}", wait, graphreact_command("run", copy, "--out", f"{copy}-{turn}", *settings, arm)


def limit(data: Path, graphs: Path, *names: str) -> None:
    """Time runs under a limit of 30,000 tokens a minute, beside the least time that the limit allows.

    DATA has each graph's source, with strong.parquet. GRAPHS has the prepared graphs, and NAMES chooses among them.
    """
    for source, graph in _each_graph(data, graphs, names):
        for setting, kind in itertools.product(("policy.group=1", "policy.budget=all"), ("bucket", "window")):
            with _fresh_endpoint(source) as (provider, answers, folder):
                provider.interfere = token_limit = TokenLimit(answers, kind)
                run, seconds = timed(gr.run, graph, folder, provider.settings, PRICES, setting)
                answered = run.metrics["cascade"]["answered"]
            times = f"{seconds:.0f}, {token_limit.least_seconds:.0f}"
            print_row(f"`{source.name}`", setting, kind, f"{answered} answered", f"{answers.tokens:,}", times)


def estimate(data: Path, graphs: Path, *names: str) -> None:
    """Give the error of the cost that `estimate` expects, for three seeds.

    DATA has each graph's source, with strong.parquet. GRAPHS has the prepared graphs, and NAMES chooses among them.
    """
    for (source, graph), budget in itertools.product(_each_graph(data, graphs, names), (200, 600)):
        errors = []
        for seed in range(REPEATS):
            with _fresh_endpoint(source) as (provider, answers, folder):
                settings = provider.settings | PRICES | {"policy.budget": budget, "select.seed": seed}
                expected = gr.estimate(graph, settings)
                answers.bill = 0
                gr.run(graph, folder, settings)
            errors.append(f"{expected['cost'] / answers.bill - 1:+.1%}")
        print_row(f"`{source.name}`", budget, expected["sampled"], ", ".join(errors))


def caps(data: Path, graphs: Path, *names: str) -> None:
    """Spend a cap of $0.15, with ordinary requests and in batches. The bill is followed by the run's own count.

    DATA has each graph's source, with strong.parquet. GRAPHS has the prepared graphs, and NAMES chooses among them.
    """
    for (source, graph), in_batches in itertools.product(_each_graph(data, graphs, names), (False, True)):
        with _fresh_endpoint(source) as (provider, answers, folder):
            run = gr.run(graph, folder, provider.settings, PRICES, {"policy.max_cost": 0.15, "llm.batch": in_batches})
            answered, reported = run.metrics["cascade"]["answered"], run.metrics["cost"]
            print_row(f"`{source.name}`", len(provider.batches), answered, answers.bill, reported, accuracy_of(run))


def replies(source: Path, examples: int = 0) -> None:
    """Parse real replies, beside the label that another script took from each.

    SOURCE has classes.txt and answers.parquet. EXAMPLES is the number of replies to show of each kind.
    """
    classes = (source / "classes.txt").read_text().splitlines()

    def parse(reply: str) -> str | None:
        try:
            return classes[final_choice(reply, classes)]
        except RequestError:
            return None

    rows = pd.read_parquet(source / "answers.parquet").dropna(subset="reply")
    rows = rows.assign(parsed=rows["reply"].map(parse))
    is_parsed, is_same, has_label = rows["parsed"].notna(), rows["parsed"] == rows["label"], rows["label"].notna()
    kinds = {
        "the same as the file's label": rows[is_parsed & is_same],
        "parsed, and different": rows[is_parsed & ~is_same],
        "failed, where the file has a label": rows[~is_parsed & has_label],
        "failed, where it has none": rows[~is_parsed & ~has_label],
    }
    print(f"{len(rows):,} replies: {is_parsed.sum():,} parsed, {(~is_parsed).sum():,} failed")
    for kind, some in kinds.items():
        print(f"{len(some):,} {kind}")
        for row in some.sample(min(len(some), examples), random_state=0).itertuples():
            print(f"    {row.parsed} | {row.label} | {row.reply!r}")
