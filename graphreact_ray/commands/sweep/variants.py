"""Which runs a sweep is made of."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from graphreact_ray.config.loading import load_config
from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.errors import ConfigError, logger, nearest
from graphreact_ray.storage import fingerprint

_SEARCH = "Search instead"
_TOKENS = "LLM with graph tokens"


@dataclass(frozen=True)
class Variant:
    experiment: str
    name: str
    config: Config
    runs: dict[str, int]  # the seed of each, by folder name; variants with equal settings share their runs


def variants_of(config: Config) -> list[Variant]:
    known: dict[str, Any] = yaml.safe_load((Path(__file__).parent / "experiments.yaml").read_text())
    experiments = {}
    for name in config.sweep.experiments if config.sweep.experiments is not None else _default(config):
        if name not in known:
            raise ConfigError(
                f"Unknown experiment {name}. Did you mean {nearest(name, known)}? Choose from: {', '.join(known)}."
            )
        experiments[name] = known[name]
    if config.sweep.variants:
        experiments["variants"] = config.sweep.variants
    if not experiments:
        raise ConfigError("There is nothing to sweep. Set sweep.experiments or sweep.variants.")
    base = load_config(config, {"policy.name": "paper", "policy.corpus": None})
    variants = []
    for experiment, rows in experiments.items():
        for name, changes in rows.items():
            if name == _SEARCH and not config.policy.corpus:
                logger.warning("The Search row is left out. It needs policy.corpus.")
            elif name != _TOKENS or config.llm.checkpoint:
                corpus = {"policy.corpus": config.policy.corpus} if name == _SEARCH else {}
                changed = load_config(base, corpus, changes)
                variants.append(Variant(experiment, name, changed, _runs(base, changed)))
    return variants


def _default(config: Config) -> list[str]:
    return [] if config.sweep.variants else ["main", "ablation"]


def _runs(base: Config, config: Config) -> dict[str, int]:
    """A seed picks the sample, and a cascade's nodes. Where it can change nothing, one run is enough."""
    if config.llm != base.llm:
        raise ConfigError("A variant cannot change llm settings, since a sweep shares its engines. Run two sweeps.")
    seed_matters = config.select.limit or (config.policy.name == CASCADE and config.policy.asks)
    seeds = config.sweep.seeds if seed_matters else config.sweep.seeds[:1]
    before = base.model_dump()
    after = config.model_dump()
    changed = {
        key: value for section in after for key, value in after[section].items() if before[section][key] != value
    }
    words = [config.policy.name, *(f"{key}_{value}" for key, value in changed.items() if key != "name")]
    name = re.sub(r"[^\w-]+", "_", "-".join(words)).lower()[:60]
    return {f"{name}-{fingerprint(changed)[:6]}-seed{seed}": seed for seed in seeds}
