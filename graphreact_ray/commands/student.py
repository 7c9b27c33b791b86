"""`student`: save a run's classifier in a separate folder, from which it labels texts with no graph, Ray or LLM."""

from graphreact_ray.errors import ConfigError
from graphreact_ray.pipeline.fitting import student_of
from graphreact_ray.run.folders import check_is_own_or_empty
from graphreact_ray.run.store import STUDENT
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.saved import WEIGHTS_FILE
from graphreact_ray.student.standalone import SavedStudent


def student(run: Location, out: Location, graph: Location | None = None) -> SavedStudent:
    """Write the run's student to `out`, with no text or id of any node. Give `graph` if it has moved."""
    opened = Run.open(run)
    folder = Folder(out)
    # The weights are written first, so even an interrupted save has them.
    check_is_own_or_empty(folder, WEIGHTS_FILE, "student")
    if str(folder) == str(opened.folder / STUDENT):
        raise ConfigError(f"{folder} holds the run's own files. Give --out a folder elsewhere.")
    student_of(opened, graph).fitted.save(folder)
    return SavedStudent(folder)
