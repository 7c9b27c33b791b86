"""The plots of docs/results.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
MARKERS = "os^Dv<>"
POLICY_ROW = re.compile(
    r"^\| `(\w+)` \| `(\w+)` \| [\d,]+ \| ([\d.]+) \(([\d.]+)-([\d.]+)\) \| ([\d,]+) \|", re.MULTILINE
)


def plot() -> None:
    """Draw docs/accuracy-spend.png and docs/accuracy-tokens.png from the tables of docs/results.md."""
    accuracy_against_spend()
    accuracy_against_tokens()


def section(title: str) -> str:
    return (DOCS / "results.md").read_text().split(f"## {title}\n")[1].split("\n#")[0]


def accuracy_against_spend() -> None:
    rows = [line.strip("| ").split(" | ") for line in section("Accuracy against spend").split("\n")]
    panels = [("debian", "strong", 2000), ("products_sample", "strong", 959), ("wordnet", "true labels", 117_659)]
    figure = Figure((10, 3.3), layout="constrained")
    for axes, (name, teacher, nodes) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        free, *paid = (row for row in rows if row[:2] == [f"`{name}`", teacher])
        answers = [int(row[2].replace(",", "")) for row in paid]
        axes.plot(answers, [float(row[3].split()[0]) for row in paid], "C0o-", label="cascade")
        axes.plot(answers, [float(row[5]) for row in paid], "C1x--", label="scikit-learn, same answers")
        every_node = float(paid[-1][3].split()[0] if answers[-1] == nodes else paid[-1][6])
        axes.plot(nodes, every_node, "C2*", markersize=14, label="asking about every node")
        axes.axhline(float(free[3].split()[0]), color="grey", linestyle=":", label="no LLM")
        who = "a strong model's answers" if teacher == "strong" else teacher
        axes.set(title=f"{name}: {who}", xscale="log", xlabel=f"questions, of {nodes:,} nodes")
        axes.title.set_fontsize("medium")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("accuracy")
    figure.axes[0].legend(loc="lower right", fontsize="small")
    figure.savefig(DOCS / "accuracy-spend.png", dpi=100)


def accuracy_against_tokens() -> None:
    rows = POLICY_ROW.findall(section("Policies"))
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
