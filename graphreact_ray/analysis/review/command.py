"""`review`: choose nodes, and write them out."""

import csv
import logging
from pathlib import Path

from graphreact_ray.analysis.opening import require_graph
from graphreact_ray.analysis.pages import render
from graphreact_ray.analysis.review.cards import Card, cards_of
from graphreact_ray.analysis.review.choice import for_audit, for_teaching
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.reasoning.prompts import NO_FIT
from graphreact_ray.runs.evidence_reader import evidence_of
from graphreact_ray.runs.review_reader import labelled_ids
from graphreact_ray.runs.reviews import AUDIT, TEACH, Reviews, record_draw
from graphreact_ray.runs.spreadsheet import cell
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder, Location, fingerprint

logger = logging.getLogger(__name__)
MOST_NODES = 10_000
_TEACHING_NODES = 25
_AUDIT_NODES = 300
_TEMPLATES = Path(__file__).parent / "templates"
_COLUMNS = ("id", "text", "suggested", "label", "ref")


def review(
    run: Location,
    out: Location,
    count: int | None = None,
    audit: bool = False,
    seed: int | None = None,
    graph: Location | None = None,
) -> int:
    """Write nodes for a person to label to a `.csv` or `.html` file, and return their number.

    They are those that would teach most, or with `audit` a uniform sample. Give `graph` if it has moved.
    """
    if count is None:
        count = _AUDIT_NODES if audit else _TEACHING_NODES
    if not 0 < count <= MOST_NODES or (seed or 0) < 0:
        raise ConfigError(f"Give a --count from 1 to {MOST_NODES:,}, and no negative --seed.")
    opened = Run.open(run)
    opened.check_finished("it cannot be reviewed yet")
    folder, name = Folder.of_file(out)
    is_table = name.lower().endswith(".csv")
    if not is_table and not name.lower().endswith((".html", ".htm")):
        raise ConfigError(f"Cannot tell a format from {name}. End the name with .csv or .html.")
    if is_table:
        _check_holds_no_work(opened, folder, name)
    labelled_graph = require_graph(opened, graph)
    seed = opened.manifest.identity["select.seed"] if seed is None else seed
    nodes = for_audit(opened, count, seed) if audit else for_teaching(opened, labelled_graph, count, seed)
    if not len(nodes):
        raise InputError(f"{opened.folder} has no node left to review: each has a person's label, or awaits an audit.")
    if len(nodes) < count:
        logger.info("Only %s nodes are left to review", f"{len(nodes):,}")
    cards = cards_of(opened, labelled_graph, nodes, AUDIT if audit else TEACH, with_neighbours=not is_table)
    if audit:
        record_draw(opened, nodes)
    if is_table:
        _write_table(folder, name, cards, opened.manifest.classes)
    else:
        _write_page(folder, name, cards, opened, audit, evidence_of(opened, labelled_graph).descriptions)
    return len(nodes)


def _check_holds_no_work(run: Run, folder: Folder, name: str) -> None:
    """A file that a person has filled in may be replaced only once the run has its labels."""
    if not folder.exists(name):
        return
    learned = {row.id for row in Reviews.read(run).latest.values() if row.label}
    if labelled_ids(folder, name) - learned:
        raise InputError(
            f"{folder}/{name} holds labels that {run.folder} has not learned. "
            "Give it to `graphreact learn` first, or give --out another file."
        )


def _write_table(folder: Folder, name: str, cards: list[Card], classes: list[str]) -> None:
    """Without the byte order mark, Excel would not read it as UTF-8."""
    with folder.writing(name) as path, path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(_COLUMNS)
        for card in cards:
            text = " ".join(full_text(card.title, card.text).split())
            suggested = classes[card.likeliest[0][0]] if card.likeliest else ""
            rows.writerow(map(cell, (card.id, text, suggested, "", card.ref)))


def _write_page(
    folder: Folder, name: str, cards: list[Card], run: Run, is_audit: bool, descriptions: dict[str, str]
) -> None:
    classes = run.manifest.classes
    if run.other is not None:
        descriptions = {classes[run.other]: NO_FIT} | descriptions
    stem = name.rsplit(".", 1)[0]
    data = {
        "key": fingerprint(run.manifest.identity["graph"], classes, [card.ref for card in cards]),
        "file": f"{stem}.csv",
        "classes": [{"name": c, "cell": cell(c), "description": descriptions.get(c, "")} for c in classes],
        "cards": [vars(card) | {"cell": cell(card.id)} for card in cards],
    }
    folder.write_text(name, render(_TEMPLATES, "review", data=data, title=stem, is_audit=is_audit))
