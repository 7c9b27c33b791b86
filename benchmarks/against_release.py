"""`benchmarks.scale` in this checkout and in another, such as the last release, one after the other.

    python -m benchmarks.against_release FOLDER OTHER_CHECKOUT [prepare] [cascade] [similar] [load]

FOLDER gets the generated sources and each checkout's graphs, about 45 GB. `load` uses the graph of a tenth the size.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import generate
from benchmarks.start_up import HERE

SIZES = {"full": "1", "tenth": "0.1"}


def scale(checkout: Path, *words: object) -> None:
    command = [sys.executable, "-m", "benchmarks.scale", *map(str, words)]
    for line in subprocess.check_output(command, cwd=checkout, text=True).splitlines():
        print("this " if checkout == HERE else "other", line, flush=True)


def main(location: str, other: str, *steps: str) -> None:
    folder = Path(location).resolve()
    for size, fraction in SIZES.items():
        if not (folder / size).exists():
            generate.main(str(folder / size), fraction)
    for step in steps or ("prepare", "cascade", "similar", "load"):
        for arm, checkout in {"other": Path(other), "this": HERE}.items():
            graph = folder / f"{arm}-full"
            if step == "prepare":
                for size in SIZES:
                    shutil.rmtree(folder / f"{arm}-{size}", ignore_errors=True)
                    scale(checkout, step, folder / size, folder / f"{arm}-{size}")
            elif step == "cascade":
                for derived in [*graph.glob("data-*/smoothed-*"), *graph.glob("data-*/prior-*"), folder / f"{arm}-run"]:
                    shutil.rmtree(derived, ignore_errors=True)
                scale(checkout, step, graph, folder / f"{arm}-run")
            elif step == "similar":
                scale(checkout, step, graph)
                print(f"{arm:5} index: {sum(path.stat().st_size for path in graph.rglob('*.faiss')) / 1e6:,.0f} MB")
            else:
                scale(checkout, step, folder / f"{arm}-tenth")


if __name__ == "__main__":
    main(*sys.argv[1:])
