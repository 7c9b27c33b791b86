"""One sheet of an xlsx workbook as CSV, so that its header is found as any other is."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphreact_ray.errors import InputError
from graphreact_ray.tables.columns import Wanted, simplified
from graphreact_ray.tables.files import DAMAGE, damaged
from graphreact_ray.tables.limits import check_document_length, check_zip_inflation
from graphreact_ray.tables.rows import Problems, quoted

_EDGE_SHEETS = ("edges", "links", "relationships")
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
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # It warns of styles that it lacks.
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            sheet = _choose(sheets, name, wanted, problems, is_beside_nodes)
            rows = list(_rows(sheet)) if sheet else []
    except (*DAMAGE, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise damaged(name, error) from error
    check_document_length(sum(len(cell) + 1 for row in rows for cell in row), name)
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows(row + [""] * (width - len(row)) if any(row) else [] for row in rows)
    return text.getvalue()


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record them wrongly.
    return (["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True))


def _choose(sheets: list[Any], name: str, wanted: Wanted, problems: Problems, is_beside_nodes: bool) -> Any:
    """The sheet that is named for the table, or else the one whose header fits best."""
    titles = _EDGE_SHEETS if wanted.is_edges else ("nodes",)
    named = [sheet for sheet in sheets if simplified(sheet.title) in titles]
    if named:
        return named[0]
    starts = {sheet: list(itertools.islice(_rows(sheet), _ROWS_TO_SEARCH)) for sheet in sheets}
    fits = {sheet: max(map(wanted.fit, rows)) for sheet, rows in starts.items() if any(map(any, rows))}
    best = [sheet for sheet, fit in fits.items() if fit == max(fits.values())]
    if not best or (is_beside_nodes and fits[best[0]] < 2):
        if len(fits) > 1:
            problems.warn(f"No sheet of {name} is read as edges. If one holds them, call it edges.")
        return None
    if len(best) > 1:
        rivals = " and ".join(quoted(sheet.title) for sheet in best)
        raise InputError(f"{name}: the sheets {rivals} could each be the table. Call the right one {titles[0]}.")
    return best[0]
