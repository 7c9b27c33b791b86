"""`demo`: the whole tool on a sample catalogue that a model wrote and labelled, with a real small LLM."""

from pathlib import Path

import pandas as pd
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
from graphreact_ray.reasoning.reading import GROUP
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.connection import connect
from graphreact_ray.runtime.console import show
from graphreact_ray.storage import Folder, Location
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

_SETTINGS = (
    "laptop",
    "products",
    {"llm.model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "calibration.nodes": 0},
    {"policy.budget": "all", "policy.teacher": "graphreact", "policy.group": 8, "policy.deeper": 0.5},
    # These leave room for the model to end each sentence by itself.
    {"policy.thought_tokens": 80, "policy.summary_tokens": 80, "policy.similar": 1},
)
_MISLEADING = "pup"  # a tent whose text reads like a pet's


def write_sample(folder: Folder) -> None:
    """Write the catalogue as a plain source, whose class table is its guide."""
    catalogue = yaml.safe_load((Path(__file__).parent / "catalogue.yaml").read_text(encoding="utf-8"))
    products = [(label, *product) for label, category in catalogue.items() for product in category["products"]]
    nodes = [{"id": node, "title": title, "text": text, "label": label} for label, node, title, text, _ in products]
    edges = [{"src": node, "dst": other} for _, node, _, _, others in products for other in others]
    for name, rows in (("nodes.parquet", nodes), ("edges.parquet", edges)):
        with Output(folder, name, "demo").writing() as path:
            pq.write_table(pa.Table.from_pylist(rows), path)
    guide = [("label", "description"), *((label, category["description"]) for label, category in catalogue.items())]
    Output(folder, "classes.txt", "demo").write_text(as_csv(guide), CSV_ENCODING)


def demo(out: Location = "graphreact-demo", *settings: Layer) -> Run:
    """Label the sample catalogue in `out`. Show the guide, one group and one trajectory, and write a report."""
    from graphreact_ray.llm.loading import supports_int8  # It imports torch.

    config = load_config(*_SETTINGS, {"llm.dtype": "int8" if supports_int8() else "auto"}, *settings)
    folder = Folder(out)
    write_sample(folder / "source")
    with connect(config.ray):
        prepare(folder / "source", folder / "graph", config)
        finished = run(folder / "graph", folder / "run", config)
    report(finished.folder, folder / "report.html")

    steps = finished.traces().to_pandas()
    reasoned = steps[steps["action"] == "think"]["node_id"].tolist()
    shown = reasoned or finished.predictions(["node_id"])["node_id"].to_pylist()
    node = _MISLEADING if _MISLEADING in shown else shown[0]
    _heading("The guide says what each category means. The LLM and the classifier both go by it.")
    for name, description in Guide.of(finished.store).descriptions.items():
        show(f"{name:<9} {description}")
    _show_group(steps, node)
    trajectory = "Where it is unsure, the LLM thinks, retrieves other nodes and answers again. That is a trajectory."
    _heading(trajectory if reasoned else "Every label has a reason.")
    show(explain(finished.folder, node).partition("\nConfidence in")[0])
    _heading("The result. The sample is model-written and model-labelled, so its accuracy measures nothing.")
    show_metrics(finished.metrics)
    show(f"\nOpen the report: {folder}/report.html")
    return finished


def _heading(sentence: str) -> None:
    show(f"\n== {sentence}\n")


def _show_group(steps: pd.DataFrame, node: str) -> None:
    """Show what the LLM said about the node's group, and its first answer for each member."""
    for group in steps[(steps["node_id"] == node) & (steps["action"] == GROUP)].head(1).itertuples():
        _heading("The LLM reads a neighbourhood once, and then answers for each of its nodes.")
        show(str(group.output).partition(". ")[2])
        answers = steps[steps["node_id"].isin([node, *group.retrieved]) & (steps["action"] == "predict")]
        for answer in answers.sort_values("round", kind="stable").drop_duplicates("node_id").itertuples():
            show(f"  {answer.node_id:<10} {answer.output} ({answer.confidence:.0%})")
