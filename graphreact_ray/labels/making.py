"""Making the label space that a run's settings ask for."""

from collections.abc import Sequence

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.tag_space import TagSpace


def space_of(listed: Sequence[str], policy: PolicyConfig) -> LabelSpace:
    """Return a run's label space: the listed classes, followed by `policy.other` unless the list has it."""
    if policy.multi_label:
        return TagSpace.checked(list(listed), policy)
    other = policy.other
    classes = [*listed, other] if other and other not in listed else list(listed)
    if other and len(classes) < 3:
        raise ConfigError(f"policy.other needs two classes besides {other!r}. Leave it out, or list more.")
    for name in classes:
        if other and name != other and name.casefold() == other.casefold():
            raise ConfigError(f"policy.other={other} is nearly the class {name!r}. Spell it so, or use another.")
    space = LabelSpace(classes, classes.index(other) if other else None, policy.levels)
    if policy.levels and not space.parents:
        raise ConfigError(
            f"No class name holds policy.levels={policy.levels!r}. "
            "Give what separates the levels, such as > for `Media > Sound`."
        )
    return space


def stored_space(classes: list[str], policy: PolicyConfig, levels: str | None) -> LabelSpace:
    """Return the label space of a stored run. Nothing is checked, since `space_of` did that when the run began."""
    if policy.multi_label:
        return TagSpace(classes)
    return LabelSpace(classes, classes.index(policy.other) if policy.other else None, levels)
