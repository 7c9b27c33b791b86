"""Finding the wanted columns among those of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import quoted

# The usual names of each column, without case, spaces or punctuation.
_USUAL = {
    "id": "id nodeid node nid uid asin paperid productid itemid docid",
    "title": "title name productname headline",
    "text": "text rawtext abstract description content body summary",
    "label": "label class category y",
    "split": "split",
    "embedding": "embedding embeddings vector",
    "src": "src source from srcid sourceid fromid fromnodeid sourcenode startid node1 u head citing",
    "dst": "dst target to dstid targetid toid tonodeid targetnode endid node2 v tail cited dest destination",
    "description": "description text",
    "confidence": "confidence probability",
    "ref": "ref",
    "neighbours": "neighbour neighbor neighbours neighbors neighborids",
}


def simplified(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


@dataclass(frozen=True)
class Wanted:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: Mapping[str, Sequence[str]] | None = field(default=None)  # from settings; None where none apply

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def is_edges(self) -> bool:
        return self.required == ("src", "dst")

    def fit(self, header: Sequence[str]) -> int:
        """How many of the columns a line would name, if it were the header."""
        return sum(bool(self._candidates(name, header)) for name in self.names)

    def match(self, header: Sequence[str], file: str) -> dict[str, list[int]]:
        """The positions of each wanted column. Only `text` can have several, which are joined."""
        found = {name: self._candidates(name, header) for name in self.names}
        listed = ", ".join(map(quoted, header[:20]))
        for name, positions in found.items():
            setting = f", or name it with source.{name}=COLUMN" if self.named is not None else ""
            for asked in (self.named or {}).get(name, ()):
                if simplified(asked) not in map(simplified, header):
                    raise InputError(f"{file} has no column {asked!r} for source.{name}. Its columns are: {listed}.")
            if not positions and name in self.required:
                raise InputError(f"{file} has no column for `{name}` among {listed}. Call that column {name}{setting}.")
            if len(positions) > 1 and name != "text":
                rivals = " and ".join(quoted(header[position]) for position in positions)
                raise InputError(f"{file}: {rivals} could each be `{name}`. Call only the right one {name}{setting}.")
        return found

    def _candidates(self, name: str, header: Sequence[str]) -> list[int]:
        named = self.named or {}
        simple = [simplified(column) for column in header]
        if name in named:
            return [at for asked in named[name] for at, column in enumerate(simple) if column == simplified(asked)]
        taken = {simplified(asked) for columns in named.values() for asked in columns}
        usual = [at for at, column in enumerate(simple) if column in _USUAL[name].split() and column not in taken]
        return [at for at in usual if simple[at] == name and name != "text"] or usual
