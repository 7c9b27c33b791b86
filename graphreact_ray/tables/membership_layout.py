"""Which columns of a table of memberships hold the set and the node, and whether a table of edges is really one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import TEXT, NodeIds, Rows, Wanted, is_index, quoted, simplified

# A table may name both an order and its customer. The smaller set says more, so it comes first.
_SMALL_SETS = "order|basket|cart|invoice|receipt|transaction|purchase|session|playlist|collection|set"
_LARGE_SETS = "customer|user|client|buyer|author|group"
_ITEMS = "member|node|product|item|sku|asin|article|stock|paper|doc|document|movie|track"
_KEY = "(id|key|code|no|nr|num|number)"
_SET_COLUMN = re.compile(f"({_SMALL_SETS}|{_LARGE_SETS})s?{_KEY}?")
_ITEM_COLUMN = re.compile(f"({_ITEMS})s?{_KEY}?")
_SET_FILE = re.compile(rf"(?<![a-z])({_SMALL_SETS}|membership|authorship)s?(?![a-z])", re.IGNORECASE)
_LINK_WORDS = re.compile("friend|follow|parent|child|relat|cit|ref|link|similar|also|neighbo|source|target|other")


@dataclass(frozen=True)
class MembershipColumns(Wanted):
    """Where two columns are all that there is, their names need not be known. `holds_sets_second` then checks them."""

    id_column: str = "id"  # of the nodes' own table

    @property
    def sheets(self) -> tuple[str, ...]:
        return ("memberships", "orders")

    def _recognised(self, name: str, header: Sequence[str], meanings: dict[int, str]) -> list[int]:
        if name == "member":
            own = re.escape(simplified(self.id_column))
            patterns = ["member", *[own] * (own != "id"), f"({_ITEMS}){_KEY}", _ITEMS]
        elif name == "set":
            members = self._candidates("member", header)
            meanings = {at: meaning for at, meaning in meanings.items() if at not in members}
            patterns = ["set", *(f"({words}){key}" for words in (_SMALL_SETS, _LARGE_SETS) for key in (_KEY, ""))]
        else:
            return super()._recognised(name, header, meanings)
        matches = ([at for at, meaning in meanings.items() if re.fullmatch(pattern, meaning)] for pattern in patterns)
        return next(filter(None, matches), [])

    def _find(self, header: Sequence[str]) -> dict[str, list[int]]:
        found = super()._find(header)
        used = [at for places in found.values() for at in places]
        free = [at for at, column in enumerate(header) if at not in used and not is_index(column)]
        missing = [name for name in self.required if not found[name]]
        if len(free) == len(missing):
            found |= {name: [at] for name, at in zip(missing, free, strict=True)}
        return found


def holds_sets_second(rows: Rows, ids: NodeIds) -> bool:
    """Whether the values of a file's first rows show that `set` and `member` are the other way round."""
    names = [rows.header["set"], rows.header["member"]]
    if (ids.positions(pa.array(names, TEXT)) >= 0).any():
        raise InputError(f"{rows.file} starts with a node's id, and not with a header. Add the header set,member.")
    in_set, in_member = (np.mean(ids.positions(rows.table[name]) >= 0) > 0.5 for name in ("set", "member"))
    if in_set and in_member and not (_names_a_set(names[0]) or _names_a_node(names[1], ids)):
        raise InputError(
            f"{rows.file}: both {quoted(names[0])} and {quoted(names[1])} hold values that are ids of nodes. "
            "Name the column of nodes with source.member=COLUMN."
        )
    is_chance = _names_a_set(names[0]) and _holds_digits(rows, "set")  # The numbers of orders may be those of nodes.
    return bool(in_set and not in_member and not is_chance)


def check_is_no_table_of_sets(rows: Rows, ids: NodeIds) -> None:
    """For a file's first edges. The numbers of orders are easily those of nodes too, and would pass for edges."""
    names = [rows.header[end] for end in ("src", "dst") if end in rows.header]
    if not _suggest_sets(names, rows.file, ids):
        return
    are_nodes = all(np.mean(ids.positions(rows.table[end]) >= 0) > 0.5 for end in ("src", "dst"))
    if are_nodes and not _holds_digits(rows, "src"):
        return
    header = f", with the columns {' and '.join(map(quoted, names))}," if names else ""
    raise InputError(
        f"{rows.file}{header} looks like a table that puts nodes in sets, such as orders, and not like edges. To link "
        f"the nodes of each set, give it as source.memberships={rows.file.rpartition('/')[2]}. If each row does hold "
        "two nodes, call the columns src and dst, or set source.edge_layout=pairs."
    )


def is_named_for_sets(file: str) -> bool:
    return bool(_SET_FILE.search(file.rpartition("/")[2]))


def _suggest_sets(names: list[str], file: str, ids: NodeIds) -> bool:
    """The two ends of an edge are the same kind of thing, and their names say so."""
    plain = list(map(simplified, names))
    if Wanted(("src", "dst")).fit(names) == 2 or any(map(_LINK_WORDS.search, plain)):
        return False
    if not names:
        return is_named_for_sets(file)
    stems = [re.sub(f"{_KEY}$", "", name) or name for name in plain]
    if stems[0] in plain[1] or stems[1] in plain[0]:
        return False
    return is_named_for_sets(file) or any(_names_a_set(name) or _names_a_node(name, ids) for name in names)


def _names_a_set(column: str) -> bool:
    return bool(_SET_COLUMN.fullmatch(simplified(column)))


def _names_a_node(column: str, ids: NodeIds) -> bool:
    return simplified(column) == simplified(ids.id_column) or bool(_ITEM_COLUMN.fullmatch(simplified(column)))


def _holds_digits(rows: Rows, column: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(rows.table[column].cast(TEXT), r"^[\d.]*$")).as_py())
