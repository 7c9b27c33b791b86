"""What a run stores about its classes besides names and descriptions: their examples, and what `reclass` did."""

from collections.abc import Mapping

from pydantic import BaseModel

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.storage import fingerprint
from graphreact_ray.tables.rows import respelled


class Wording(BaseModel):
    """A name, a description and examples by which the zero-shot prior recognises a class. A class may have several."""

    name: str
    description: str = ""
    examples: list[str] = []  # These are node ids.


class LeftOpen(BaseModel):
    """The nodes whose labels the last change of the classes may have made wrong, in random order."""

    annotated: list[int] = []
    others: list[int] = []
    classes: int = 0  # The number of classes that the change split off, added or dropped.
    round: int = 0  # The first round of questions after the change.

    @property
    def nodes(self) -> list[int]:
        return [*self.annotated, *self.others]


class ClassHistory(BaseModel):
    # Each class's wordings. A renamed or merged class keeps its old ones, so that the prior does not change.
    senses: dict[str, list[Wording]] = {}
    # The run's present name for each class of the graph, or None if that class was split or dropped.
    true_classes: dict[str, str | None] = {}
    is_reclassed: bool = False
    meanings: int = 0  # How many times a split, an addition or a drop has changed what the labels mean.
    first_review: int = 0  # The first round of review after the last such change.
    left_open: LeftOpen = LeftOpen()

    def digest(self, descriptions: Mapping[str, str]) -> str | None:
        """Return a digest of the descriptions and wordings that the prior is given, or None if there are none."""
        wordings = [self.model_dump()["senses"]] if self.senses else []
        return fingerprint(descriptions, *wordings) if descriptions or wordings else None

    def classes_now(self, graph_classes: list[str], space: LabelSpace) -> dict[str, str | None]:
        """Return the run's name for each class of the graph, or None for a class that was split or dropped."""
        spellings = zip(graph_classes, respelled(graph_classes, space.classes), strict=True)
        return {name: self.true_classes.get(name, spelling) for name, spelling in spellings}

    def wordings_of(self, space: LabelSpace, descriptions: Mapping[str, str]) -> list[list[Wording]]:
        """Return each class's wordings.

        A class with only one gets its present description, and `policy.other` has none.
        """
        found = [self.senses.get(name, [Wording(name=name)]) for name in space.classes]
        for at, (name, wordings) in enumerate(zip(space.classes, found, strict=True)):
            if len(wordings) == 1:
                found[at] = [wordings[0].model_copy(update={"description": descriptions.get(name, "")})]
        return [[] if at == space.other else wordings for at, wordings in enumerate(found)]
