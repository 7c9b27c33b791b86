"""The texts of a source's nodes: which columns they are made of, and what is left out of them."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from graphreact_ray.datasets.boilerplate import find_boilerplate
from graphreact_ray.datasets.checks import as_text
from graphreact_ray.graph.text_layout import TextLayout
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.tables.rows import FIELD, TEXT, Problems, Rows, property_name, quoted

_SAMPLED_CHARS = 20_000
_PROSE_CHARS = 200


def text_columns(rows: Rows, has_hint: bool) -> dict[str, pa.Array]:
    """By the names that the file gives them. With `has_hint`, the column `label` is one of them."""
    names = {name.removeprefix(FIELD): name for name in rows.table.column_names if name.startswith(FIELD)}
    names = names or {property_name(rows.header.get("text", "text")): "text"}
    if has_hint and "label" in rows.header:
        names = {rows.header["label"]: "label"} | names
    table = as_text(rows, list(names.values()))
    return {name: table[column].combine_chunks() for name, column in names.items()}


def shown_texts(rows: Rows, layout: TextLayout, has_hint: bool) -> pa.Table:
    """`id`, `title` and `text`, as the graph stores them."""
    table = as_text(rows, ("id", "title", "text"))
    if layout.is_plain:
        return table
    title, text = layout.apply(table["title"].combine_chunks(), text_columns(rows, has_hint))
    return pa.table({"id": table["id"], "title": title, "text": text})


def sampled_cells(rows: Rows, places: Sequence[int]) -> list[dict[str, str]]:
    """The cells of some rows. The title's name is empty."""
    columns = {"": as_text(rows, ["title"])["title"], **text_columns(rows, False)}
    some = pa.table(columns).take(pa.array(places, pa.int64())).to_pylist()
    return [{name: cell[:_SAMPLED_CHARS] for name, cell in row.items()} for row in some]


def choose_layout(
    fields: list[str], sample: Sequence[Mapping[str, str]], known: Sequence[str] | None, problems: Problems
) -> TextLayout:
    """`known` is the boilerplate of the graph's last version, or None if the user wants all of it kept."""
    boilerplate = [] if known is None else find_boilerplate(sample, known)
    if boilerplate:
        problems.warn(
            f"Nearly all nodes share {sum(map(len, boilerplate)):,} characters, such as "
            f"{quoted(max(boilerplate, key=len))}. They are left out of the vectors and the prompts. "
            "To keep them, set source.keep_boilerplate=true."
        )
    return TextLayout(fields=fields, boilerplate=boilerplate)


def sampled_prose(sample: Sequence[Mapping[str, str]], layout: TextLayout) -> list[str]:
    """The starts of the sampled texts, from which their language is told."""
    texts = [full_text(node[""], " ".join(cell for name, cell in node.items() if name)) for node in sample]
    return [text[:_PROSE_CHARS] for text in layout.stripped(pa.array(texts, TEXT)).to_pylist()]
