"""How soon a small job ends, beside another checkout such as the last release.

    python -m benchmarks.start_up SOURCE OTHER_CHECKOUT [REPEATS]

Each arm gets a fresh copy of one graph, which the other checkout prepared, and runs `policy.budget=0` on it twice, into
two folders. The times are of the whole command.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import graphreact_ray as gr

HERE = Path(__file__).parent.parent


def timed(checkout: Path, *words: object) -> float:
    """`python -m` imports the package from its working directory, and so do Ray's workers."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "graphreact_ray", *map(str, words)]
    subprocess.run(command, cwd=checkout, check=True, capture_output=True)
    return time.perf_counter() - started


def main(source: str, other: str, repeats: str = "3") -> None:
    checkouts = {"other": Path(other), "this": HERE}
    seconds = defaultdict(list)
    labels = set()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        timed(checkouts["other"], "prepare", Path(source).resolve(), "--out", scratch / "graph")
        for repeat in range(int(repeats)):
            for arm, checkout in checkouts.items():
                graph = shutil.copytree(scratch / "graph", scratch / f"{arm}-{repeat}")
                for turn in ("first", "second"):
                    run = scratch / f"{arm}-{repeat}-{turn}"
                    seconds[arm, turn].append(timed(checkout, "run", graph, "--out", run, "policy.budget=0"))
                    labels.add(tuple(gr.Run.open(run).predictions(["label"])["label"].to_pylist()))
    for turn in ("first", "second"):
        theirs, ours = (statistics.median(seconds[arm, turn]) for arm in checkouts)
        print(f"{turn} run: {ours:.1f} s against {theirs:.1f} s, {ours / theirs:.0%}")
    print("Every run gave the same labels." if len(labels) == 1 else "The labels differ.")


if __name__ == "__main__":
    main(*sys.argv[1:])
