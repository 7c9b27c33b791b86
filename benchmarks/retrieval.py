"""Whether the graph helps a cascade's teacher: the same 300 nodes, with each kind of retrieval.

python -m benchmarks.retrieval FOLDER GRAPH... [key=value ...]
"""

import sys
from pathlib import Path

import graphreact_ray as gr
from benchmarks.measures import answered_rightly, with_interval
from graphreact_ray.commands.run import plan_run, run_in_session
from graphreact_ray.execution.session import open_session
from graphreact_ray.runs.scoring import paired_p_value
from graphreact_ray.runs.store import spent_tokens
from graphreact_ray.storage import Folder

NODES = 300
VARIANTS = {
    "none": [],
    "topological": ["policy.teacher=glimpse", "policy.semantic=false"],
    "semantic": ["policy.teacher=glimpse", "policy.topological=false"],
    "both": ["policy.teacher=glimpse"],
}


def main(out: str, *words: str) -> None:
    settings = [f"policy.budget={NODES}", *(word for word in words if "=" in word)]
    with open_session(gr.load_config(*settings)) as session:
        for location in (word for word in words if "=" not in word):
            graph = gr.Graph.open(location)
            name = Path(location).name
            right = {}
            for variant, changes in VARIANTS.items():
                plan = plan_run(graph, gr.load_config(*settings, *changes))
                run = run_in_session(session, plan, Folder(out) / f"{name}-{variant}")
                ours = right[variant] = answered_rightly(run, graph)
                p = paired_p_value(int((right["none"] & ~ours).sum()), int((ours & ~right["none"]).sum()))
                print(
                    f"{name}, {variant}: teacher {with_interval(ours.mean(), len(ours))} on {len(ours)}, p {p:.3f}, "
                    f"cascade {run.metrics['accuracy']:.3f}, {spent_tokens(run.metrics) / NODES:.0f} tokens a question",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
