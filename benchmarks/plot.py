"""Draw the plots of docs/results.md from its tables: `python -m benchmarks.plot`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
MARKERS = "os^Dv<>"
ROW = re.compile(r"^\| `(\w+)` \| `(\w+)` \| [\d,]+ \| ([\d.]+) \(([\d.]+)-([\d.]+)\) \| ([\d,]+) \|", re.MULTILINE)


def section(title: str) -> str:
    return (DOCS / "results.md").read_text().split(f"## {title}\n")[1].split("\n#")[0]


def accuracy_against_answers() -> None:
    panels = [
        ("Strong teachers", "cora, with five recorded models", (0, 50, 200, 1000, 2000)),
        ("Fewer answers, bad teachers and known labels", "seven graphs, with flan-t5-large", (0, 50, 100, 200)),
    ]
    figure = Figure((10, 3.8), layout="constrained")
    for axes, (heading, title, budgets) in zip(figure.subplots(1, 2), panels, strict=True):
        rows = re.findall(r"^\| `([\w.-]+)` \| (.*)", section(heading), re.MULTILINE)
        for (name, cells), marker in zip(rows, MARKERS, strict=False):
            accuracies = [float(cell) for cell in cells.split(" | ")[: len(budgets)]]
            axes.plot([f"{budget:,}" for budget in budgets], accuracies, marker=marker, label=name)
        axes.set(title=title, xlabel="answers", ylabel="accuracy")
        axes.grid(alpha=0.3)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    figure.savefig(DOCS / "accuracy-answers.png", dpi=110)


def accuracy_against_tokens() -> None:
    rows = ROW.findall(section("Policies"))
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
    accuracy_against_answers()
    accuracy_against_tokens()
