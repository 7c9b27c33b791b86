"""Real graphs: their source tables, their true labels, and scratch copies of graphs and runs.

Every table here is indexed by the node's id as a string, which is how a review file holds it.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.groups import form_groups
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.reasoning.ports import full_text

NO_LLM = "policy.budget=0"
GROUP_SIZE = 32
# A run leaves these folders in its graph, and a later run is faster for them.
CACHED_IN_GRAPH = ("smoothed-*", "prior-*")


@dataclass(frozen=True)
class Source:
    """The contents of a folder with nodes.parquet, edges.parquet and classes.txt."""

    name: str
    nodes: pd.DataFrame
    edges: pd.DataFrame
    classes: list[str]

    @classmethod
    def open(cls, folder: str | Path) -> "Source":
        nodes, edges = (pd.read_parquet(Path(folder, f"{name}.parquet")) for name in ("nodes", "edges"))
        return cls(Path(folder).name, nodes, edges, Path(folder, "classes.txt").read_text().splitlines())

    def write(self, folder: Path) -> None:
        folder.mkdir()
        self.nodes.to_parquet(folder / "nodes.parquet", index=False)
        self.edges.to_parquet(folder / "edges.parquet", index=False)
        (folder / "classes.txt").write_text("\n".join(self.classes))

    def texts(self) -> pd.Series:
        nodes = self.nodes.fillna({"title": "", "text": ""})
        return pd.Series(map(full_text, nodes["title"], nodes["text"]), nodes["id"].astype(str))

    def without(self, ids: Iterable[object]) -> "Source":
        """Remove these nodes and their edges."""
        ids = list(ids)
        edges = self.edges[~self.edges["src"].isin(ids) & ~self.edges["dst"].isin(ids)]
        return replace(self, nodes=self.nodes[~self.nodes["id"].isin(ids)], edges=edges)

    def without_classes(self, names: list[str]) -> "Source":
        """Remove these classes. Their nodes stay, with no label."""
        nodes = self.nodes.assign(label=self.nodes["label"].mask(self.nodes["label"].isin(names)))
        return replace(self, nodes=nodes, classes=[name for name in self.classes if name not in names])

    def prepare_over(self, graph: gr.Graph, out: Path) -> gr.Graph:
        """Prepare these tables over a copy of the graph, so that only changed texts are embedded."""
        return gr.prepare(self.nodes, copy_graph(graph, out), edges=self.edges, classes=self.classes)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def copy_graph(graph: gr.Graph, out: Path) -> Path:
    """Copy the graph as `prepare` left it, without what runs have cached in it."""
    return shutil.copytree(graph.folder.path(), out, ignore=shutil.ignore_patterns(*CACHED_IN_GRAPH))


def copy_run(run: gr.Run, out: Path) -> gr.Run:
    return gr.Run.open(shutil.copytree(run.folder.path(), out))


def name_of(graph: gr.Graph) -> str:
    return Path(graph.folder.path()).name


def node_ids(graph: gr.Graph) -> pd.Index:
    return pd.Index(map(str, graph.column("id").to_pylist()), name="id")


def ids_of_groups(graph: gr.Graph, count: int) -> list[str]:
    """Return the ids of the members of so many groups, drawn at random."""
    groups = form_groups(GraphReader(graph), np.arange(graph.manifest.nodes), GROUP_SIZE)
    chosen = np.random.default_rng(0).permutation(groups.max() + 1)[:count]
    return node_ids(graph)[np.isin(groups, chosen)].tolist()


def text_vectors(graph: gr.Graph) -> np.ndarray:
    return GraphReader(graph).vectors(np.arange(graph.manifest.nodes))


def truth_of(graph: gr.Graph) -> pd.Series:
    """Return the name of the true class of each node that has one."""
    numbers = graph.true_labels()
    return pd.Series(np.array(graph.manifest.classes)[numbers], node_ids(graph), name="label")[numbers != UNLABELLED]


def rows_of(run: gr.Run) -> pd.DataFrame:
    return run.to_pandas().astype({"node_id": str}).set_index("node_id")


def labels_of(run: gr.Run) -> pd.Series:
    return rows_of(run)["label"]


def is_right(labels: pd.Series, truth: pd.Series) -> pd.Series:
    """Say whether each label is the true one, in the order of `truth`. Nodes that either lacks are left out."""
    truth = truth[truth.index.isin(labels.index)]
    return labels[truth.index] == truth
