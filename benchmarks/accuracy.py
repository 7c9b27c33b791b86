"""Policy `cascade` with and without the LLM, beside the no-LLM baseline, on every labelled node.

    python -m benchmarks.accuracy FOLDER GRAPH...

The cascade's constants were chosen on the nodes whose number is a multiple of five, so the rest are shown apart.
"""

import sys
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from graphreact_ray.analysis.scored_run import ScoredRun
from graphreact_ray.commands.planning import plan_run
from graphreact_ray.commands.run import run_in_session
from graphreact_ray.execution.session import open_session
from graphreact_ray.runs.parts import spent_tokens
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.baseline import baseline_classes


def main(out: str, *graphs: str) -> None:
    with open_session(gr.Config()) as session:
        for location in graphs:
            graph = gr.Graph.open(location)
            name = Path(location).name
            plans = {budget: plan_run(graph, gr.load_config({"policy.budget": budget})) for budget in (0, 200)}
            baseline = baseline_classes(graph, session.compute(plans[0], Folder(out)))
            for budget, plan in plans.items():
                run = run_in_session(session, plan, Folder(out) / f"{name}-{budget}")
                rows = ScoredRun(run, graph).rows
                metrics = run.metrics
                rows = rows[rows["truth"] >= 0]
                right = rows["predicted"] == rows["truth"]
                fifth = rows["node"] % 5 == 0
                low, high = metrics["accuracy_ci"]
                print(
                    f"{name}, budget {budget}: {len(rows):,} nodes, {right.mean():.3f} ({low:.3f}-{high:.3f}), "
                    f"fifth {right[fifth].mean():.3f}, rest {right[~fifth].mean():.3f}, "
                    f"confident half {right[np.argsort(-rows['confidence'])[: len(rows) // 2]].mean():.3f}, "
                    f"baseline {(baseline[rows['node']] == rows['truth']).mean():.3f}, "
                    f"{spent_tokens(metrics):,} tokens, {metrics['seconds']:.0f} s, {metrics['cascade']}",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
