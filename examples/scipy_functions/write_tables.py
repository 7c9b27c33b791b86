"""Write the tutorial's tables, from the documentation of the SciPy that is installed: `write_tables.py FOLDER`.

A node is a function, with the first paragraph of its documentation. An edge is an entry under "See Also".
"""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

# The category of each of SciPy's subpackages, and a model-written description of it.
CATEGORIES = {
    "fft": ("Fourier transforms", "Discrete Fourier, sine, cosine and Hankel transforms"),
    "integrate": ("Integration", "Quadrature, and solvers for differential equations"),
    "interpolate": ("Interpolation", "Splines, and fitting curves and surfaces through points"),
    "linalg": ("Linear algebra", "Matrix decompositions, eigenvalues, linear systems and special matrices"),
    "ndimage": ("Images", "Filters, morphology and measurements for images and multidimensional arrays"),
    "optimize": ("Optimisation", "Minimising functions, finding roots and least squares"),
    "signal": ("Signals", "Digital and analog filter design, spectra, waveforms and linear systems"),
    "special": ("Special functions", "Bessel, gamma, elliptic and other functions, and orthogonal polynomials"),
    "stats": ("Statistics", "Random variables, hypothesis tests and summary statistics"),
}


def functions() -> Iterator[tuple[str, str, str]]:
    """Yield the name, category and documentation of each function. A name that occurs again is left out."""
    seen = set()
    for package, (category, _) in CATEGORIES.items():
        module = importlib.import_module(f"scipy.{package}")
        for name in sorted(set(module.__all__) - seen):
            if callable(function := getattr(module, name)) and (documentation := inspect.getdoc(function)):
                seen.add(name)
                yield name, category, documentation


def write_tables(folder: Path) -> None:
    found = {name: documentation for name, _, documentation in functions()}
    nodes, edges = [], []
    for name, documentation in found.items():
        paragraphs = (each for each in documentation.split("\n\n") if not re.match(r"\s*\w+\(", each))  # no signatures
        nodes.append((name, name, " ".join(next(paragraphs, "").split())))
        see_also = "".join(re.findall(r"See Also\n\s*-+\n(.*?)\n\s*\w+\n\s*---", documentation, re.DOTALL))
        edges += [(name, other) for other in re.findall(r"(\w+)`?(?= *(?:[,:]|$))", see_also, re.MULTILINE)]
    folder.mkdir(exist_ok=True)
    pd.DataFrame(nodes, columns=["id", "title", "text"]).to_csv(folder / "nodes.csv", index=False)
    pd.DataFrame([e for e in edges if e[1] in found], columns=["src", "dst"]).to_csv(folder / "edges.csv", index=False)
    pd.DataFrame(CATEGORIES.values(), columns=["label", "description"]).to_csv(folder / "classes.txt", index=False)


if __name__ == "__main__":
    write_tables(Path(sys.argv[1]))
