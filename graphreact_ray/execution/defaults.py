"""How a model is asked, where the settings do not say. That follows the backend."""

from dataclasses import replace

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.reasoning.policies import POLICIES, direct, graphreact
from graphreact_ray.run.plan import Plan

_GROUP = 32
_CONTEXT_A_MEMBER = 512  # tokens, so that a group is never cut to fit


def with_defaults(plan: Plan, has_custom_engine: bool, began_with: Config | None) -> Plan:
    """The plan, whose engine is known, with its teacher and `policy.group`. A resumed teacher keeps its own."""
    policy = plan.config.policy
    group = policy.group or (began_with and began_with.policy.group) or _default_group(plan, has_custom_engine)
    if policy.multi_label or policy.samples > 1:
        group = 1
    if policy.name == CASCADE and not policy.teacher:
        name = began_with.policy.followed if began_with else _default_teacher(plan, has_custom_engine, group)
        policy = policy.replace(teacher=name)
    followed = POLICIES.find(policy.followed, "policy.teacher")
    config = plan.config.replace(policy=policy.replace(group=group if followed in (direct, graphreact) else 1))
    return replace(plan, policy=followed, config=config, checks_groups=policy.group is None)


def _default_group(plan: Plan, has_custom_engine: bool) -> int:
    """A checkpoint, and a user's own templates or engine, were made for questions about one node.

    The default models of transformers are too small to write a summary.
    """
    llm = plan.config.llm
    if has_custom_engine or plan.user_templates or plan.checkpoint or llm.backend == "transformers":
        return 1
    return max(1, min(_GROUP, llm.context // _CONTEXT_A_MEMBER))


def _default_teacher(plan: Plan, has_custom_engine: bool, group: int) -> str:
    llm = plan.config.llm
    if plan.checkpoint or (llm.backend == "transformers" and not (has_custom_engine and plan.chats)):
        return "direct"
    # A batch may take a day, so there the evidence comes with the first question.
    return "glimpse" if llm.batch and group == 1 else "graphreact"
