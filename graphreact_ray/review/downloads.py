"""Finding a page's later downloads. A browser does not replace `review.csv`: it saves `review (1).csv` beside it."""

import os
import re
from collections.abc import Sequence
from typing import Any

from graphreact_ray.storage import Folder

_NUMBER = re.compile(r" ?\(\d+\)(?=\.csv$)")


def later_downloads(sources: Sequence[Any]) -> list[Folder]:
    """Return the numbered copies of the given files that are newer than they are, and were not given themselves."""
    given = [Folder.of_file(source) for source in sources if isinstance(source, str | os.PathLike | Folder)]
    copies = {
        str(folder / other): folder / other
        for folder, name in given
        for other in folder.names()
        if _NUMBER.search(other)
        and _NUMBER.sub("", other) == _NUMBER.sub("", name)
        and folder.modified(other) >= folder.modified(name)
    }
    return [copies[path] for path in sorted(copies.keys() - {str(folder / name) for folder, name in given})]
