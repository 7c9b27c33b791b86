"""`student`: save what a run learned as a folder of its own."""

from graphreact_ray.analysis.saved_student import SavedStudent
from graphreact_ray.errors import ConfigError
from graphreact_ray.runs.resume import check_is_own_or_empty
from graphreact_ray.runs.store import STUDENT
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies.choice import student_of
from graphreact_ray.students.saved import STUDENT_FILE


def student(run: Location, out: Location, graph: Location | None = None) -> SavedStudent:
    """Write the run's student to `out`, with no text or id of any node. Give `graph` if it has moved."""
    opened = Run.open(run)
    folder = Folder(out)
    check_is_own_or_empty(folder, STUDENT_FILE, "student")
    if str(folder) == str(opened.folder / STUDENT):
        raise ConfigError(f"{folder} holds the run's own files. Give --out a folder elsewhere.")
    fitted, _ = student_of(opened, graph)
    fitted.save(folder)
    return SavedStudent(folder)
