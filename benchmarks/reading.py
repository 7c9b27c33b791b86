"""Reading and checking a CSV of edges, in this checkout and in another, such as the last release.

    python -m benchmarks.reading FOLDER OTHER_CHECKOUT [EDGES]

FOLDER gets a generated source with a node for every 20 edges. The time includes reading the nodes and matching ids.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.start_up import HERE

# The steps of `prepare` that come before the embedding.
_TIMED = """
import resource, sys, tempfile, time
from pathlib import Path
import graphreact_ray
from graphreact_ray.datasets import checks, opening
from graphreact_ray.tables.reader import Reader
config = graphreact_ray.load_config().source
with tempfile.TemporaryDirectory() as scratch:
    reader = Reader()
    started = time.monotonic()
    source = opening.open_source(sys.argv[1], config, reader, Path(scratch), None)
    pairs = checks.check(source, Path(scratch), reader.problems).pairs
print(time.monotonic() - started, resource.getrusage(0).ru_maxrss / 1e6, len(pairs), pairs.sum())
"""


def generate(folder: Path, edges: int) -> None:
    folder.mkdir(parents=True)
    nodes = edges // 20
    ends = np.random.default_rng(0).integers(nodes, size=(2, edges))
    plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
    csv.write_csv(pa.table({"id": np.arange(nodes), "text": ["a text"] * nodes}), folder / "nodes.csv", plain)
    csv.write_csv(pa.table({"src": ends[0], "dst": ends[1]}), folder / "edges.csv", plain)
    (folder / "classes.txt").write_text("a\nb\n")


def main(location: str, other: str, edges: str = "20000000") -> None:
    folder = Path(location).resolve()
    if not folder.exists():
        generate(folder, int(edges))
    for arm, checkout in [("other", Path(other)), ("this", HERE)] * 2:
        output = subprocess.check_output([sys.executable, "-c", _TIMED, folder], cwd=checkout, text=True)
        seconds, memory, pairs, checksum = output.split()
        print(f"{arm:5} {float(seconds):5.1f} s  {float(memory):.1f} GB  {int(pairs):,} edges, checksum {checksum}")


if __name__ == "__main__":
    main(*sys.argv[1:])
