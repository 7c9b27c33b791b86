"""`demo`: the whole tool on a sample catalogue that a model wrote and labelled, with a real small LLM."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from graphreact_ray.commands.explain import explain
from graphreact_ray.commands.report import report
from graphreact_ray.commands.run import run
from graphreact_ray.commands.summaries import show_metrics
from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.datasets.prepare import prepare
from graphreact_ray.outputs import Output
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.connection import connect
from graphreact_ray.runtime.console import show
from graphreact_ray.storage import Folder, Location

_SETTINGS = (
    "laptop",
    "products",
    {"llm.model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "llm.concurrency": 8},
    # Four of these nodes have misleading texts.
    {"select.ids": ["pup", "mandoline", "sticks", "bacon", "tent", "skillet", "guitar", "litter"]},
    {"policy.name": "graphreact", "policy.similar": 1, "calibration.nodes": 0},
)
_SHOWN = 2


def write_sample(folder: Folder) -> None:
    """Write the catalogue as a plain source."""
    catalogue = yaml.safe_load((Path(__file__).parent / "catalogue.yaml").read_text(encoding="utf-8"))
    products = [(label, *product) for label, products in catalogue.items() for product in products]
    nodes = [{"id": node, "title": title, "text": text, "label": label} for label, node, title, text, _ in products]
    edges = [{"src": node, "dst": other} for _, node, _, _, others in products for other in others]
    for name, rows in (("nodes.parquet", nodes), ("edges.parquet", edges)):
        with Output(folder, name, "demo").writing() as path:
            pq.write_table(pa.Table.from_pylist(rows), path)
    Output(folder, "classes.txt", "demo").write_text("".join(f"{label}\n" for label in catalogue))


def demo(out: Location = "graphreact-demo", *settings: Layer) -> Run:
    """Prepare the sample catalogue in `out`, label a few nodes, explain two, and write a report."""
    from graphreact_ray.llm.loading import supports_int8  # It imports torch.

    config = load_config(*_SETTINGS, {"llm.dtype": "int8" if supports_int8() else "auto"}, *settings)
    folder = Folder(out)
    write_sample(folder / "source")
    with connect(config.ray):
        prepare(folder / "source", folder / "graph", config)
        finished = run(folder / "graph", folder / "run", config)
    for node in _most_telling(finished):
        show("\n" + explain(finished.folder, node) + "\n")
    show_metrics(finished.metrics)
    show(f"\nThe sample is model-written and model-labelled. Its source, graph and run are in {folder}")
    report(finished.folder, folder / "report.html")
    show(f"Open the report: {folder}/report.html")
    return finished


def _most_telling(finished: Run) -> list[str]:
    """Return the nodes to explain: first those on which the model changed its mind, then those with the most steps."""
    answers = finished.traces().to_pandas().query("action == 'predict'").groupby("node_id")["output"]
    interest = (answers.nunique() + answers.size()).sort_values(ascending=False, kind="stable")
    return list(interest.index[:_SHOWN]) or finished.predictions(["node_id"])["node_id"].to_pylist()[:1]
