"""Keeping credentials out of what is stored."""

import os
import re
from typing import Any

import yaml

from graphreact_ray.config.schema import Config, Section
from graphreact_ray.errors import ConfigError
from graphreact_ray.storage import without_credentials

_SECRET_NAME = re.compile(r"(^|[-_])(api[-_]?key|token|secret|password|authorization)$", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,16})*|[a-z]{1,16}(_[a-z]{1,16})*")


def check_key_variable(config: Config) -> None:
    """The message must not repeat the value."""
    name = config.llm.api_key_env
    if name not in os.environ and not _VARIABLE.fullmatch(name):
        raise ConfigError(
            "llm.api_key_env names no environment variable, and may be the key itself. "
            "Put the key in a variable, and give that variable's name, such as OPENAI_API_KEY."
        )


def dump_config(config: Section) -> str:
    return yaml.safe_dump(without_secrets(config.model_dump()), sort_keys=False, allow_unicode=True)


def without_secrets(value: Any) -> Any:
    """Settings less the credentials in their addresses, and less fields such as `llm.engine_args.hf_token`."""
    if isinstance(value, dict):
        return {name: without_secrets(item) for name, item in value.items() if not _SECRET_NAME.search(str(name))}
    return without_credentials(value) if isinstance(value, str) and re.match(r"\w+://", value) else value
