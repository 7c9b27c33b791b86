"""`RunSpec`: all that a run does, with every default decided. `pipeline/planning.py` makes one for each command."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from graphreact_ray.config.loading import without_secrets
from graphreact_ray.config.roles import Role, role_of
from graphreact_ray.config.schema import Config, Section
from graphreact_ray.errors import InputError
from graphreact_ray.run.placement import Placement
from graphreact_ray.storage import Folder


class Digests(Section):
    """Digests of a run's inputs. A file is compared by its content and not by its path, so it may be moved.

    Each field's alias is the setting that names the input. The run stores the digest, and messages show it, under that
    key.
    """

    model_config = Section.model_config | {"populate_by_name": True}

    graph: Annotated[str, Role.RUN]
    embedder: Annotated[str | None, Role.RUN, Field(alias="embedding.revision")] = None
    ids: Annotated[str | None, Role.RUN, Field(alias="select.ids")] = None
    classes: Annotated[str | None, Role.RUN, Field(alias="policy.classes")] = None  # None for the graph's own list.
    code: Annotated[str | None, Role.SERVER, Field(alias="policy.code")] = None  # None for a built-in policy.
    checkpoint: Annotated[str | None, Role.TEACHER, Field(alias="llm.checkpoint")] = None
    corpus: Annotated[str | None, Role.TEACHER, Field(alias="policy.corpus")] = None
    templates: Annotated[dict[str, str], Role.TEACHER] = {}  # The digest of each of the user's templates, by name.
    descriptions: Annotated[str | None, Role.RELABEL, Field(alias="evidence.descriptions")] = None
    labels: Annotated[str | None, Role.REFIT, Field(alias="evidence.labels")] = None
    answers: Annotated[str | None, Role.REFIT, Field(alias="evidence.answers")] = None


class _Place(NamedTuple):
    """Where a spec holds one of the values that a run compares."""

    section: str | None  # None stands for the digests.
    name: str
    role: Role


def _compared_places() -> dict[str, _Place]:
    settings = {
        f"{section}.{name}": _Place(section, name, role_of(type(defaults), name))
        for section, defaults in Config()
        for name, _ in defaults
    }
    digests = {
        each.alias or name: _Place(None, name, role_of(Digests, name)) for name, each in Digests.model_fields.items()
    }
    return {key: place for key, place in settings.items() if place.role is not Role.FREE} | digests


_PLACES = _compared_places()
ROLES = {key: place.role for key, place in _PLACES.items()}  # It has every key that a run stores and compares.


class Difference(NamedTuple):
    key: str
    before: Any
    now: Any

    @property
    def role(self) -> Role:
        return ROLES[self.key]


@dataclass(frozen=True)
class RunSpec:
    """A run's settings with every default decided, and the digests of its inputs.

    A spec that was read from `run.json` has only the values in `ROLES`. Its other settings are at their defaults.
    """

    config: Config
    digests: Digests
    placement: Placement = field(default_factory=Placement)
    chats: bool = True  # False for an encoder-decoder model, which reads little, caches nothing and writes poorly.
    lists_nodes: bool = False  # Whether one request can ask about a list of nodes, as at an endpoint.
    # Whether `policy.group` was left at its default, so that groups are given up if they mislead the model.
    checks_groups: bool = False
    drafts_guide: bool = False  # With `policy.guide`: whether the teacher also writes what is lacking, or only revises.
    unknown: frozenset[str] = frozenset()  # Keys that the release which stored the spec did not have.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "RunSpec":
        sections = _by_section({key: record[key] for key in ROLES if key in record})
        digests = Digests.model_validate(sections.pop(None, {}))
        return cls(Config.model_validate(sections), digests, unknown=frozenset(ROLES.keys() - record.keys()))

    def record(self) -> dict[str, Any]:
        """Return the values that `run.json` stores, by dotted key. They hold no credentials."""
        return {
            key: without_secrets(getattr(getattr(self.config, section) if section else self.digests, name))
            for key, (section, name, _) in _PLACES.items()
            if key not in self.unknown
        }

    def as_stored(self) -> "RunSpec":
        """Return the spec as a later command will read it. That is small, and holds no tables or credentials."""
        return RunSpec.from_record(self.record())

    def differences_from(self, earlier: "RunSpec") -> list[Difference]:
        """Return the values that differ from the earlier spec's.

        A setting that did not exist when the earlier spec was stored is left out, so that an upgrade does not block a
        resume.
        """
        before = earlier.record()
        return [Difference(key, before[key], now) for key, now in self.record().items() if before.get(key, now) != now]

    def with_values_of(self, other: "RunSpec", keys: Collection[str]) -> "RunSpec":
        """Return a copy with the other spec's values for these keys, where it has them."""
        values = {key: value for key, value in other.record().items() if key in keys}
        sections = _by_section(values)
        digests = self.digests.replace(**sections.pop(None, {}))
        changed = {str(name): getattr(self.config, str(name)).replace(**updates) for name, updates in sections.items()}
        return replace(self, config=self.config.replace(**changed), digests=digests, unknown=self.unknown - {*values})


def _by_section(values: Mapping[str, Any]) -> dict[str | None, dict[str, Any]]:
    sections: dict[str | None, dict[str, Any]] = {}
    for key, value in values.items():
        sections.setdefault(_PLACES[key].section, {})[_PLACES[key].name] = value
    return sections


def refuse_to_resume(folder: Folder, differences: Iterable[Difference], other_remedy: str = "") -> None:
    """Raise an error if there are any differences."""
    if listed := "; ".join(f"{each.key} was {each.before!r} and is {each.now!r}" for each in differences):
        raise InputError(f"Cannot resume {folder}: {listed}. Restore that, or give --out a new folder.{other_remedy}")
