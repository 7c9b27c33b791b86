"""What the user already knows: descriptions of the classes, and the labels of a few nodes."""

from dataclasses import dataclass, field

from graphreact_ray.config.loading import nearest
from graphreact_ray.config.schema import EvidenceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT


@dataclass(frozen=True)
class Evidence:
    descriptions: dict[str, str] = field(default_factory=dict)  # by class name
    labels: dict[int, int] = field(default_factory=dict)  # a class number, by node number

    @property
    def digests(self) -> dict[str, str | None]:
        """For comparing with a run that is being resumed."""
        contents = {"evidence.descriptions": self.descriptions, "evidence.labels": self.labels}
        return {key: fingerprint(content) if content else None for key, content in contents.items()}


def read_evidence(graph: Graph, config: EvidenceConfig) -> Evidence:
    classes, descriptions, labels = graph.manifest.classes, dict[str, str](), dict[int, int]()

    def class_number(name: str, place: str) -> int:
        if name not in classes:
            raise InputError(f"{place}: {name!r} is not a class of the graph. Did you mean {nearest(name, classes)!r}?")
        return classes.index(name)

    if config.descriptions:
        for place, name, description in _rows(config.descriptions, "label", "description"):
            descriptions[classes[class_number(name, place)]] = " ".join(description.split())
    if config.labels:
        rows = _rows(config.labels, "id", "label")
        for (place, name, label), node in zip(rows, find_nodes(graph, [name for _, name, _ in rows]), strict=True):
            if node < 0:
                raise InputError(f"{place}: no node has the id {name!r}. Correct or remove the row.")
            if labels.setdefault(int(node), class_number(label, place)) != class_number(label, place):
                raise InputError(f"{place}: {name!r} already has another label. Keep one row for each node.")
    return Evidence(descriptions, labels)


def _rows(location: str, first: str, second: str) -> list[tuple[str, str, str]]:
    """Each row's place and its two values. A row whose second value is empty says nothing."""
    folder, name = Folder.of_file(location)
    if not folder.exists(name):
        raise InputError(f"{folder}/{name} is not there. Give a table with the columns {first} and {second}.")
    found = []
    for rows in Reader().rows(folder, name, Wanted((first, second))):
        pairs = zip(*(column.cast(TEXT).fill_null("").to_pylist() for column in rows.table.columns), strict=True)
        found += [(rows.place(row), key, value) for row, (key, value) in enumerate(pairs) if value]
    return found
