"""Storing the nodes: each shard's texts and supplied vectors, and the columns of the whole graph.

A file is named by its content before it is written, so the texts of an unchanged shard are not read again.
"""

from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128

from graphreact_ray.datasets.numbering import Nodes, keys_in
from graphreact_ray.graph.format import UNLABELLED, shard_file, unit_rows, vectors_file
from graphreact_ray.graph.keys import KEY, id_keys, text_keys
from graphreact_ray.graph.versions import shared_name
from graphreact_ray.storage import Folder
from graphreact_ray.tables.rows import TEXT, class_positions

_DIGESTED = ("id_key", "text_key", "vector")


def write_nodes(nodes: Nodes, shard: int, start: int, end: int, embedding: object, shared: Folder) -> dict[str, str]:
    """Returns the files' names. Vectors that `embedding` will make are named, and not written."""
    keys = np.empty((end - start, 2), KEY)
    digests = np.empty(end - start, np.uint64)
    at = 0
    for facts in nodes.facts(start, end):
        rows = slice(at, at := at + len(facts))
        keys[rows, 0], keys[rows, 1], digests[rows] = (
            keys_in(facts, "id_key"),
            keys_in(facts, "text_key"),
            facts["vector"],
        )
    if not nodes.layout.is_plain:  # Annotations keep to the source's text, and vectors to the one that is stored.
        keys = np.column_stack([keys, np.concatenate([keys[:0, 1], *map(text_keys, nodes.texts(start, end))])])
    content: dict[str, list[object]] = {
        shard_file(shard, "keys.npy"): [keys],
        shard_file(shard, "nodes.arrow"): [keys, str(nodes.id_type)],
        vectors_file(shard): [digests, nodes.width] if nodes.width else [keys[:, -1], embedding],
    }
    files = {file: shared_name(file, *parts) for file, parts in content.items()}
    keys_name, table_name, vectors_name = files.values()
    if not shared.exists(keys_name):
        shared.write_array(keys_name, keys, cached=True)
    if not shared.exists(table_name):
        schema = pa.schema({"id": nodes.id_type, "title": TEXT, "text": TEXT})
        table = pa.concat_tables([schema.empty_table(), *(texts.cast(schema) for texts in nodes.texts(start, end))])
        # One batch, so that reading a row never copies a column.
        shared.write_arrow(table_name, table.combine_chunks(), cached=True)
    if nodes.width and not shared.exists(vectors_name):
        shared.write_rows(vectors_name, (end - start, nodes.width), map(unit_rows, nodes.vectors(start, end)))
    return files


def write_columns(nodes: Nodes, shared: Folder) -> dict[str, Any]:
    """The ids, true labels and splits of all nodes. Returns their names, digests and counts."""
    types = {"id": nodes.id_type, "label": pa.int32(), "split": TEXT}
    types |= {"tag": pa.list_(pa.int32())} if nodes.multi_label else {}
    digests = {name: xxh3_128() for name in (*_DIGESTED, "label", "split", "tag", "hint")}
    labels = []
    splits: Counter[str] = Counter()
    counts = np.zeros(len(nodes.classes), int)
    empty = labelled = 0
    for facts in nodes.facts(0, len(nodes)):
        labels.append(np.asarray(_column(facts, "label", nodes), np.int16))
        tags = _column(facts, "tag", nodes)
        counts += np.bincount(tags.flatten(), minlength=len(counts))
        labelled += len(tags) - tags.null_count
        splits.update({row["values"]: row["counts"] for row in facts["split"].value_counts().to_pylist()})
        empty += int((np.asarray(facts["bytes"]) == 0).sum())
        values = {name: keys_in(facts, name) for name in _DIGESTED[:2]} | {"vector": np.asarray(facts["vector"])}
        split = facts["split"].combine_chunks().dictionary_encode()
        values |= {"label": labels[-1], "split": id_keys(split.dictionary)[np.asarray(split.indices)]}
        values["tag"] = np.insert(
            np.asarray(tags.flatten()), np.asarray(tags.offsets)[:-1], -1 - np.asarray(tags.is_null())
        )
        if nodes.has_hint:
            values["hint"] = id_keys(pc.binary_join(facts["labels"].cast(pa.large_list(TEXT)), pa.scalar("", TEXT)))
        for name, array in values.items():
            digests[name].update(array.tobytes())
    found = {name: digest.hexdigest() for name, digest in digests.items()}
    found["id"] = f"{found['id_key']} {nodes.id_type}"
    files = {f"{name}s.parquet": shared_name(f"{name}s.parquet", found[name]) for name in types}
    _write_missing(nodes, types, files, shared)
    nodes.folder.write_array("labels.npy", np.concatenate(labels))
    del splits[""]
    totals = {"splits": splits, "class_counts": counts.tolist(), "labelled": labelled, "empty_texts": empty}
    return {"files": files, "digests": found, **totals}


def _write_missing(nodes: Nodes, types: dict[str, pa.DataType], files: dict[str, str], shared: Folder) -> None:
    with ExitStack() as stack:
        writers = {}
        for (name, kind), stored in zip(types.items(), files.values(), strict=True):
            if not shared.exists(stored):
                path = stack.enter_context(shared.writing(stored))
                writers[name] = stack.enter_context(pq.ParquetWriter(path, pa.schema({name: kind}), compression="zstd"))
        for facts in nodes.facts(0, len(nodes)) if writers else ():
            for name, writer in writers.items():
                writer.write_table(pa.table({name: _column(facts, name, nodes).cast(types[name])}))


def _column(facts: pa.Table, name: str, nodes: Nodes) -> Any:
    """A node has a `label` if it has exactly one `tag`."""
    if name not in ("label", "tag"):
        return facts[name]
    has_labels = nodes.classes and not nodes.has_hint
    names = facts["labels"].combine_chunks() if has_labels else pa.nulls(len(facts), pa.list_(TEXT))
    sizes = np.asarray(names.value_lengths().fill_null(0))
    labels = names.flatten().dictionary_encode()
    numbers = pa.array(class_positions(labels.dictionary, nodes.classes), pa.int32()).take(labels.indices)
    starts = np.append(0, sizes.cumsum()).astype(np.int32)
    if name == "label":
        return numbers.take(pa.array(starts[:-1], mask=sizes != 1)).fill_null(UNLABELLED)
    return pa.ListArray.from_arrays(starts, numbers, mask=names.is_null())
