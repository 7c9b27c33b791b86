"""What it means for a run when a setting changes. Each field of the schema says that for itself, with these marks."""

from enum import Enum, auto
from typing import Any


class Role(Enum):
    """What a later command on the same run may do with a setting. A field with no mark has its section's `role`."""

    RUN = auto()  # It identifies the run, so it is fixed once the run holds answers.
    TEACHER = auto()  # It identifies a teacher. That teacher must keep it, but a cascade's next teacher may differ.
    SERVER = auto()  # It identifies a teacher too, but `run.allow_change` lets the user mix the answers.
    MANNER = auto()  # It must be free to change, since that may mend a failure. The run then warns of the change.
    REFIT = auto()  # A cascade may change it, and fits its student again. Any other policy must keep it.
    RELABEL = auto()  # It may change. The answers are kept, more may be asked for, and the labels are decided again.
    FREE = auto()  # It may change, and the run does not compare it. A file that it names counts by its content.


class Trait(Enum):
    """How a run keeps a setting for its next command. A field also has the `traits` of its section."""

    SHARED = auto()  # It holds for all of a run's teachers. Each model remembers its own value of any other setting.
    ONE_MODEL = auto()  # It is true of one model only, so the next model does not inherit it.
    ONE_COMMAND = auto()  # It is not kept.
    PATH = auto()  # It may name a file. The whole path is kept, since the next command may run in another folder.
    COPIED = auto()  # The run keeps a copy of what the file held, and goes on with that if the file disappears.


def marks_of(section: Any, name: str) -> list[object]:
    """The marks of one field of a section's class, followed by those that the section gives to all its fields."""
    return [*section.model_fields[name].metadata, section.role, *section.traits]


def role_of(section: Any, name: str) -> Role:
    return next(mark for mark in marks_of(section, name) if isinstance(mark, Role))
