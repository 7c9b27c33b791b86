"""Where the node ids are in a file of edges that does not say so. The guess is checked against the nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphreact_ray.errors import InputError
from graphreact_ray.tables.columns import is_index
from graphreact_ray.tables.rows import Problems, quoted

PAIRS = "pairs"
INDEXED = "indexed"
ADJACENCY = "adjacency"
TWO_ROWS = "two_rows"
_MEANINGS = {
    INDEXED: "each row is its own number and then two ids",
    ADJACENCY: "each row is a node and then its neighbours",
    TWO_ROWS: "one row holds the sources and the other the targets",
    PAIRS: "each row starts with two ids",
}
_COLUMNS_CHECKED = 16
_NEARLY_ALL = 0.9  # Real lists have a few edges to unknown nodes.


@dataclass(frozen=True)
class EdgeLayout:
    has_header: bool
    columns: tuple[int, int] = (0, 1)
    kind: str = PAIRS


def find_edge_layout(
    rows: list[list[str]],
    are_nodes: Callable[[list[str]], np.ndarray],
    given: str | None,
    name: str,
    problems: Problems,
) -> EdgeLayout:
    """`rows` are the file's first ones, and `given` is `source.edge_layout`."""
    width = min(_COLUMNS_CHECKED, max(2, *map(len, rows)))
    cells = np.array([[*row[:width], *[""] * (width - len(row))] for row in rows], object)
    is_node = are_nodes(cells.ravel().tolist()).reshape(cells.shape)
    has_header = _has_header(cells, is_node)
    if given:
        return EdgeLayout(has_header, (1, 2) if given == INDEXED else (0, 1), given)
    if has_header and width > 2 and is_index(cells[0, 0]):
        return EdgeLayout(True, (1, 2))
    if rows[0] == ["0", "1"] and not has_header:
        problems.warn(
            f"{name} starts with 0 and 1, which is read as an edge. If that row is the header that pandas writes, "
            "set source.src=0 source.dst=1."
        )
    body = slice(int(has_header), None)
    return EdgeLayout(has_header, _columns(cells[body], is_node[body], name, problems))


def _has_header(cells: np.ndarray, is_node: np.ndarray) -> bool:
    """A first row of words that name no node, or the numbers that pandas gives its columns."""
    first = cells[0].tolist()
    numbers = list(map(str, range(len(first))))
    if len(first) > 2 and first == ["", *numbers[:-1]]:
        return True
    if first == numbers:
        return bool(not is_node[0, :2].all() and is_node[1:].any())
    return bool(not is_node[0].any() and is_node[1:].any() and not any(map(_is_number, first)))


def _columns(cells: np.ndarray, is_node: np.ndarray, name: str, problems: Problems) -> tuple[int, int]:
    filled = cells != ""
    shares = is_node.sum(0) / np.maximum(1, filled.sum(0))
    some = np.flatnonzero(shares > 0).tolist()
    full = np.flatnonzero(shares >= _NEARLY_ALL).tolist()
    if full[:2] == [0, 1]:
        if 2 in full:
            _check_third_column(cells, is_node, name, problems)
        return 0, 1
    if full[:2] == [1, 2] and _counts_rows(cells[:, 0]):
        return 1, 2
    if len(some) == 2 and (some == [0, 1] or some == full):
        return some[0], some[1]
    if some[:2] == [0, 1] and len(set(full) - {0}) < 2:
        return 0, 1
    if cells.shape[1] == 2 and filled.all(1).any():
        return 0, 1  # No other reading is possible, and each unknown id will be named.
    raise InputError(
        f"{name} does not say which columns hold the node ids, and they are not clear from rows such as "
        f"{quoted(' | '.join(cells[0]))}. Give it a header that calls them src and dst, and check source.delimiter."
    )


def _check_third_column(cells: np.ndarray, is_node: np.ndarray, name: str, problems: Problems) -> None:
    """Its values are node ids, and yet they may be weights."""
    filled = cells != ""
    further = cells[:, 2:][filled[:, 2:]]
    if set(further) <= {"1", "1.0"}:
        return
    are_all_nodes = is_node[filled].all()
    if are_all_nodes and len(cells) == 2 and filled.all():
        raise _open_question(name, TWO_ROWS, ADJACENCY, INDEXED, PAIRS)
    is_ragged = len(set(filled.sum(1))) > 1
    if are_all_nodes and (is_ragged or not all(map(_is_number, further))):
        raise _open_question(name, ADJACENCY, PAIRS)
    if _counts_rows(cells[:, 0]):
        raise _open_question(name, INDEXED, PAIRS, ADJACENCY)
    if len(set(cells[:, 0])) == len(cells):
        problems.warn(f"{name} is read as pairs of ids, though its third column holds ids too. {_options(*_MEANINGS)}")


def _counts_rows(column: np.ndarray) -> bool:
    """Whether it holds 0, 1, 2 and so on, or 1, 2, 3."""
    if column[0] not in ("0", "1") or not all(cell.isdecimal() and len(cell) < 20 for cell in column):
        return False
    return all(int(after) == int(before) + 1 for before, after in pairwise(column))


def _is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(".", "", 1).replace("e+", "", 1).isdecimal()


def _open_question(name: str, *kinds: str) -> InputError:
    return InputError(f"{name} has node ids in more than two columns, and no header that names two. {_options(*kinds)}")


def _options(*kinds: str) -> str:
    return "Set " + "; or ".join(f"source.edge_layout={kind} if {_MEANINGS[kind]}" for kind in kinds) + "."
