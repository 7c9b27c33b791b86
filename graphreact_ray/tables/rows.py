"""Batches of rows that remember where they came from: their wanted columns, and what to do with a bad one."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_SEPARATOR
from graphreact_ray.errors import InputError, logger

BATCH_ROWS = 65_536
BATCH_CHARS = 2**26
TEXT = pa.large_string()
FIELD = "field:"  # Where several columns make up `text`, each is also kept under this and its own name.
IF_MEMBERSHIPS = "If each row puts a node in a set, such as an order, give the file as source.memberships instead."
_LISTED = 10
_LAYOUT = " Most rows are like this one, so check the header, the separator and the `source` settings for columns."
# The usual names of each column, without case, spaces or punctuation.
_USUAL = {
    "id": "id nodeid node nid uid asin paperid productid itemid docid",
    "title": "title name productname headline",
    "text": "text rawtext abstract description content body summary",
    "label": "label class category y",
    "labels": "labels",
    "split": "split",
    "embedding": "embedding embeddings vector",
    "src": "src source from srcid sourceid fromid fromnodeid sourcenode startid node1 u head citing",
    "dst": "dst target to dstid targetid toid tonodeid targetnode endid node2 v tail cited dest destination",
    "weight": "weight weights edgeweight strength",
    "type": "type kind relation relationship edgetype linktype relationtype",
    "description": "description text descriptions desc definition meaning",
    "examples": "examples example",
    "old": "old",
    "new": "new",
    "by": "by",
    "formerly": "formerly",
    "second_label": "secondlabel",
    "note": "note",
    "answered_at": "answeredat",
    "confidence": "confidence probability",
    "ref": "ref",
    "source": "source",
    "neighbours": "neighbour neighbor neighbours neighbors neighborids",
}


_NEO4J = re.compile(r"(?P<property>[^:]*):(?P<kind>\w+)(\[\])?(\(.*\))?(\{.*\})?")
_NEO4J_ROLES = ("ID", "START_ID", "END_ID", "IGNORE", "TYPE")
_NEO4J_TYPES = re.compile("string|int|long|short|byte|float|double|boolean|char|date|datetime|vector", re.I)
_APOC = {"_start": ":START_ID", "_end": ":END_ID"}
NEO4J_LABEL = ":LABEL"
_INDEX_NAMES = ("", "unnamed0", "indexlevel0", "index")  # what pandas calls its index in each format
_PANDAS_PAIR = ["0", "1"]
_FLOAT = r"^-?\d+(\.\d+|(\.\d+)?[eE]\+\d+)$"
_EXACT_UP_TO = 2**53
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PRINTED_LIST = re.compile(rf"\[(\s*({_QUOTED.pattern})\s*,?)*\s*\]")


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    file: str
    numbers: Sequence[int] | np.ndarray  # each row's number in the file, from 1, as a spreadsheet counts
    header: Mapping[str, str] = field(default_factory=dict)  # what the file calls each column, if it has a header
    unread: Sequence[str] = ()  # the file's other columns

    def place(self, row: int) -> str:
        return f"{self.file}, row {self.numbers[row]}"

    def texts(self) -> list[tuple[str, ...]]:
        """Each row's cells. One that is absent is empty."""
        return list(zip(*(column.cast(TEXT).fill_null("").to_pylist() for column in self.table.columns), strict=True))


class Problems:
    """What a reader has to tell. A bad row is an error, unless the user asked for such rows to be dropped."""

    def __init__(self, drop: bool | None = None, is_quiet: bool = False) -> None:
        """`drop` is None where there is no such choice. With `is_quiet`, warnings are kept and not logged."""
        self._drop = drop
        self._is_quiet = is_quiet
        self.dropped: Counter[str] = Counter()  # bad rows
        self.skipped: Counter[str] = Counter()  # rows that add nothing to a graph, such as comments
        self.warnings: list[str] = []

    def report(self, kind: str, place: str, message: str, count: int = 1, among: int | None = None) -> None:
        """If most rows `among` those read are bad, the cause is the layout, and dropping them is no remedy."""
        if self._drop:
            self.dropped[kind] += count
        elif self._drop is None:
            raise InputError(f"{place}: {message}")
        elif among is not None and 2 * count > among:
            raise InputError(f"{place}: {message}{_LAYOUT}")
        else:
            raise InputError(f"{place}: {message} To leave such rows out, add source.drop_bad_rows=true.")

    def check(self, kind: str, rows: Rows, bad: np.ndarray, message: Callable[[int], str]) -> np.ndarray:
        """Report the rows where `bad` is true, and return it."""
        if bad.any():
            first = int(bad.argmax())
            is_first_batch = rows.numbers[0] < BATCH_ROWS  # A last, short batch says nothing about the layout.
            among = len(bad) if is_first_batch else None
            self.report(kind, rows.place(first), message(first), int(bad.sum()), among)
        return bad

    def skip(self, kind: str, count: int = 1) -> None:
        if count:
            self.skipped[kind] += count

    def summary(self) -> dict[str, object]:
        return {"dropped": dict(self.dropped), "skipped": dict(self.skipped), "warnings": self.warnings}

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)
            if not self._is_quiet:
                logger.warning("%s", sentence)

    def blank(self) -> "Problems":
        """For a task, whose `summary` is given to `add`."""
        return Problems(self._drop, is_quiet=True)

    def add(self, summary: Mapping[str, Any]) -> None:
        self.dropped.update(summary["dropped"])
        self.skipped.update(summary["skipped"])
        for sentence in summary["warnings"]:
            self.warn(sentence)


def listed(values: Sequence[object]) -> str:
    """The first few, as a message shows them."""
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quoted, values[:_LISTED])) + more


def quoted(value: object) -> str:
    """A value as a message shows it."""
    text = "" if value is None else str(value)
    return repr(text if len(text) <= 80 else text[:80] + "…")


def is_index(column: str) -> bool:
    return simplified(column) in _INDEX_NAMES


def simplified(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


class NodeIds(Protocol):
    @property
    def id_column(self) -> str:
        """What the table of nodes calls its ids."""

    def __len__(self) -> int: ...

    def positions(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Each value's node, or -1."""

    def in_order(self) -> list[str]: ...


@dataclass(frozen=True)
class Wanted:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: Mapping[str, Sequence[str]] | None = None  # from settings; None where none apply
    ids: NodeIds | None = None  # for edges
    rarer_names: Mapping[str, str] = field(default_factory=dict)  # for a column that has none of its usual ones

    def are_nodes(self, texts: list[str]) -> np.ndarray:
        assert self.ids is not None
        return self.ids.positions(pa.array(texts, TEXT)) >= 0

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def is_edges(self) -> bool:
        return self.required == ("src", "dst")

    @property
    def sheets(self) -> tuple[str, ...]:
        """What a workbook's sheet with this table is usually called."""
        return ("edges", "links", "relationships") if self.is_edges else ("nodes",)

    @property
    def names_an_end(self) -> bool:
        """Whether a setting says where an edge's ids are."""
        return any(name in (self.named or {}) for name in ("src", "dst"))

    def fit(self, header: Sequence[str]) -> int:
        """How many of the columns a line would name, if it were the header. Of edges, only the ends count."""
        return sum(bool(self._candidates(name, header)) for name in (self.required if self.is_edges else self.names))

    def match(self, header: Sequence[str], file: str) -> dict[str, list[int]]:
        """The positions of each wanted column. Only `text` can have several, which are joined."""
        found = self._find(header)
        listed = ", ".join(map(quoted, header[:20]))
        for name, places in found.items():
            setting = f", or name it with source.{name}=COLUMN" if self.named is not None else ""
            for asked in (self.named or {}).get(name, ()):
                if not any(_is_called(column, asked) for column in header):
                    raise InputError(f"{file} has no column {asked!r} for source.{name}. Its columns are: {listed}.")
            if not places and name in self.required:
                hint = f" {IF_MEMBERSHIPS}" if self.is_edges else ""
                raise InputError(
                    f"{file} has no column for `{name}` among {listed}. Call that column {name}{setting}.{hint}"
                )
            if len(places) > 1 and name != "text":
                rivals = " and ".join(quoted(header[position]) for position in places)
                raise InputError(f"{file}: {rivals} could each be `{name}`. Call only the right one {name}{setting}.")
        return found

    def _find(self, header: Sequence[str]) -> dict[str, list[int]]:
        found = {name: self._candidates(name, header) for name in self.names}
        if self.is_edges and not self.names_an_end and [name for name in header if not is_index(name)] == _PANDAS_PAIR:
            found |= {"src": [header.index("0")], "dst": [header.index("1")]}
        if self.named is not None and found.get("id") == []:
            found["id"] = [at for at, column in enumerate(header) if is_index(column)][:1]
        return found

    def _candidates(self, name: str, header: Sequence[str]) -> list[int]:
        named = self.named or {}
        if name in named:
            return [at for asked in named[name] for at, column in enumerate(header) if _is_called(column, asked)]
        taken = [asked for columns in named.values() for asked in columns]
        free = [at for at, column in enumerate(header) if not any(_is_called(column, asked) for asked in taken)]
        return self._recognised(name, header, {at: _meaning(header[at]) for at in free})

    def _recognised(self, name: str, header: Sequence[str], meanings: dict[int, str]) -> list[int]:
        """`meanings` has the simplified name of each column that no setting has taken."""
        usual = [at for at, meaning in meanings.items() if meaning in _USUAL[name].split()]
        usual = [at for at in usual if header[at] != NEO4J_LABEL] or usual  # That one is often a node's type.
        usual = usual or [at for at, meaning in meanings.items() if meaning in self.rarer_names.get(name, "").split()]
        if name == "label" and self.named is None and not usual:  # People's tags may be under either name.
            return self._candidates("labels", header)
        roles = [at for at in usual if _neo4j(header[at])[1]]
        return roles or [at for at in usual if meanings[at] == name and name != "text"] or usual


def _neo4j(column: str) -> tuple[str, str]:
    """The property and the role in a header of Neo4j's, such as `sku:ID(Product)` or `title:string`."""
    found = _NEO4J.fullmatch(_APOC.get(column, column))
    if found and found["kind"] in _NEO4J_ROLES:
        return found["property"], found["kind"]
    return found["property"] if found and _NEO4J_TYPES.fullmatch(found["kind"]) else column, ""


def _meaning(column: str) -> str:
    name, role = _neo4j(column)
    return simplified(role or name)


def property_name(column: str) -> str:
    """A column's name, less the type that Neo4j adds."""
    return _neo4j(column)[0] or column


def _is_called(column: str, asked: str) -> bool:
    return simplified(asked) in (simplified(column), simplified(_neo4j(column)[0]))


def forgiving(values: pa.Array | pa.ChunkedArray, find: Callable[[Any], np.ndarray]) -> np.ndarray:
    """What `find` gives for each value, or -1. One that is there as typed wins, and otherwise `2.0` matches `2`."""
    found = np.array(find(values), np.int64)
    for ending in ("", ".0"):
        if len(lost := np.flatnonzero(found < 0)):
            plain = whole_numbers(values.take(lost).cast(TEXT).fill_null(""))
            is_whole = np.asarray(pc.match_substring_regex(plain, r"^-?\d+$"), bool)
            found[lost[is_whole]] = find(
                pc.binary_join_element_wise(plain.filter(is_whole), *pa.array([ending, ""], TEXT))
            )
    return found


def _folded(names: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """In lower case, and with plain spaces for the non-breaking ones that come with text from a web page."""
    return pc.replace_substring(pc.utf8_lower(names), "\u00a0", " ")


def class_positions(labels: pa.Array | pa.ChunkedArray, classes: Sequence[str]) -> np.ndarray:
    """Each label's place, or -1. It may be in any case, unless two classes differ only in that."""
    listed = pa.array(classes, TEXT)
    found = forgiving(labels, lambda values: pc.index_in(values.cast(TEXT), listed).fill_null(-1))
    lower = _folded(listed).to_pylist()
    counts = Counter(lower)
    distinct = pa.array([name if counts[name] == 1 else None for name in lower], TEXT)
    return np.where(found < 0, pc.index_in(_folded(labels), distinct, skip_nulls=True).fill_null(-1), found)


def distinct_labels(labels: Sequence[str]) -> list[str]:
    """Of those that differ only in case, the first."""
    firsts: dict[str, str] = {}
    for lower, label in zip(_folded(pa.array(labels, TEXT)).to_pylist(), labels, strict=True):
        firsts.setdefault(lower, label)
    return list(firsts.values())


def respelled(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """One class list as another spells it. Case does not matter, unless either list has a name in two cases."""
    own = pa.array(names, TEXT)
    lower = _folded(own).to_pylist()
    counts, taken = Counter(lower), set(names)
    places = class_positions(own, classes).tolist()
    return [
        classes[place] if place >= 0 and counts[key] == 1 and classes[place] not in taken else name
        for name, key, place in zip(names, lower, places, strict=True)
    ]


def tags_in(cell: str, separator: str = TAG_SEPARATOR) -> list[str]:
    """The names between separators, or those of a list as pandas writes it to a CSV file. A bar always separates."""
    if _PRINTED_LIST.fullmatch(cell):
        return [one or other for one, other in _QUOTED.findall(cell)] or [NO_CLASS_NAME]
    return list(
        dict.fromkeys(filter(None, map(str.strip, cell.split(TAG_SEPARATOR if TAG_SEPARATOR in cell else separator))))
    )


def whole_numbers(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Texts such as `2.0` and `2.000e+00` as `2`. Others stay as they are."""
    numbers = pc.if_else(pc.match_substring_regex(values, _FLOAT), values, None).cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), float(_EXACT_UP_TO)))
    return pc.coalesce(pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(TEXT), values)
