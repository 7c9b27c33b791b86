"""Making sure that the work in a folder is the work being resumed."""

from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from graphreact_ray.config.loading import without_secrets
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError
from graphreact_ray.runtime.lease import LEASE
from graphreact_ray.storage import Folder, fingerprint

# Who answers. A resume with another is refused, unless `run.allow_change` names it.
TEACHER = ("llm.base_url", "llm.backend", "llm.revision", "policy.code")
# How it is asked. These must be free to mend a failure, so a change is allowed, and the run tells of it.
MANNER = ("llm.dtype", "llm.request_args", "llm.engine_args", "llm.top_logprobs", "policy.group")
# The settings that can change a prediction. All others may differ when a run resumes.
DECISIVE = (
    *("llm.model", "llm.context", "llm.chat_template", "prompts.node_chars", "prompts.retrieved_chars"),
    "prompts.member_chars",
    *("policy.", "domain.", "calibration.", "select.", "index.probes", "index.space", *TEACHER, *MANNER),
)


def identity_of(config: Config, decisive: tuple[str, ...], user_templates: Mapping[str, str]) -> dict[str, Any]:
    """The settings whose keys start with one of `decisive`, and a digest of each of the user's templates."""
    settings = without_secrets(config.model_dump())
    flat = {f"{section}.{name}": value for section, values in settings.items() for name, value in values.items()}
    templates = {name: fingerprint(text) for name, text in user_templates.items()}
    return {key: value for key, value in flat.items() if key.startswith(decisive)} | {"templates": templates}


def check_same(folder: Folder, before: dict[str, Any], now: dict[str, Any], other_remedy: str = "") -> None:
    """Only stored keys are compared, so a setting from a later release does not block a resume."""
    changes = [f"{key} was {was!r} and is {now.get(key)!r}" for key, was in before.items() if now.get(key) != was]
    if changes:
        remedy = f"Restore that, or give --out a new folder.{other_remedy}"
        raise InputError(f"Cannot resume {folder}: {'; '.join(changes)}. {remedy}")


def code_digest(policy: Callable[..., Any]) -> str | None:
    """Of a user's policy, with what it uses of its module's functions and constants, but not their layout."""
    module = policy.__module__
    seen = set()

    def parts(value: Any) -> Any:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, list(map(parts, value.co_consts))]
        if isinstance(value, FunctionType) and value.__module__ == module and value not in seen:
            seen.add(value)
            used = [value.__globals__.get(name) for name in _names_in(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return list(map(parts, [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *enclosed]))
        if isinstance(value, tuple | list | dict):
            return list(map(parts, value.items() if isinstance(value, dict) else value))
        if isinstance(value, frozenset | set):
            return sorted(repr(parts(item)) for item in value)
        return repr(value) if isinstance(value, str | bytes | int | float) else None

    return None if module.startswith("graphreact_ray.") else fingerprint(parts(policy))


def _names_in(code: CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, CodeType) for name in _names_in(const))
    return [*code.co_names, *inner]


def check_is_own_or_empty(folder: Folder, marker: str, kind: str) -> None:
    if folder.exists(marker):
        return
    others = [name for name in folder.names() if name != LEASE]
    if others:
        raise InputError(f"{folder} holds {others[0]} and is not a {kind}. Give --out a new or empty folder.")
