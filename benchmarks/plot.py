"""Draw docs/accuracy-tokens.png from the table of policies in docs/results.md: `python -m benchmarks.plot`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
MARKERS = "os^Dv<>"
ROW = re.compile(r"^\| `(\w+)` \| `(\w+)` \| [\d,]+ \| ([\d.]+) \(([\d.]+)-([\d.]+)\) \| ([\d,]+) \|", re.MULTILINE)


def main() -> None:
    rows = ROW.findall((DOCS / "results.md").read_text().split("## Policies")[1].split("\n## ")[0])
    graphs = list(dict.fromkeys(row[0] for row in rows))
    figure = Figure((9, 3.6), layout="constrained")
    styles = {policy: f"C{at}{MARKERS[at]}" for at, policy in enumerate(dict.fromkeys(row[1] for row in rows))}
    panels = dict(zip(graphs, figure.subplots(1, len(graphs), sharex=True, sharey=True), strict=True))
    for graph, policy, *numbers in rows:
        accuracy, low, high, tokens = (float(number.replace(",", "")) for number in numbers)
        axes = panels[graph]
        interval = [[accuracy - low], [high - accuracy]]
        axes.errorbar(tokens, accuracy, interval, fmt=styles[policy], label=policy)
        axes.set(title=graph, xscale="log", ylim=(0, 1), xlabel="tokens computed and generated, for each node")
        axes.grid(alpha=0.3)
    panels[graphs[0]].set_ylabel("accuracy, with its 95% interval")
    panels[graphs[-1]].legend(ncols=3, loc="upper center")
    figure.savefig(DOCS / "accuracy-tokens.png", dpi=110)


if __name__ == "__main__":
    main()
