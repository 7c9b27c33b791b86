"""What the user already knows: descriptions of the classes, a few nodes' labels, and a model's earlier answers."""

from dataclasses import dataclass, field

from graphreact_ray.runs.answers import Answers
from graphreact_ray.storage import fingerprint


@dataclass(frozen=True)
class Evidence:
    descriptions: dict[str, str] = field(default_factory=dict)  # by class name
    labels: dict[int, int] = field(default_factory=dict)  # a class number, by node number
    answers: Answers | None = None

    @property
    def digests(self) -> dict[str, str | None]:
        """For comparing with a run that is being resumed."""
        contents = {"evidence.descriptions": self.descriptions, "evidence.labels": self.labels}
        digests = {key: fingerprint(content) if content else None for key, content in contents.items()}
        return digests | {"evidence.answers": self.answers.digest if self.answers else None}
