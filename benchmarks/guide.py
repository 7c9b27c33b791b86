"""What a guide is worth: before any node is asked about, and after it has been revised from people's labels."""

import shutil
import time
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from benchmarks.shared.endpoints import RepliesInFiles, endpoint, run_from_files
from benchmarks.shared.figures import accuracy_of, paired_test, print_row, share_right
from benchmarks.shared.graphs import GROUP_SIZE, NO_LLM, is_right, labels_of, name_of, rows_of, scratch_folder, truth_of
from benchmarks.shared.internals import guide_alone
from benchmarks.shared.reviewer import review

HELD_OUT = 400


def write(folder: Path, model: str, *graphs: gr.Graph) -> None:
    """Have a model write each graph's guide, from the product's own prompt, as FOLDER/GRAPH/guide.csv.

    MODEL is one that runs locally, or `files`. With `files`, the requests that have no reply yet are written to
    FOLDER/GRAPH.requests.txt. Have a model answer them in FOLDER/GRAPH.replies.txt, and give the command again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for graph in graphs:
        out, started = folder / name_of(graph), time.monotonic()
        if model == "files":
            shutil.rmtree(out, ignore_errors=True)
            _guide_from_files(graph, out, folder / f"{out.name}.requests.txt")
        else:
            guide_alone(graph, out, {"llm.model": model})
        print_row(f"`{out.name}`", f"{time.monotonic() - started:.0f} s")


def _guide_from_files(graph: gr.Graph, out: Path, requests: Path) -> bool:
    """Write or revise the run's guide from the replies beside `requests`. Return whether every request had one."""
    replies = RepliesInFiles(requests.parent)
    with endpoint(replies) as provider:
        guide_alone(graph, out, provider.settings, "policy.budget=200")
    if replies.unanswered:
        replies.write_requests(requests)
    return not replies.unanswered


def prior(folder: Path, *graphs: gr.Graph) -> None:
    """Label every node with no LLM: from the class names, and from the guide in FOLDER/GRAPH/guide.csv."""
    accuracies = []
    for graph in graphs:
        guide = {"evidence.descriptions": str(folder / name_of(graph) / "guide.csv")}
        with scratch_folder() as scratch:
            runs = gr.run(graph, scratch / "names", NO_LLM), gr.run(graph, scratch / "guide", NO_LLM, guide)
            accuracies.append([run.metrics["accuracy"] for run in runs])
            print_row(f"`{name_of(graph)}`", f"{runs[0].metrics['scored']:,}", *map(accuracy_of, runs))
    print_row("mean", "", *np.mean(accuracies, 0))


def revised(folder: Path, graph: gr.Graph) -> None:
    """Revise a guide from 100 reviewed nodes, and ask about 400 others with the guide before and after.

    True labels stand in for the reviewer, and no prompt about the 400 shows a labelled example. FOLDER is the one of
    `guide write` with `files`. Answer its new *.requests.txt likewise, with one context for each, until none is left.
    """
    name, truth = name_of(graph), truth_of(graph)
    reviewed, revised_run = folder / f"{name}-reviewed", folder / f"{name}-revised"
    if not reviewed.exists():
        review(gr.run(graph, shutil.copytree(folder / name, reviewed), NO_LLM), truth)
    shutil.rmtree(revised_run, ignore_errors=True)
    is_revised = _guide_from_files(graph, shutil.copytree(reviewed, revised_run), Path(f"{revised_run}.requests.txt"))
    rows = rows_of(gr.Run.open(reviewed))
    others = truth.drop(rows.index[rows["source"] == "person"], errors="ignore").sample(HELD_OUT, random_state=0)
    settings = {"policy.name": "direct", "policy.group": GROUP_SIZE, "select.ids": others.index.tolist()}
    guides = {"before": reviewed} | ({"after": revised_run} if is_revised else {})
    runs = [
        run_from_files(graph, folder, f"{name}-{arm}", settings, {"evidence.descriptions": str(run / "guide.csv")})
        for arm, run in guides.items()
    ]
    if is_revised and all(runs):
        before, after = (is_right(labels_of(run), others) for run in runs if run)
        no_llm = is_right(rows["label"], others)
        print_row(f"`{name}`", *map(share_right, (no_llm, before, after)), *paired_test(after, before))
