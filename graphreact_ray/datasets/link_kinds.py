"""Kinds of link, such as "bought together" and "viewed": how much each says, and so how much it counts.

The classes belong to a run, and true labels may steer nothing, so the texts stand in for both. A kind's agreement is
the correlation between the vectors at the two ends of its links, which is 0 for links at random.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.keys import mixed
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.tables.rows import TEXT, Rows

MAX_KINDS = 1000
_SAMPLE = 2000  # links of each kind, which give its agreement to about 0.005
_NO_AGREEMENT = 0.02  # At or under this, a kind is left out.
_FULL_AGREEMENT = 0.1  # From this on, it counts in full.

Strengths = Mapping[str, float]  # by kind: the number that its weights are multiplied by


class Link(NamedTuple):
    """A link of a sample, with the weight of those that it stands for."""

    kind: str
    one: int
    other: int
    weight: float


class KindNumbers:
    """It numbers the kinds of some batches as they occur, and counts their rows."""

    def __init__(self, default: str) -> None:
        self._default = default
        self.rows: Counter[str] = Counter()

    def of(self, rows: Rows, is_kept: np.ndarray) -> np.ndarray:
        names, places = [self._default], np.zeros(is_kept.sum(), int)
        if "type" in rows.table.column_names and rows.table["type"].null_count < len(rows.table):
            cells = rows.table["type"].filter(is_kept).cast(TEXT).fill_null("").combine_chunks().dictionary_encode()
            names, places = [name or self._default for name in cells.dictionary.to_pylist()], np.asarray(cells.indices)
        for name, count in zip(names, np.bincount(places).tolist(), strict=False):
            self.rows[name] += count
        check_kind_count(len(self.rows), rows.file)
        numbers = {name: number for number, name in enumerate(self.rows)}
        return np.array([numbers.get(name, 0) for name in names], np.int16)[places]


def check_kind_count(kinds: int, file: str) -> None:
    if kinds > MAX_KINDS:
        raise InputError(
            f"{file} has over {MAX_KINDS:,} kinds of link, which is the limit. Group them, or leave the column out "
            "with source.type=-."
        )


def is_sampled(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts` has the size of each link's kind. The choice does not depend on how the rows were cut into files."""
    return np.asarray(mixed(keys) / 2**64 * counts < _SAMPLE)


def measure_kinds(
    rows: Mapping[str, int], sample: Sequence[Link], reader: GraphReader, labels: np.ndarray
) -> dict[str, dict[str, Any]]:
    """Each kind's `rows`, `agreement` and `strength`, and its `homophily` if there are true labels.

    A kind has the benefit of the doubt, so a few links count in full. So do all, unless some kind surely tells.
    """
    nodes = reader.graph.manifest.nodes
    vectors = reader.vectors(np.random.default_rng(0).choice(nodes, min(nodes, _SAMPLE), replace=False))
    centre, variance = vectors.mean(0), max(float(vectors.var(0).sum()), 1e-12)
    by_kind: dict[str, list[tuple[int, int, float]]] = {kind: [] for kind in sorted(rows)}
    for link in sorted(set(sample)):
        by_kind[link.kind].append(link[1:])
    kinds = {}
    is_any_telling = False
    for kind, links in by_kind.items():
        facts = kinds[kind] = {"rows": rows[kind], "agreement": None, "strength": 1.0}
        if len(links) < 2:
            continue
        one, other, weights = map(np.array, zip(*links, strict=True))
        products = ((reader.vectors(one) - centre) * (reader.vectors(other) - centre)).sum(1) / variance
        shares = weights / weights.sum()
        agreement = float(shares @ products)
        doubt = 2 * float(np.std(products, ddof=1) * np.linalg.norm(shares))  # two standard errors
        is_any_telling |= agreement - doubt > _NO_AGREEMENT
        strength = (agreement + doubt - _NO_AGREEMENT) / (_FULL_AGREEMENT - _NO_AGREEMENT)
        facts |= {"agreement": round(agreement, 3), "strength": round(min(1.0, max(0.0, strength)), 1)}
        if (are_labelled := (labels[one] != UNLABELLED) & (labels[other] != UNLABELLED)).any():
            facts["homophily"] = round(float((labels[one] == labels[other])[are_labelled].mean()), 3)
    return kinds if is_any_telling else {kind: facts | {"strength": 1.0} for kind, facts in kinds.items()}
