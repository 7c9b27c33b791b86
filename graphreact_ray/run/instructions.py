"""The instructions under which each teacher answered. The descriptions and the advice may change during a run."""

from pydantic import BaseModel

from graphreact_ray.config.schema import Config
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.store import Store

_FILE = "instructions.json"
_BYTES_A_TOKEN = 3  # Class names take more tokens than prose does.
_LIST_SHARE = 0.6  # The class list may fill this share of a model's context. The rest is for the nodes and the reply.


class Instructions(BaseModel):
    """What one teacher's prompts said, from `round` until its next instructions."""

    by: str
    round: int
    advice: str
    descriptions: dict[str, str]
    drafted: list[str] = []  # The classes whose description is a teacher's first draft.

    def changed_since(self, earlier: "Instructions", classes: list[str]) -> list[str]:
        """Return the classes whose meaning may have changed. New advice may change any.

        A first draft changes none, since it only puts into words what a teacher took the name to mean.
        """
        if self.advice.split() != earlier.advice.split():
            return classes
        drafts = set(self.drafted) - earlier.descriptions.keys()
        return [n for n in classes if n not in drafts and self.descriptions.get(n) != earlier.descriptions.get(n)]


def classes_that_fit(classes: list[str], descriptions: dict[str, str], context: int) -> int:
    """Return how many of the classes, with their descriptions, a prompt has room to list. It may be more than all."""
    listed = sum(len(f"- {name}: {descriptions.get(name, '')}".encode()) for name in classes)
    return int(len(classes) * _LIST_SHARE * context * _BYTES_A_TOKEN / listed)


def descriptions_for_prompts(guide: Guide, config: Config) -> dict[str, str]:
    """Return the descriptions that prompts show. First drafts are left out if they would crowd out any class."""
    descriptions, drafted = guide.descriptions, set(guide.drafted)
    if classes_that_fit(guide.classes, descriptions, config.llm.context) >= len(guide.classes):
        return descriptions
    return {name: text for name, text in descriptions.items() if name not in drafted}


def instructions_of(store: Store, by: str) -> list[Instructions]:
    """Return the teacher's instructions, the oldest first."""
    return [each for each in _all(store) if each.by == by]


def instructions_in(store: Store, by: str, round_number: int) -> Instructions | None:
    """Return the instructions under which the teacher answered in a round, if the run has a record of them."""
    return next((each for each in reversed(instructions_of(store, by)) if each.round <= round_number), None)


def record_instructions(store: Store, by: str, config: Config) -> None:
    """Record the run's present guide and the advice in `config` as the teacher's instructions from now on."""
    guide, earlier = Guide.of(store), instructions_of(store, by)
    descriptions, advice = descriptions_for_prompts(guide, config), config.domain.advice
    if earlier and (earlier[-1].descriptions, earlier[-1].advice) == (descriptions, advice):
        return
    first_round = store.parts().next_round() if earlier else 0
    now = Instructions(by=by, round=first_round, advice=advice, descriptions=descriptions, drafted=guide.drafted)
    store.folder.write_json(_FILE, [each.model_dump() for each in [*_all(store), now]])


def _all(store: Store) -> list[Instructions]:
    return [Instructions(**each) for each in store.folder.read_json(_FILE)] if store.folder.exists(_FILE) else []
