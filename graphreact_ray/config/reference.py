"""The settings as users read about them, in `--help` and in the manual. Both are made from `schema.py`.

`python -m graphreact_ray.config.reference docs/settings.md` brings that page's tables up to date.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

from graphreact_ray.config import schema

# The settings that most users need, in the order in which they come to need them.
MAIN = (
    *("source.text", "source.memberships", "policy.classes", "evidence.descriptions", "policy.other", "domain.advice"),
    *("llm.backend", "llm.model", "llm.base_url", "llm.batch", "policy.name", "policy.budget", "policy.token_budget"),
    *("policy.max_cost", "price.prompt", "price.generated", "evidence.labels", "evidence.answers", "select.limit"),
    "run.retry_failed",
)
_FIRST_TABLE = "## The twenty that most users need"

Row = tuple[list[str], str]  # Some settings, each as `key` or `key=default`, and what they mean.


def rows() -> Iterator[Row]:
    classes = {node.name: node for node in ast.parse(inspect.getsource(schema)).body if isinstance(node, ast.ClassDef)}
    for section, defaults in schema.Config():
        settings = []
        for statement in classes[type(defaults).__name__].body:
            match statement:
                case ast.AnnAssign(target=ast.Name(name)):
                    settings.append(f"{section}.{name}{_default(getattr(defaults, name))}")
                case ast.Expr(ast.Constant(str(meaning))):
                    yield settings, " ".join(meaning.split())
                    settings = []


def _default(value: object) -> str:
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, list):
        return "=" + ",".join(map(str, value))
    return "=" + (str(value).lower() if isinstance(value, bool) else str(value))


def _main_rows() -> list[Row]:
    by_key = {settings[0].partition("=")[0]: (settings, meaning) for settings, meaning in rows()}
    return [by_key[key] for key in MAIN]


def main_settings() -> str:
    """Return a line of help for each of the main settings."""
    return "\n".join(f"  {settings[0]:<24}{meaning}" for settings, meaning in _main_rows())


def with_tables(page: str) -> str:
    """Return the manual's page of settings, with its tables written anew."""
    main = _main_rows()
    others = [row for row in rows() if row not in main]
    return f"{page.partition(_FIRST_TABLE)[0]}{_FIRST_TABLE}\n\n{_table(main)}\n## The others\n\n{_table(others)}"


def _table(shown: list[Row]) -> str:
    lines = (f"| {', '.join(f'`{setting}`' for setting in settings)} | {meaning} |\n" for settings, meaning in shown)
    return "| setting, with its default | meaning |\n|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
