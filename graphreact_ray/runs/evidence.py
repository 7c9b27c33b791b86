"""What the user already knows: descriptions of the classes, a few nodes' labels, and a model's earlier answers."""

from dataclasses import dataclass, field

from graphreact_ray.runs.answers import Answers
from graphreact_ray.storage import Folder, fingerprint

EVIDENCE = "evidence.json"


@dataclass(frozen=True)
class Evidence:
    descriptions: dict[str, str] = field(default_factory=dict)  # by class name
    labels: dict[int, int] = field(default_factory=dict)  # a class number or `NO_CLASS`, by node number
    checked: list[int] = field(default_factory=list)  # those of the nodes that an earlier run had asked a person about
    answers: Answers | None = None
    warnings: list[str] = field(default_factory=list, compare=False)

    @classmethod
    def load(cls, run: Folder) -> "Evidence":
        stored = run.read_json(EVIDENCE)
        labels = {int(node): label for node, label in stored["labels"].items()}
        return cls(stored["descriptions"], labels, stored.get("checked", []))

    def save(self, run: Folder) -> None:
        """For `learn`, which may come after the user's files have gone. The answers are in the run already."""
        run.write_json(EVIDENCE, {"descriptions": self.descriptions, "labels": self.labels, "checked": self.checked})

    @property
    def digests(self) -> dict[str, str | None]:
        """For comparing with a run that is being resumed."""
        contents = {"evidence.descriptions": self.descriptions, "evidence.labels": self.labels}
        digests = {key: fingerprint(content) if content else None for key, content in contents.items()}
        return digests | {"evidence.answers": self.answers.digest if self.answers else None}
