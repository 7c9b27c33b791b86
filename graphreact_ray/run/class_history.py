"""What a run stores about its classes besides names and descriptions: their examples, and what `reclass` did."""

from collections.abc import Mapping

from pydantic import BaseModel

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.storage import fingerprint
from graphreact_ray.tables.class_table import example_ids
from graphreact_ray.tables.rows import respelled


class Wording(BaseModel):
    """A name, a description and examples by which the zero-shot prior recognises a class. A class may have several."""

    name: str
    description: str = ""
    examples: list[str] = []  # These are node ids.
    written: list[str] = []  # All the examples, as the class table had them. Those that are nodes begin with their id.

    @property
    def texts(self) -> list[str]:
        """The examples that are no nodes."""
        return [example for example in self.written if not example_ids(example)]

    def as_compared(self) -> dict[str, object]:
        """Return what the prior depends on."""
        return self.model_dump(exclude={"written"}) | ({"texts": self.texts} if self.texts else {})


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
        senses = {name: [wording.as_compared() for wording in wordings] for name, wordings in self.senses.items()}
        wordings = [senses] if senses else []
        return fingerprint(descriptions, *wordings) if descriptions or wordings else None

    def examples_of(self, name: str) -> list[str]:
        """Return the examples of a class, as a class table would have them."""
        wordings = self.senses.get(name, [])
        return [example for each in wordings for example in each.written or [f"[{node}]" for node in each.examples]]

    def without_texts(self) -> "ClassHistory":
        """Return a copy without the examples that are no nodes."""
        senses = {name: [each.model_copy(update={"written": []}) for each in old] for name, old in self.senses.items()}
        kept = {name: wordings for name, wordings in senses.items() if wordings != [Wording(name=name)]}
        return self.model_copy(update={"senses": kept})

    def with_examples(self, examples: Mapping[str, list[str]]) -> "ClassHistory":
        """Return a copy in which these classes have these examples. A merged class's go to its first wording."""
        senses = dict(self.senses)
        for name, written in examples.items():
            if written and written != self.examples_of(name):
                first, *others = senses.get(name, [Wording(name=name)])
                ids = [node for example in written for node in example_ids(example)]
                senses[name] = [first.model_copy(update={"examples": ids, "written": written}), *others]
        return self.model_copy(update={"senses": senses})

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
