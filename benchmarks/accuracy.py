"""Policy `cascade` with the default teacher and without one, beside the no-LLM baseline, on every labelled node.

    python -m benchmarks.accuracy FOLDER GRAPH...

The runs stay in FOLDER, where `benchmarks.teachers` replays their answers.
"""

import sys
from pathlib import Path

import graphreact_ray as gr
from benchmarks.measures import answered_rightly, calibration_error, with_interval
from graphreact_ray.commands.sweep.command import baseline_classes
from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.run.store import spent_tokens


def main(out: str, *graphs: str) -> None:
    for location in graphs:
        graph = gr.Graph.open(location)
        name = Path(location).name
        truth = graph.true_labels()
        baseline = (baseline_classes(graph, Compute(graph), graph.manifest.classes) == truth)[truth != UNLABELLED]
        free = gr.run(graph, f"{out}/{name}-0", "policy.budget=0").metrics
        run = gr.run(graph, f"{out}/{name}")
        metrics = run.metrics
        cells = [
            f"`{name}`",
            f"{len(baseline):,}",
            f"{baseline.mean():.3f}",
            with_interval(free["accuracy"], free["scored"]),
            f"{answered_rightly(run, graph).mean():.2f}",
            with_interval(metrics["accuracy"], metrics["scored"]),
            f"{calibration_error(run, graph):.3f}",
            f"{spent_tokens(metrics):,}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
