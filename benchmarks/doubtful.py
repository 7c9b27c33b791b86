"""Whether reasoning pays where the student is in doubt: each policy on the same nodes, with paired tests.

    python -m benchmarks.doubtful FOLDER GRAPH... [key=value ...]

The nodes are a sample of the 30% on which a run with no LLM has the smallest margin. The examples are other nodes,
whose true labels stand in for a person's. `direct` is the first call of `graphreact`, so it is read from that trace.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import true_table, with_interval
from graphreact_ray.commands.run import run_in_session
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.run.scoring import paired_p_value
from graphreact_ray.run.store import spent_tokens
from graphreact_ray.storage import Folder

NODES = 100
LABELS = 100
PAPER_NODES = 10


def answers(session: Session, graph: gr.Graph, out: str, *settings: object) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By id, the label and the tokens of the whole trajectory, and of its first prediction."""
    plan = plan_run(graph, gr.load_config("calibration.nodes=0", *settings))
    run = run_in_session(session, plan, Folder(out))
    steps = run.traces().to_pandas()
    steps = steps.assign(tokens=spent_tokens(steps), label=steps["output"])
    whole = run.to_pandas().set_index("node_id").assign(tokens=steps.groupby("node_id")["tokens"].sum())
    return whole, steps[steps["action"] == "predict"].groupby("node_id").first()


def show(name: str, arms: dict[str, pd.DataFrame], truth: pd.Series) -> None:
    for arm, rows in arms.items():
        right = rows["label"] == truth[rows.index]
        direct = arms["direct"]["label"][rows.index] == truth[rows.index]
        gained, lost = int((right & ~direct).sum()), int((direct & ~right).sum())
        cells = [f"`{name}`", arm, len(rows), with_interval(right.mean(), len(rows)), f"+{gained} -{lost}"]
        cells += [f"{paired_p_value(gained, lost):.3f}", f"{rows['tokens'].mean():.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(out: str, *words: str) -> None:
    settings = [word for word in words if "=" in word]
    found = []
    with open_session(gr.load_config(*settings)) as session:
        for location in (word for word in words if "=" not in word):
            graph, folder = gr.Graph.open(location), f"{out}/{Path(location).name}"
            truth = true_table(graph).set_index("id")["label"]
            prior = gr.run(graph, f"{folder}-0", "policy.budget=0").to_pandas().set_index("node_id").loc[truth.index]
            margins = prior["probabilities"].map(lambda row: np.ptp(np.sort(row)[-2:]))
            ids = margins.nsmallest(int(0.3 * len(margins))).sample(NODES, random_state=0).index
            chosen = [*settings, {"select.ids": list(ids)}, "policy.name=graphreact"]
            labels = {"evidence.labels": truth.drop(ids).sample(LABELS, random_state=0).to_dict()}
            whole, first = answers(session, graph, folder, *chosen)
            arms = {"direct": first, "no LLM": prior.loc[ids].assign(tokens=0), "graphreact": whole}
            whole, first = answers(session, graph, f"{folder}-examples", *chosen, labels)
            arms |= {"direct, with examples": first, "graphreact, with examples": whole}
            show(Path(location).name, arms, truth)
            found.append((graph, folder, ids, arms["direct"], truth))
        for graph, folder, ids, direct, truth in found:
            few = {"select.ids": list(ids[:PAPER_NODES])}
            paper, _ = answers(session, graph, f"{folder}-paper", *settings, few, "policy.name=paper")
            show(Path(folder).name, {"direct": direct.loc[paper.index], "paper": paper}, truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
