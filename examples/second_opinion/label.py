"""A new action and a new policy, from outside the package: `python label.py GRAPH RUN [key=value ...]`."""

import sys
from pathlib import Path

import graphreact_ray as gr


async def contrast(trajectory: gr.Trajectory) -> str:
    """An action: have the model say how the node differs from the two most like it."""
    similar = await trajectory.setting.index.similar(trajectory.node, 2)
    return await trajectory.write("contrast", template="contrast", max_tokens=32, retrieved=similar)


@gr.register_policy
async def second_opinion(trajectory: gr.Trajectory) -> gr.Answer:
    """A policy: answer at once if sure, and otherwise look again."""
    first = await trajectory.predict()
    if first.confidence > 0.95:
        return first.because("sure")
    return await trajectory.predict(notes=[await contrast(trajectory)])


def label(graph: str, out: str, *settings: str) -> gr.Run:
    return gr.run(graph, out, "policy.name=second_opinion", {"prompts.folder": str(Path(__file__).parent)}, *settings)


if __name__ == "__main__":
    print(label(*sys.argv[1:]).metrics)
