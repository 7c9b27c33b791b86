"""What a run knows of its classes beyond their names and descriptions: their examples, and what `reclass` did."""

from collections.abc import Mapping

from pydantic import BaseModel

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.storage import fingerprint
from graphreact_ray.tables.rows import respelled


class Wording(BaseModel):
    """One of the wordings by which the prior knows a class."""

    name: str
    description: str = ""
    examples: list[str] = []  # ids of nodes


class LeftOpen(BaseModel):
    """The nodes on which the last change may bear, in random order."""

    annotated: list[int] = []
    others: list[int] = []
    classes: int = 0  # that it split off, added or dropped
    round: int = 0  # of the first questions after it

    @property
    def nodes(self) -> list[int]:
        return [*self.annotated, *self.others]


class ClassHistory(BaseModel):
    senses: dict[str, list[Wording]] = {}  # A renamed or merged class keeps the old ones, so the prior stays as it was.
    true_classes: dict[str, str | None] = {}  # what a class of the graph has become; None if it was split or dropped
    is_reclassed: bool = False
    meanings: int = 0  # how often a split, an addition or a drop has changed what labels mean
    first_review: int = 0  # the first round of review since then
    left_open: LeftOpen = LeftOpen()

    def digest(self, descriptions: Mapping[str, str]) -> str | None:
        """Of all that the prior is told besides the names."""
        senses = [self.model_dump()["senses"]] if self.senses else []
        return fingerprint(descriptions, *senses) if descriptions or senses else None

    def classes_now(self, graph_classes: list[str], space: LabelSpace) -> dict[str, str | None]:
        """For each class of the graph, the run's name for it. It has none if it was split or dropped."""
        spellings = zip(graph_classes, respelled(graph_classes, space.classes), strict=True)
        return {name: self.true_classes.get(name, spelling) for name, spelling in spellings}

    def wordings_of(self, space: LabelSpace, descriptions: Mapping[str, str]) -> list[list[Wording]]:
        """For each class. One that has a single sense goes by its present description."""
        found = [self.senses.get(name, [Wording(name=name)]) for name in space.classes]
        for at, (name, own) in enumerate(zip(space.classes, found, strict=True)):
            if len(own) == 1:
                found[at] = [own[0].model_copy(update={"description": descriptions.get(name, "")})]
        return [[] if at == space.other else own for at, own in enumerate(found)]
