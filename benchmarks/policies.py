"""The policies that ask about every node, on 200 nodes that played no part in choosing their settings.

    python -m benchmarks.policies SOURCE FOLDER [PRESET]

SOURCE holds nodes.parquet, edges.parquet and classes.txt. The rules by which `adaptive` stops were chosen on the nodes
of `select.limit=200`, so the sample is drawn from the others.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import graphreact_ray as gr
from graphreact_ray.report.comparing import compare
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.plan import select_nodes
from graphreact_ray.run.store import spent_tokens

SAMPLE = "select.limit=200"


def held_out_graph(source: Path, out: Path) -> gr.Graph:
    """The graph, with the splits `tuning` and `held-out` in place of its own."""
    whole = gr.prepare(source, out / "whole")
    is_tuning = np.isin(np.arange(whole.manifest.nodes), select_nodes(whole, gr.load_config(SAMPLE).select))
    nodes = pq.read_table(source / "nodes.parquet")
    nodes = nodes.select([name for name in nodes.column_names if name != "split"])
    nodes = nodes.append_column("split", pa.array(np.where(is_tuning, "tuning", "held-out")))
    edges = pq.read_table(source / "edges.parquet")
    return gr.prepare(nodes, out / "graph", edges=edges, classes=whole.manifest.classes)


def main(source: str, out: str, *presets: str) -> None:
    graph = held_out_graph(Path(source), Path(out))
    paper = None
    for policy in ("paper", "adaptive", "direct", "cot"):
        run = gr.run(
            graph.folder, Path(out) / policy, *presets, SAMPLE, "select.split=held-out", f"policy.name={policy}"
        )
        scored_run = ScoredRun(run, graph)
        metrics = run.metrics
        paper = paper or scored_run
        paired = compare(scored_run, paper)
        (low, high) = metrics["accuracy_ci"]
        assert paired is not None
        print(
            f"{policy}: {paired.scored} nodes, {metrics['accuracy']:.3f} ({low:.3f}-{high:.3f}), "
            f"{spent_tokens(metrics) / metrics['nodes']:.0f} tokens a node, "
            f"paired p against paper {paired.p_value:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
