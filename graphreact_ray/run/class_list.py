"""Reading `policy.classes`, the class list that a run uses in place of its graph's."""

from dataclasses import dataclass, field

from graphreact_ray.config.schema import Config
from graphreact_ray.run.class_history import ClassHistory
from graphreact_ray.tables.class_table import check_classes, read_class_rows
from graphreact_ray.tables.reader import Reader


@dataclass(frozen=True)
class ClassList:
    names: list[str]
    descriptions: dict[str, str] = field(default_factory=dict)
    history: ClassHistory = field(default_factory=ClassHistory)


def read_class_list(config: Config) -> ClassList:
    assert config.policy.classes is not None
    reader = Reader(config=config.source)
    table = check_classes(read_class_rows(config.policy.classes, "policy.classes", reader), reader.problems)
    return ClassList(table.names, table.descriptions, ClassHistory().with_examples(table.examples))
