"""Policy `cascade` on 5% of the nodes, with a simulated LLM that reads the true labels.

    python -m benchmarks.simulated_llm GRAPH [RIGHT]

It is right with probability RIGHT (0.7), and otherwise names one of the three classes with the most similar names.
"""

import sys
import tempfile

import numpy as np

import graphreact_ray as gr
from graphreact_ray.graph.labels import read_labels
from graphreact_ray.retrieval.embedder import Embedder
from tests.scripted import ScriptedEngine


def main(location: str, right: str = "0.7") -> None:
    graph = gr.Graph.open(location)
    rng = np.random.default_rng(0)
    truth = read_labels(graph)
    classes = graph.manifest.classes
    names = Embedder(graph.manifest.embedder, 128).embed(classes) if graph.manifest.embedder else np.eye(len(classes))
    similar = np.argsort(3 * np.eye(len(classes)) - names @ names.T, axis=1)[:, :3]
    answers = np.where(rng.random(len(truth)) < float(right), truth, similar[truth, rng.integers(3, size=len(truth))])

    @gr.register_policy
    async def simulated(trajectory: gr.Trajectory) -> gr.Answer:
        probabilities = np.full(len(classes), 0.1 / (len(classes) - 1))
        probabilities[answers[trajectory.node.index]] = 0.9
        return gr.Answer(probabilities)

    settings = {"policy.teacher": "simulated", "policy.budget": len(truth) // 20, "llm.concurrency": 256}
    with tempfile.TemporaryDirectory() as scratch:
        metrics = gr.run(location, scratch, settings, engine=ScriptedEngine).metrics
    print({name: metrics[name] for name in ("scored", "accuracy", "accuracy_ci", "seconds", "cascade")})


if __name__ == "__main__":
    main(*sys.argv[1:])
