"""Reading and checking a source without Ray."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from graphreact_ray.config.loading import load_config
from graphreact_ray.datasets.checks import check, describe
from graphreact_ray.datasets.opening import open_source
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Problems


class Read(SimpleNamespace):
    def __eq__(self, other):
        """Two graphs are the same whatever was said about their files."""
        said = {"skipped": None, "warnings": None}
        return vars(self) | said == vars(other) | said


def read(source, *settings, classes=None):
    config = load_config(*settings).source
    reader = Reader(Problems(config.drop_bad_rows), config)
    with tempfile.TemporaryDirectory() as scratch:
        opened = open_source(source, config, reader, Path(scratch), classes)
        checked = check(opened, Path(scratch), reader.problems, config.corpus)
        nodes = checked.nodes.to_pydict()
        ids = nodes["id"]
        return Read(
            ids=ids,
            titles=nodes["title"],
            texts=nodes["text"],
            splits=nodes["split"],
            labels=[checked.classes[label] if label >= 0 else None for label in nodes["label"]],
            edges=[(ids[pair // len(ids)], ids[pair % len(ids)]) for pair in checked.pairs.tolist()],
            classes=checked.classes,
            vectors=None if checked.vectors is None else np.array(checked.vectors).tolist(),
            dropped=dict(reader.problems.dropped),
            facts=describe(checked),
            skipped=dict(reader.problems.skipped),
            warnings=reader.problems.warnings,
        )


def write(folder, **files):
    """`nodes_csv="..."` writes nodes.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name.replace("_", ".")).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
