"""One sheet of an xlsx workbook as CSV, so that its header is found as any other is."""

import csv
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from graphreact_ray.errors import InputError
from graphreact_ray.tables.files import DAMAGE, check_document_length, check_zip_inflation, damaged
from graphreact_ray.tables.rows import Problems, Wanted, quoted, simplified

_ROWS_TO_SEARCH = 100


def is_workbook(path: Path, name: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            check_zip_inflation(archive, path.stat().st_size, name)
            return "xl/workbook.xml" in archive.namelist()
    except DAMAGE as error:
        raise damaged(name, error) from error


def sheet_as_csv(path: Path, name: str, wanted: Wanted, problems: Problems, is_beside_nodes: bool) -> str:
    """Formulas give the values that were saved with them. Beside the nodes, a sheet of edges is optional."""
    import pandas as pd

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # It warns of styles that it lacks.
            frames = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (*DAMAGE, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise damaged(name, error) from error
    sheets = {title: frame.map(str).to_numpy().tolist() for title, frame in frames.items()}
    rows = sheets.get(_choose(sheets, name, wanted, problems, is_beside_nodes), [])
    check_document_length(sum(len(cell) + 1 for row in rows for cell in row), name)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(row if any(row) else [] for row in rows)
    return text.getvalue()


def _choose(sheets: dict[str, Any], name: str, wanted: Wanted, problems: Problems, is_beside_nodes: bool) -> str:
    """The sheet that is named for the table, or else the one whose header fits best."""
    titles = wanted.sheets
    for sheet in sheets:
        if simplified(sheet) in titles:
            return sheet
    starts = {sheet: rows[:_ROWS_TO_SEARCH] for sheet, rows in sheets.items()}
    fits = {sheet: max(map(wanted.fit, rows)) for sheet, rows in starts.items() if any(map(any, rows))}
    best = [sheet for sheet, fit in fits.items() if fit == max(fits.values())]
    if not best or (is_beside_nodes and fits[best[0]] < 2):
        if len(fits) > 1:
            problems.warn(f"No sheet of {name} is read as edges. If one holds them, call it edges.")
        return ""
    if len(best) > 1:
        rivals = " and ".join(map(quoted, best))
        raise InputError(f"{name}: the sheets {rivals} could each be the table. Call the right one {titles[0]}.")
    return best[0]
