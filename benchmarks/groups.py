"""Whether groups cost accuracy."""

from pathlib import Path

import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.endpoints import run_from_files
from benchmarks.shared.figures import paired_test, print_row, share_right
from benchmarks.shared.graphs import GROUP_SIZE, NO_LLM, ids_of_groups, is_right, labels_of, rows_of, truth_of
from graphreact_ray.run.store import spent_tokens

GROUPS = 14
SURE = 0.85  # An answer with this confidence counts as sure.
ARMS = {
    "alone": {"policy.group": 1, "policy.sure": 0},
    "groups": {"policy.group": GROUP_SIZE, "policy.deeper": 0},
    "second_looks": {"policy.group": GROUP_SIZE, "policy.deeper": 0.2},
}


def groups(graph: gr.Graph, folder: Path, *settings: str) -> None:
    """Ask about the nodes of 14 random groups alone, in groups, and then again where the answer was unsure.

    SETTINGS are key=value. With `llm.model`, that model answers. Without it, the requests that have no reply yet are
    written to FOLDER/ARM.requests.txt. Have a model answer them in FOLDER/ARM.replies.txt, with one context for each
    arm, and give the command again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    common = {"policy.name": "graphreact", "calibration.nodes": 0, "select.ids": ids_of_groups(graph, GROUPS)}
    truth, prior = truth_of(graph), labels_of(gr.run(graph, folder / "no-llm", NO_LLM))
    has_model = gr.load_config(*settings).llm.model
    alone = None
    for arm, own in ARMS.items():
        if has_model:  # The last two arms share a folder, so the second looks go on from the groups' answers.
            run = gr.run(graph, folder / f"group-{own['policy.group']}", common, *settings, own)
        else:
            run = run_from_files(graph, folder, arm, common, *settings, own)
        if arm == "alone":
            alone = run
        if run and alone:
            _print_comparison(arm, run, alone, prior, truth)
        if arm == "groups" and not run:
            break  # The second looks depend on the groups' replies.


def _print_comparison(arm: str, run: gr.Run, alone_run: gr.Run, prior: pd.Series, truth: pd.Series) -> None:
    right = is_right(labels_of(run), truth)
    labels, alone, prior = labels_of(run)[right.index], rows_of(alone_run).loc[right.index], prior[right.index]
    differs = labels != alone["label"]
    changed_where_sure = (differs & (alone["confidence"].round(4) >= SURE)).mean()
    print_row(
        arm,
        len(right),
        share_right(right),
        *paired_test(right, is_right(alone["label"], truth)),
        f"{changed_where_sure:.1%}",
        f"{(labels == prior)[differs].sum()} to {(alone['label'] == prior)[differs].sum()}",
        f"no LLM {is_right(prior, truth).mean():.3f}",
        f"{spent_tokens(run.metrics) / run.metrics['nodes']:.0f}",
    )
