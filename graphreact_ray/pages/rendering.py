"""Rendering a page as one HTML file. Its security policy lets it run only its own script, and load nothing."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from graphreact_ray.errors import counted, money

_SHARED = Path(__file__).parent / "templates"


def render(templates: Path, name: str, **values: Any) -> str:
    """Fill the template `name.html`, inlining `name.css` and the folder's scripts, in the order of their names."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([templates, _SHARED]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value: f"{value:,.0f}"
    environment.filters["percent"] = lambda value, digits=1: "" if value is None else f"{value:.{digits}%}"
    environment.filters |= {"counted": counted, "money": money, "duration": _duration, "with_code": _with_code}
    environment.filters["multiply"] = lambda value, factor: round(value * factor)
    script = "\n".join(path.read_text(encoding="utf-8") for path in sorted(templates.glob("*.js")))
    style = "".join(path.read_text(encoding="utf-8") for path in (_SHARED / "base.css", templates / f"{name}.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(f"{name}.html").render(script=script, style=style, digest=digest, **values)


def _with_code(message: str) -> Markup:
    """Show a message of the log, in which backticks enclose what is to be typed."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _duration(seconds: float) -> str:
    """Use the largest unit of which there are at least two."""
    for unit, size in (("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(seconds / size, unit)
    return counted(max(1, seconds), "second")
