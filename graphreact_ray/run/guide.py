"""A run's guide, which says what each class means. It is the user's words, completed and revised by teachers.

The two are stored apart, so that a teacher can never replace what the user wrote. `guide.csv` shows them together.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from graphreact_ray.errors import logger
from graphreact_ray.run.class_history import ClassHistory, Wording
from graphreact_ray.run.store import Store
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_table import EXAMPLE_SEPARATOR
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

GUIDE_TABLE = "guide.csv"
_EDITED_TABLE = "guide-edited.csv"
_WRITTEN = "guide.json"


class Draft(BaseModel):
    """What a teacher first wrote about a class. Each part is used only where the user has given none."""

    description: str = ""
    examples: list[str] = []


class Revision(BaseModel):
    """A teacher's change of one description, after people's corrections."""

    by: str
    label: str
    before: str
    after: str
    given: str = ""  # The user's description, with which `after` begins. The revision lapses if the user changes it.


class Written(BaseModel):
    """The content of `guide.json`: all that teachers have written, and what they have been shown."""

    drafts: dict[str, Draft] = {}
    revisions: list[Revision] = []
    asked: dict[str, list[str]] = {}  # For each model, the classes that it was asked to describe.
    considered: list[str] = []  # A digest of each of people's labels and notes that a revision has taken into account.
    table_digest: str | None = None  # The digest of `guide.csv` as the run wrote it, which reveals a person's edits.

    @classmethod
    def read(cls, run: Folder) -> "Written":
        return cls(**run.read_json(_WRITTEN)) if run.exists(_WRITTEN) else cls()

    def save(self, run: Folder) -> None:
        run.write_json(_WRITTEN, self.model_dump())


@dataclass(frozen=True)
class Guide:
    classes: list[str]
    given: Mapping[str, str]  # The user's descriptions.
    given_history: ClassHistory  # It holds the user's examples.
    written: Written

    @classmethod
    def of(cls, store: Store) -> "Guide":
        return cls(store.manifest.classes, store.descriptions(), store.class_history(), Written.read(store.folder))

    @property
    def descriptions(self) -> dict[str, str]:
        """The description of each class that has one."""
        drafted = {name: draft.description for name, draft in self.written.drafts.items()}
        revised = {each.label: each.after for each in self.revisions}
        found = drafted | dict(self.given) | revised
        return {name: found[name] for name in self.classes if found.get(name)}

    @property
    def revisions(self) -> list[Revision]:
        """The revisions that have not lapsed, the oldest first."""
        return [each for each in self.written.revisions if each.given == self.given.get(each.label, "")]

    @property
    def drafted(self) -> list[str]:
        """The classes whose description is still a teacher's first draft."""
        drafts = self.written.drafts
        return [name for name, text in self.descriptions.items() if name in drafts and drafts[name].description == text]

    @property
    def history(self) -> ClassHistory:
        """The class history, with the teacher's examples for the classes that have none of the user's."""
        given = self.given_history
        drafts = {name: draft.examples for name, draft in self.written.drafts.items() if name in self.classes}
        return given.with_examples({name: texts for name, texts in drafts.items() if not given.examples_of(name)})

    def lacking(self, other: str | None) -> list[str]:
        """Return the classes that have no description or no examples. `other` is the class that needs neither."""
        described, history = self.descriptions, self.history
        return [
            name for name in self.classes if name != other and not (name in described and history.examples_of(name))
        ]

    def table(self) -> str:
        described, history = self.descriptions, self.history
        rows = [
            (name, described.get(name, ""), EXAMPLE_SEPARATOR.join(history.examples_of(name))) for name in self.classes
        ]
        return as_csv([("label", "description", "examples"), *rows])


def wordings_of(store: Store) -> list[list[Wording]]:
    """Return the wordings by which the prior recognises each of the run's classes."""
    guide = Guide.of(store)
    return guide.history.wordings_of(store.manifest.space, guide.descriptions)


def is_edited(run: Folder) -> bool:
    """Whether a person has changed `guide.csv` since the run wrote it."""
    return run.exists(GUIDE_TABLE) and run.digest(GUIDE_TABLE) != Written.read(run).table_digest


def write_table(store: Store, given_file: object = None) -> None:
    """Bring `guide.csv` up to date. A copy is kept of a person's edits. `given_file` is `evidence.descriptions`."""
    guide, run = Guide.of(store), store.folder
    content = guide.table().encode(CSV_ENCODING)
    if not (run.exists(GUIDE_TABLE) and run.read_bytes(GUIDE_TABLE) == content):
        if is_edited(run):
            run.write_bytes(_EDITED_TABLE, run.read_bytes(GUIDE_TABLE))
            if not (isinstance(given_file, str) and Folder(given_file).address == (run / GUIDE_TABLE).address):
                logger.warning(
                    f"{run / GUIDE_TABLE} was edited, but evidence.descriptions names another table, which is used. "
                    f"To use the edits, give evidence.descriptions={run / _EDITED_TABLE}."
                )
        run.write_bytes(GUIDE_TABLE, content)
    if is_edited(run):
        guide.written.model_copy(update={"table_digest": run.digest(GUIDE_TABLE)}).save(run)
