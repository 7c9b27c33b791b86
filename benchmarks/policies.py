"""Policies that ask an LLM about every selected node: their accuracy, their tokens, and the removal of class bias."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import accuracy_of, paired_test, print_row, share_right
from benchmarks.shared.graphs import NO_LLM, is_right, labels_of, name_of, rows_of, truth_of
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.run.store import spent_tokens

SAMPLE = "select.limit=200"
BIAS_SAMPLES = 10
DOUBTFUL_NODES = 100
EXAMPLE_LABELS = 100
PAPER_NODES = 10  # Policy `paper` is so slow that `doubtful` gives it only this many nodes.


def policies(source: Path, folder: Path, *presets: str) -> None:
    """Run each policy on the same 200 nodes, and test it against policy `paper`.

    SOURCE holds nodes.parquet, edges.parquet and classes.txt. The rules by which `adaptive` stops were chosen on the
    nodes of `select.limit=200`, so the sample is drawn from the others.
    """
    graph = _held_out_graph(source, folder)
    right = {}
    for policy in ("paper", "adaptive", "direct", "cot"):
        run = gr.run(graph, folder / policy, *presets, SAMPLE, "select.split=held-out", f"policy.name={policy}")
        right[policy] = is_right(labels_of(run), truth_of(graph))
        tokens = spent_tokens(run.metrics) / run.metrics["nodes"]
        against_paper = paired_test(right[policy], right["paper"])
        print_row(
            f"`{source.name}`", f"`{policy}`", len(right[policy]), accuracy_of(run), f"{tokens:.0f}", *against_paper
        )


def _held_out_graph(source: Path, folder: Path) -> gr.Graph:
    """Prepare the graph with the splits `tuning` and `held-out` in place of its own."""
    whole = gr.prepare(source, folder / "whole")
    is_tuning = np.isin(np.arange(whole.manifest.nodes), internals.selected_nodes(whole, gr.load_config(SAMPLE)))
    nodes = pq.read_table(source / "nodes.parquet")
    nodes = nodes.select([name for name in nodes.column_names if name != "split"])
    nodes = nodes.append_column("split", pa.array(np.where(is_tuning, "tuning", "held-out")))
    edges = pq.read_table(source / "edges.parquet")
    return gr.prepare(nodes, folder / "graph", edges=edges, classes=whole.manifest.classes)


def calibration(*runs: gr.Run) -> None:
    """Remove an LLM's class bias in each way, from the scores of runs that removed none. Make each run with:

        graphreact run GRAPH --out RUN policy.name=direct calibration.nodes=0 select.limit=300

    The bias is measured on 64 of the run's own nodes, and a figure is the mean of ten such samples.
    """
    for run in runs:
        graph, answers = run.graph(), run.answers()
        scores = np.log(np.maximum(run.space.matrix(answers), 1e-38))
        truth = graph.true_labels()[np.asarray(answers["node_index"])]
        log_shares = np.log(internals.prior_class_shares(run, graph))
        accuracies = []
        for seed in range(BIAS_SAMPLES):
            bias = np.random.default_rng(seed).permutation(scores)[: gr.Config().calibration.nodes].mean(0)
            labels = [(scores - removed).argmax(1) for removed in (0, bias, bias - log_shares)]
            accuracies.append((labels == truth)[:, truth != UNLABELLED].mean(1))
        print_row(f"`{name_of(graph)}`", (truth != UNLABELLED).sum(), *np.mean(accuracies, 0))


def doubtful(folder: Path, *graphs_and_settings: str) -> None:
    """Test whether reasoning pays where the student is in doubt, with each policy on the same nodes.

    Give prepared graphs, and settings as key=value. The nodes are a sample of the 30% on which a run with no LLM has
    the smallest margin. The examples are other nodes, whose true labels stand in for a person's. `direct` is the first
    call of `graphreact`, so it is read from that trace.
    """
    settings = [word for word in graphs_and_settings if "=" in word]
    graphs = [gr.Graph.open(word) for word in graphs_and_settings if "=" not in word]
    with open_session(gr.load_config(*settings)) as session:

        def ask(graph: gr.Graph, suffix: str, ids: pd.Index, *own: object) -> tuple[pd.DataFrame, pd.DataFrame]:
            config = gr.load_config("calibration.nodes=0", *settings, {"select.ids": list(ids)}, *own)
            return _first_and_last_answers(
                internals.run_on(session, graph, config, folder / f"{name_of(graph)}{suffix}")
            )

        asked = []
        for graph in graphs:
            truth = truth_of(graph)
            prior = rows_of(gr.run(graph, folder / f"{name_of(graph)}-0", NO_LLM)).loc[truth.index]
            margins = prior["probabilities"].map(lambda row: np.ptp(np.sort(row)[-2:]))
            ids = margins.nsmallest(int(0.3 * len(margins))).sample(DOUBTFUL_NODES, random_state=0).index
            examples = {"evidence.labels": truth.drop(ids).sample(EXAMPLE_LABELS, random_state=0)}
            direct, reasoned = ask(graph, "", ids, "policy.name=graphreact")
            arms = {"direct": direct, "no LLM": prior.loc[ids].assign(tokens=0), "graphreact": reasoned}
            first, last = ask(graph, "-examples", ids, "policy.name=graphreact", examples)
            _print_against_direct(graph, arms | {"direct, with examples": first, "graphreact, with examples": last})
            asked.append((graph, ids, direct))
        for graph, ids, direct in asked:
            _, paper = ask(graph, "-paper", ids[:PAPER_NODES], "policy.name=paper")
            _print_against_direct(graph, {"direct": direct.loc[paper.index], "paper": paper})


def _first_and_last_answers(run: gr.Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each node's label and tokens for its first prediction, and for its whole trajectory."""
    steps = run.traces().to_pandas().astype({"node_id": str})
    steps = steps.assign(tokens=spent_tokens(steps), label=steps["output"])
    first = steps[steps["action"] == "predict"].groupby("node_id").first()
    return first, rows_of(run).assign(tokens=steps.groupby("node_id")["tokens"].sum())


def _print_against_direct(graph: gr.Graph, arms: dict[str, pd.DataFrame]) -> None:
    right = {arm: is_right(rows["label"], truth_of(graph)) for arm, rows in arms.items()}
    for arm, rows in arms.items():
        cells = [len(rows), share_right(right[arm]), *paired_test(right[arm], right["direct"])]
        print_row(f"`{name_of(graph)}`", arm, *cells, f"{rows['tokens'].mean():.0f}")
