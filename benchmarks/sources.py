"""A public graph's tables, with nodes or classes taken out."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

import graphreact_ray as gr
from graphreact_ray.reasoning.ports import full_text


@dataclass(frozen=True)
class Tables:
    nodes: pd.DataFrame
    edges: pd.DataFrame
    classes: list[str]

    @classmethod
    def read(cls, folder: str | Path) -> "Tables":
        nodes, edges = (pd.read_parquet(Path(folder, f"{name}.parquet")) for name in ("nodes", "edges"))
        return cls(nodes, edges, Path(folder, "classes.txt").read_text().splitlines())

    def write(self, folder: Path) -> None:
        folder.mkdir()
        self.nodes.to_parquet(folder / "nodes.parquet", index=False)
        self.edges.to_parquet(folder / "edges.parquet", index=False)
        (folder / "classes.txt").write_text("\n".join(self.classes))

    def texts(self) -> pd.Series:
        nodes = self.nodes.fillna({"title": "", "text": ""})
        return pd.Series(map(full_text, nodes["title"], nodes["text"]), nodes["id"])

    def without(self, ids: Iterable[object]) -> "Tables":
        ids = list(ids)
        edges = self.edges[~self.edges["src"].isin(ids) & ~self.edges["dst"].isin(ids)]
        return replace(self, nodes=self.nodes[~self.nodes["id"].isin(ids)], edges=edges)

    def without_classes(self, names: list[str]) -> "Tables":
        """Their nodes stay, with no label."""
        nodes = self.nodes.assign(label=self.nodes["label"].mask(self.nodes["label"].isin(names)))
        return replace(self, nodes=nodes, classes=[name for name in self.classes if name not in names])

    def prepare_over(self, graph: str, out: str) -> gr.Graph:
        """Over a copy of the whole graph, so that nothing is embedded."""
        shutil.copytree(graph, out, ignore=shutil.ignore_patterns("smoothed-*", "prior-*"))
        return gr.prepare(self.nodes, out, edges=self.edges, classes=self.classes)
