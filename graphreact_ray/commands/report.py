"""`report`: one HTML page that works offline."""

from collections.abc import Sequence

from graphreact_ray.errors import ConfigError
from graphreact_ray.outputs import Output
from graphreact_ray.report.page import report_page
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location, as_list


def report(runs: Location | Sequence[Location], out: Location, graph: Location | None = None) -> None:
    """Write one page about one or more runs. Give `graph` if their graph has moved."""
    opened = [Run.open(run) for run in as_list(runs)]
    output = Output.at(out, "report")
    if not opened or not output.has_ending(".html", ".htm"):
        raise ConfigError("Give at least one run, and an --out file whose name ends with .html.")
    output.check()
    output.write_text(report_page(opened, graph))
