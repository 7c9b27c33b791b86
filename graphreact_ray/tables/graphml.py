"""GraphML's nodes or edges as records. Their `data` are the columns."""

from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from graphreact_ray.errors import InputError
from graphreact_ray.tables.records import Record


def graphml_records(file: IO[bytes], name: str, edges: bool) -> Iterator[Record]:
    """A record's number counts the nodes, or the edges."""
    columns: dict[str | None, str] = {}
    defaults: dict[str, str | None] = {}
    number = 0
    for tag, element in _elements(file, name):
        if tag == "key" and element.get("for", "all") in ("node", "all") and "attr.name" in element.attrib:
            column = columns[element.get("id")] = element.attrib["attr.name"]
            defaults[column] = element.findtext("{*}default")
        elif tag == "hyperedge":
            raise InputError(f"{name} has hyperedges. Export it with an edge for each pair of nodes.")
        elif tag == "edge" and edges:
            number += 1
            yield Record(number, {"src": element.get("source"), "dst": element.get("target")})
        elif tag == "node" and not edges:
            number += 1
            given = {data.get("key"): data.text or "" for data in element.iterfind("{*}data")}
            fields = {columns[key]: text for key, text in given.items() if key in columns}
            yield Record(number, defaults | fields | {"id": element.get("id")}, sum(map(len, fields.values())))
        if tag in ("node", "edge"):
            element.clear()


def _elements(file: IO[bytes], name: str) -> Iterator[tuple[str, ElementTree.Element]]:
    """The parser fetches no external entity, and limits the expansion of others."""
    try:
        for _, element in ElementTree.iterparse(file):
            yield element.tag.rpartition("}")[2], element
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{name} is not whole GraphML: {error}. Export it again.") from None
