"""How a node's columns become the title and the text that are embedded, and that an LLM reads."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from graphreact_ray.tables.rows import TEXT

_SHORT_CHARS = 100


class TextLayout(BaseModel):
    fields: list[str] = []  # The columns that are shown under their names. There are none if one column is the text.
    boilerplate: list[str] = []  # Passages that nearly all nodes share, which are left out.

    @property
    def is_plain(self) -> bool:
        return not (self.fields or self.boilerplate)

    def apply(self, title: pa.Array, columns: Mapping[str, pa.Array]) -> tuple[pa.Array, pa.Array]:
        """Return the titles and the texts. A node that has nothing but boilerplate keeps it."""
        whole = title, self._joined(columns)
        if not self.boilerplate:
            return whole
        title, text = self.stripped(title), self._joined({name: self.stripped(each) for name, each in columns.items()})
        is_empty = pc.and_(pc.equal(title, ""), pc.equal(text, ""))
        return pc.if_else(is_empty, whole[0], title), pc.if_else(is_empty, whole[1], text)

    def stripped(self, cells: pa.Array) -> pa.Array:
        for passage in self.boilerplate:
            cells = pc.replace_substring(cells, passage, "")
        return pc.utf8_trim_whitespace(cells)

    def _joined(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """Long fields come last, the longest at the end, so that a text which is cut keeps its short ones."""
        if not self.fields:
            return next(iter(columns.values()))
        count = len(next(iter(columns.values())))
        colon, semicolon = pa.array([": ", "; "], TEXT)
        named = [pc.binary_join_element_wise(pa.scalar(name, TEXT), cells, colon) for name, cells in columns.items()]
        lengths = np.column_stack([pc.utf8_length(cells) for cells in columns.values()])
        order = np.argsort(np.maximum(lengths, _SHORT_CHARS), axis=1, kind="stable")
        is_filled = np.take_along_axis(lengths, order, 1) > 0
        cells = pa.concat_arrays(named).take((order * count + np.arange(count)[:, None])[is_filled])
        return pc.binary_join(pa.LargeListArray.from_arrays(np.append(0, is_filled.sum(1).cumsum()), cells), semicolon)
