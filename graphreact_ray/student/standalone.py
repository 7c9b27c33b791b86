"""`SavedStudent`: a student in a folder of its own, which labels texts with no graph, Ray or LLM."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from graphreact_ray.embedders.embedder import Embedder
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import unit_rows
from graphreact_ray.graph.text_layout import TextLayout
from graphreact_ray.labels.space import LabelSpace, likeliest
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.interface import Features
from graphreact_ray.student.saved import Fitted
from graphreact_ray.tables.rows import TEXT


class SavedStudent:
    """A student loaded from the folder that `graphreact student` wrote.

    The class itself can be passed to Ray Data's `map_batches`.
    """

    def __init__(self, folder: Location) -> None:
        self.folder = Folder(folder)
        self._fitted = Fitted.load(self.folder)
        self.classes = self._fitted.manifest.classes
        self._embedder = Embedder(self._fitted.manifest.embedding)

    def __repr__(self) -> str:
        return f"<SavedStudent {self.folder}: {len(self.classes):,} classes>"

    def probabilities(self, texts: Any, neighbours: Any = None) -> np.ndarray:
        """Return a row of probabilities for each text, in the order of `classes`.

        `neighbours` has a list of texts, or None, for each text.

        Vectors may stand in place of texts, and must if the graph's vectors were supplied.
        """
        if isinstance(texts, str):
            raise InputError("Give a list of texts, even if there is only one.")
        own = self._vectors(list(texts))
        around = [[]] * len(own) if neighbours is None else list(map(_as_list, neighbours))
        if len(around) != len(own):
            raise InputError(f"There are {len(own):,} texts and {len(around):,} lists of neighbours. Give one each.")
        nodes = Features.of(self._fitted.prior, own, self._smoothed(own, around))
        return self._fitted.manifest.recalibration(self._fitted.probabilities(nodes, self.classes))

    def label(self, texts: Any, neighbours: Any = None) -> list[str]:
        """Return the likeliest class of each text."""
        return [self.classes[number] for number in likeliest(self.probabilities(texts, neighbours))]

    def labels(self, texts: Any, neighbours: Any = None) -> list[list[str]]:
        """Return the tags of each text, the likeliest first. A single-label student gives a list of one class."""
        return self._lists(self.probabilities(texts, neighbours))

    def __call__(self, batch: Any) -> Any:
        """Add `label` and `confidence` to a batch with `text`, `title` or `embedding`, and optionally `neighbours`.

        The batch is a dict of columns, a data frame or an Arrow table. The result is a dict of columns. A student of
        several labels a node adds `labels` too. If the graph's texts had several fields, give those columns.
        """
        columns = {name: batch[name] for name in getattr(batch, "column_names", batch)}
        probabilities = self.probabilities(self._texts_in(columns), _cells(columns, "neighbours"))
        labels, confidence = LabelSpace(self.classes).decide(probabilities)
        if "labels" in self._fitted.manifest.space.extra_columns:
            columns["labels"] = self._lists(probabilities)
        return columns | {"label": np.array(self.classes, object)[labels], "confidence": confidence}

    def _lists(self, probabilities: np.ndarray) -> list[list[str]]:
        space = self._fitted.manifest.space
        return list(space.lists(probabilities, space.chosen(probabilities)).to_pylist())

    def _texts_in(self, columns: Mapping[str, Any]) -> Sequence[Any]:
        manifest = self._fitted.manifest
        layout = manifest.text_layout
        fields = [name for name in layout.fields if name in columns]
        wanted = ("text", "title", *fields) if manifest.embedding["model"] else ("embedding",)
        names = [name for name in wanted if name in columns]
        if not names:
            raise InputError(f"The batch has no column `{wanted[0]}` among {', '.join(map(str, columns))}. Rename one.")
        if len(names) == 1:
            return list(_cells(columns, names[0]))
        cells = {name: pa.array(map(_text, _cells(columns, name)), TEXT) for name in names}
        title = cells.get("title", pa.array([""] * len(cells[names[0]]), TEXT))
        layout = TextLayout(fields=fields, boilerplate=layout.boilerplate)
        shown = layout.apply(title, {name: cells[name] for name in fields or ["text"]})
        return list(map(full_text, *(column.to_pylist() for column in shown)))

    def _smoothed(self, own: np.ndarray, neighbours: list[list[Any]]) -> np.ndarray:
        """Apply one hop of the graph's smoothing. A text with no neighbours is treated like an isolated node."""
        weight = self._fitted.manifest.smoothing
        counts = np.array(list(map(len, neighbours)), int)
        if not weight or not counts.any():
            return own
        sums = own.copy()
        np.add.at(sums, np.repeat(np.arange(len(own)), counts), self._vectors(list(itertools.chain(*neighbours))))
        return np.asarray((1 - weight) * own + weight * sums / (counts[:, None] + 1), dtype=np.float32)

    def _vectors(self, items: list[Any]) -> np.ndarray:
        manifest = self._fitted.manifest
        if not items:
            return np.zeros((0, manifest.width), np.float32)
        if all(np.shape(item) == (manifest.width,) for item in items):
            return unit_rows(np.array(items))
        if not manifest.embedding["model"]:
            raise InputError(f"{self.folder} learned from supplied vectors. Give vectors of width {manifest.width}.")
        texts = manifest.text_layout.stripped(pa.array(map(_text, items), TEXT)).to_pylist()
        distinct = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return np.asarray(self._embedder.embed(list(distinct))[[distinct[text] for text in texts]])


def _cells(columns: Mapping[str, Any], name: str) -> Any:
    column: Any = columns.get(name)
    return column.to_pylist() if hasattr(column, "to_pylist") else column


def _text(cell: Any) -> str:
    if np.ndim(cell):
        raise InputError(f"A text cannot be a {type(cell).__name__} of {len(cell):,} items. Give a string.")
    return "" if pd.isna(cell) else str(cell).strip()


def _as_list(neighbours: Any) -> list[Any]:
    if isinstance(neighbours, str):
        raise InputError("Give each text a list of its neighbours' texts, even if it has only one.")
    return list(neighbours) if pd.api.types.is_list_like(neighbours) else []
