"""`export`: a run's predictions as one file, and which of them can be promised at a precision."""

from graphreact_ray.audit.kinds import promise_of
from graphreact_ray.audit.promise import Terms
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.outputs import Output
from graphreact_ray.report.export import Exporter
from graphreact_ray.report.reasons import Reasons
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, REVIEWS, TRACES
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.storage import Location


def export(
    run: Location,
    out: Location,
    precision: float | None = None,
    graph: Location | None = None,
    partial: bool = False,
    *,
    class_name: str | None = None,
    recall: float | None = None,
    title: bool = False,
) -> int:
    """Write the predictions to a `.csv` or `.parquet` file, under the user's own ids, and return their number.

    With `precision`, the column `accepted` marks a set of labels of which at least that share is promised to be right.
    With `policy.levels`, an accepted label may be a parent class, and the last columns give the likeliest class at each
    level. With `class_name` and `recall`, `accepted` marks a set of nodes that holds that share of the class. An
    unfinished run is exported only with `partial`. With `title`, the last column has each node's title.
    """
    terms = Terms(precision, class_name=class_name, recall=recall)
    terms.check_for_export()
    opened = Run.open(run)
    output = Output.at(out, "export")
    if not output.has_ending(".csv", ".parquet"):
        raise ConfigError(f"Cannot tell a format from {output.name}. End the name with .csv or .parquet.")
    if f"{output.folder}/".startswith(
        tuple(f"{opened.folder}/{subfolder}/" for subfolder in (PREDICTIONS, ANNOTATIONS, TRACES, REVIEWS))
    ):
        raise ConfigError(f"{output.folder} holds the run's own files. Give --out a file elsewhere.")
    if not partial:
        opened.check_finished("it is exported only with --partial")
    output.check()
    promise = promise_of(opened, terms)
    labelled = opened.graph(graph) if title else opened.graph_if_there(graph)
    titles = GraphReader(labelled) if title and labelled else None
    exporter = Exporter(opened.space, Reasons(opened, labelled), promise, output.has_ending(".csv"), titles)
    if explainer := exporter.reasons.explainer:
        send_with_its_module(type(explainer.fitted.student))
    with open_session(compute_settings(opened.store)) as session, output.writing() as path:
        workers = session.workers(opened.manifest.nodes)
        count, accepted, at_parents = workers.call(exporter.write, path, workers, here=True)
        if count < opened.manifest.nodes:
            state = f"{opened.folder} is unfinished: it has {count:,} of {opened.manifest.nodes:,} nodes."
            if not partial:
                raise InputError(f"{state} Give `run` again to resume it, or add --partial.")
            logger.warning("%s", state)
    if promise:
        promise.log(accepted, at_parents, count)
    return int(count)
