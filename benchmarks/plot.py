"""The plot of docs/results.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def plot() -> None:
    """Draw docs/accuracy-spend.png from the table under "Accuracy against spend" in docs/results.md."""
    section = (DOCS / "results.md").read_text().split("## Accuracy against spend\n")[1].split("\n#")[0]
    graphs: dict[str, list[list[str]]] = {}
    for line in [line for line in section.split("\n") if line.startswith("| ")][1:]:
        name, *cells = (cell.strip(" `") for cell in line.split("|")[1:-1])
        graphs.setdefault(name or list(graphs)[-1], []).append(cells)
    figure = Figure((10, 3.3), layout="constrained")
    for axes, (name, (free, *paid)) in zip(figure.subplots(1, len(graphs), sharey=True), graphs.items(), strict=True):
        questions = [int(row[0].replace(",", "")) for row in paid]
        axes.plot(questions, [float(row[1].split()[0]) for row in paid], "C0o-", label="this project")
        axes.plot(questions, [float(row[2]) for row in paid], "C1x--", label="scikit-learn, same answers")
        axes.axhline(float(free[1].split()[0]), color="grey", linestyle=":", label="no LLM")
        axes.set(title=name, xscale="log", xlabel="questions")
        axes.set_xticks(questions, [row[0] for row in paid])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("accuracy")
    figure.axes[0].legend(loc="lower right", fontsize="small")
    figure.savefig(DOCS / "accuracy-spend.png", dpi=100)
