"""One node's trajectory as text."""

import pyarrow.compute as pc

from graphreact_ray.runner.run_folder import Run
from graphreact_ray.storage import Location


def explain(run: Location, node_id: str | int) -> str:
    opened, this_node = Run.open(run), pc.field("node_id") == node_id
    (prediction,) = opened.predictions().filter(this_node).to_pylist()
    lines = [f"Node {node_id}: {prediction['label'] or prediction['error']}"]
    for step in opened.traces().filter(this_node).to_pylist():
        retrieved = f"[{', '.join(map(str, step['retrieved']))}] " if step["retrieved"] else ""
        lines.append(f"{step['step']:>3}. {step['action']:<12}{retrieved}{step['output']}")
    return "\n".join(lines)
