"""Where the node ids are in a file of edges that does not say so. The guess is checked against the nodes."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import IF_MEMBERSHIPS, Wanted, is_index, quoted

PAIRS = "pairs"
INDEXED = "indexed"
ADJACENCY = "adjacency"
TWO_ROWS = "two_rows"
MATRIX = "matrix"
_MEANINGS = {
    MATRIX: "it has a row and a column for each node",
    INDEXED: "each row is its own number and then two ids",
    ADJACENCY: "each row is a node and then its neighbours",
    TWO_ROWS: "one row holds the sources and the other the targets",
    PAIRS: "each row starts with two ids",
}
_COLUMNS_CHECKED = 16
_FEW_COLUMNS = 4  # A list of edges may have as many: an index, two ids and a weight.
_NEARLY_ALL = 0.9  # Real lists have a few edges to unknown nodes.


@dataclass(frozen=True)
class EdgeLayout:
    has_header: bool
    columns: tuple[int, int] = (0, 1)
    kind: str = PAIRS


def find_edge_layout(
    rows: list[list[str]], wanted: Wanted, config: SourceConfig, name: str, may_be_pandas: bool
) -> EdgeLayout:
    """`rows` are the file's first ones."""
    assert wanted.ids is not None
    width = min(_COLUMNS_CHECKED, max(2, *map(len, rows)))
    cells = np.array([[*row[:width], *[""] * (width - len(row))] for row in rows], object)
    is_node = wanted.are_nodes(cells.ravel().tolist()).reshape(cells.shape)
    has_header = _has_header(cells, is_node) if config.edge_header is None else config.edge_header
    given = config.edge_layout
    if not given and _is_matrix(rows, len(wanted.ids)):
        raise InputError(f"{name} looks like an adjacency matrix. {_options(MATRIX, PAIRS)}")
    could_be_header = may_be_pandas and rows[0] == ["0", "1"] and not (["0", "1"] in rows[1:] or ["1", "0"] in rows)
    if could_be_header and not has_header and config.edge_header is None and given in (None, PAIRS):
        raise InputError(
            f"{name} starts with 0 and 1. If that row is the header that pandas writes, set source.edge_header=true. "
            "If it is an edge, set source.edge_header=false."
        )
    if given:
        return EdgeLayout(has_header, (1, 2) if given == INDEXED else (0, 1), given)
    if has_header and width > 2 and is_index(cells[0, 0]):
        return EdgeLayout(True, (1, 2))
    body = slice(int(has_header), None)
    return EdgeLayout(has_header, _columns(cells[body], is_node[body], name))


def _is_matrix(rows: list[list[str]], nodes: int) -> bool:
    """It may have a header and a first column of names. Its cells are for each node, or else only 0 and 1."""
    body = [row[1:] for row in rows[1:]]
    if len(body) < 2 or len(body[0]) < 2 or {len(row) for row in body} != {len(body[0])}:
        return False
    values = {cell for row in body for cell in row}
    if not all(map(is_number, values - {""})):
        return False
    is_binary = {float(value or 0) for value in values} <= {0, 1} and nodes > 2
    return is_binary or (len(rows[-1]) in (nodes, nodes + 1) and len(rows) <= nodes + 1 and nodes > _FEW_COLUMNS)


def _has_header(cells: np.ndarray, is_node: np.ndarray) -> bool:
    """A first row of words that name no node, or the numbers that pandas gives its columns."""
    first = cells[0].tolist()
    numbers = list(map(str, range(len(first))))
    if len(first) > 2 and first == ["", *numbers[:-1]]:
        return True
    if first == numbers:
        return bool(not is_node[0, :2].all() and is_node[1:].any())
    return bool(not is_node[0].any() and is_node[1:].any() and not any(map(is_number, first)))


def _columns(cells: np.ndarray, is_node: np.ndarray, name: str) -> tuple[int, int]:
    filled = cells != ""
    shares = is_node.sum(0) / np.maximum(1, filled.sum(0))
    some = np.flatnonzero(shares > 0).tolist()
    full = np.flatnonzero(shares >= _NEARLY_ALL).tolist()
    if full[:2] == [0, 1]:
        if 2 in full:
            _check_third_column(cells, is_node, name)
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
        f"{quoted(' | '.join(cells[0]))}. Give it a header that calls them src and dst, and check source.delimiter. "
        + IF_MEMBERSHIPS
    )


def _check_third_column(cells: np.ndarray, is_node: np.ndarray, name: str) -> None:
    """Its values are node ids, and yet they may be weights."""
    filled = cells != ""
    further = cells[:, 2:][filled[:, 2:]]
    if set(further) <= {"1", "1.0"}:
        return
    are_all_nodes = is_node[filled].all()
    if are_all_nodes and len(cells) == 2 and filled.all():
        raise _open_question(name, TWO_ROWS, ADJACENCY, INDEXED, PAIRS)
    is_ragged = len(set(filled.sum(1))) > 1
    if are_all_nodes and (is_ragged or not all(map(is_number, further))):
        raise _open_question(name, ADJACENCY, PAIRS)
    if _counts_rows(cells[:, 0]):
        raise _open_question(name, INDEXED, PAIRS, ADJACENCY)
    if len(set(cells[:, 0])) == len(cells):
        raise _open_question(name, PAIRS, ADJACENCY, INDEXED)


def _counts_rows(column: np.ndarray) -> bool:
    """Whether it holds 0, 1, 2 and so on, or 1, 2, 3."""
    if column[0] not in ("0", "1") or not all(cell.isdecimal() and len(cell) < 20 for cell in column):
        return False
    return all(int(after) == int(before) + 1 for before, after in pairwise(column))


def is_number(cell: str) -> bool:
    return re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", cell) is not None


def _open_question(name: str, *kinds: str) -> InputError:
    return InputError(
        f"{name} has node ids in more than two columns, and no header that names two. {_options(*kinds)} "
        + IF_MEMBERSHIPS
    )


def _options(*kinds: str) -> str:
    return "Set " + "; or ".join(f"source.edge_layout={kind} if {_MEANINGS[kind]}" for kind in kinds) + "."
