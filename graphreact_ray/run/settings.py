"""A run keeps the settings that it was given, so a later command needs to give only what changes.

Defaults that were chosen automatically, such as the backend or the number of engines, are not kept. So they are chosen
again when the run resumes on another machine.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from graphreact_ray.config.keys import FIELDS, keys_with
from graphreact_ray.config.loading import Layer, given_settings, load_config, without_secrets
from graphreact_ray.config.roles import Trait
from graphreact_ray.config.schema import APPLY, Config, PolicyConfig
from graphreact_ray.errors import InputError, StorageError, logger
from graphreact_ray.models import model_identity
from graphreact_ray.reasoning.policies import POLICIES
from graphreact_ray.run.guide import GUIDE_TABLE, is_edited
from graphreact_ray.run.migrations import open_store, settings_from_config
from graphreact_ray.run.setting_tables import without_unread_columns
from graphreact_ray.run.store import MANIFEST, SETTINGS, Store
from graphreact_ray.runtime.connection import is_worth_joining
from graphreact_ray.storage import Folder

Values = dict[str, Any]  # The keys are dotted, as in `llm.model`.

_SHOWN_CHARS = 100


class StoredSettings(BaseModel):
    last: Values = {}
    model: str | None = None  # The model that was asked last.
    by_model: dict[str, Values] = {}  # For each model, the settings with which it was last asked.

    @classmethod
    def of(cls, store: Store) -> Self:
        if store.folder.exists(SETTINGS):
            return cls(**store.folder.read_json(SETTINGS))
        stored = cls(**settings_from_config(store))
        return stored.model_copy(update={"last": _with_whole_paths(stored.last)})

    def save(self, folder: Folder) -> None:
        folder.write_json(SETTINGS, self.model_dump())

    def reclassed(self, policy: PolicyConfig) -> Self:
        """Return the settings for the run that `reclass` makes.

        The user's tables are dropped, because they name the old classes and the new run already holds their content.
        """
        policy_values = {
            "policy.other": policy.other,
            "policy.name": policy.name if "policy.name" in self.last else None,
        }
        last = _without(self.last, (*keys_with(Trait.COPIED), *policy_values)) | {
            key: value for key, value in policy_values.items() if value
        }
        return self.model_copy(update={"last": last})

    def inherited(self, given: Values, has_paid: bool) -> Values:
        """Return the stored settings that still apply beside the `given` ones.

        A new teacher does not inherit the settings that were specific to the previous one.
        """
        last = self.last
        asks_llm = last.get("policy.teacher") in (None, *POLICIES)
        model = given.get("llm.model") and model_identity(str(given["llm.model"]))
        is_other_model = "llm.model" in given and not (model == self.model and asks_llm)
        if is_other_model and model in self.by_model:
            last = _only(last, keys_with(Trait.SHARED)) | self.by_model[model]
            is_other_model = False
        was_endpoint = last.get("llm.backend") == "openai"
        switches_endpoint_use = "llm.backend" in given and (given["llm.backend"] == "openai") != was_endpoint

        def changes(key: str) -> bool:
            return key in given and given[key] != last.get(key)

        dropped: list[str] = []
        if switches_endpoint_use:
            dropped += [key for key in last if key.startswith("llm.") and (was_endpoint or key != "llm.model")]
        if changes("llm.base_url"):  # One provider's API key must not be sent to another.
            dropped.append("llm.api_key_env")
        if is_other_model or switches_endpoint_use:
            dropped += [*keys_with(Trait.ONE_MODEL)] * has_paid + ["policy.teacher"] * (not asks_llm)
        if (is_other_model or switches_endpoint_use or changes("policy.teacher")) and last.get("policy.budget") == 0:
            dropped.append("policy.budget")
        return _without(last, tuple(dropped))


@dataclass(frozen=True)
class Settings:
    """The settings of one `run` command: those that it was given, and those that it inherits from the run."""

    stored: StoredSettings = field(default_factory=StoredSettings)
    given: Values = field(default_factory=dict)
    inherited: Values = field(default_factory=dict)
    gone: frozenset[str] = frozenset()  # The inherited settings whose files no longer exist.
    is_first: bool = True

    @classmethod
    def of(cls, folder: Folder | None, *layers: Layer) -> "Settings":
        given = given_settings(*layers)
        if not (folder and folder.exists(MANIFEST)):
            return cls(given=given)
        store = open_store(folder)
        if store.manifest.strategy == APPLY:
            raise InputError(f"{folder} was made by `predict`. Give --out a new folder, and evidence.answers={folder}.")
        if is_edited(folder):  # A guide that was edited where it lies has been given back.
            given = {"evidence.descriptions": (folder / GUIDE_TABLE).address} | given
        stored = StoredSettings.of(store)
        has_paid = stored.model is not None and store.holds_answers()
        inherited = {key: value for key, value in stored.inherited(given, has_paid).items() if key not in given}
        copied = keys_with(Trait.COPIED)
        gone = frozenset(key for key in copied if isinstance(inherited.get(key), str) and _is_gone(inherited[key]))
        for key in sorted(gone):
            logger.info("%s=%s is no longer there, so the run keeps what it has read from it", key, inherited[key])
        return cls(stored, given, inherited, gone, is_first=False)

    def config(self) -> Config:
        """Return the merged settings, without any inherited file or Ray cluster that is no longer there."""
        config = self._merged
        for key in self.gone | (self.inherited.keys() - _with_live_cluster(self.inherited).keys()):
            section, name = key.split(".")
            config = config.replace(**{section: getattr(config, section).replace(**{name: None})})
        return config

    @cached_property
    def _merged(self) -> Config:
        """The given settings over the inherited ones.

        It is cached, since checking an in-memory table reads every cell.
        """
        return load_config(self.inherited, self.given)

    def drops(self, key: str) -> bool:
        return key in self.given and self.given[key] is None

    def record(self, folder: Folder, model: str | None) -> None:
        """Store the settings, and log how they differ from the last command's.

        `model` is the LLM that is asked, if any.
        """
        before = self.stored
        values = _storable(self._merged)
        by_model = before.by_model | ({model: _without(values, keys_with(Trait.SHARED))} if model else {})
        StoredSettings(last=values, model=model or before.model, by_model=by_model).save(folder)
        if self.is_first:
            return
        changed = [key for key in before.last | values if before.last.get(key) != values.get(key)]
        if kept := [key for key in values if key in self.inherited and key not in changed]:
            logger.info("Kept from the run: %s", ", ".join(f"{key}={spell_setting(values[key])}" for key in kept))
        for key in changed:
            now, was = (spell_setting(each.get(key)) for each in (values, before.last))
            logger.info("Changed: %s=%s, which was %s", key, now, was)


def with_stored(store: Store, sections: tuple[str, ...], *layers: Layer) -> Config:
    """For a command that asks no LLM: return some sections of the run's settings, overridden by the command's."""
    given = given_settings(*layers)
    kept = _without(_only(StoredSettings.of(store).last, sections), tuple(given))
    return load_config(_with_live_cluster(kept), given)


def compute_settings(store: Store, *layers: Layer) -> Config:
    """Return the run's `run.*` and `ray.*` settings under the command's, so that later work uses the same machines."""
    return with_stored(store, ("run.", "ray."), *layers)


def _with_live_cluster(values: Values) -> Values:
    address = values.get("ray.address")
    return _without(values, ("ray.address",)) if address and not is_worth_joining(address) else values


def _storable(config: Config) -> Values:
    """Return the settings to store, without secrets or those that hold for one command only.

    A null is kept only inside a setting such as `llm.request_args`, where it removes a field.
    """
    values = given_settings(without_secrets(without_unread_columns(config).model_dump(exclude_unset=True)))
    values = {key: value for key, value in values.items() if value is not None or key not in FIELDS}
    return _with_whole_paths(_without(values, keys_with(Trait.ONE_COMMAND)))


def _with_whole_paths(values: Values) -> Values:
    """Make paths absolute, since the next command may be run from another folder."""
    texts = {key: value for key, value in values.items() if value and isinstance(value, str)}
    paths = {key: Folder(text).public_address for key, text in _only(texts, keys_with(Trait.PATH)).items()}
    return values | paths | {key: model_identity(text) for key, text in _only(texts, ("llm.model",)).items()}


def _is_gone(address: str) -> bool:
    try:
        return bool(address) and not Folder(address).exists()
    except StorageError:  # Its credentials were in the address, and were not stored.
        return True


def _only(values: Mapping[str, Any], starts: tuple[str, ...]) -> Values:
    return {key: value for key, value in values.items() if key.startswith(starts)}


def _without(values: Mapping[str, Any], starts: tuple[str, ...]) -> Values:
    return {key: value for key, value in values.items() if not key.startswith(starts)}


def spell_setting(value: Any) -> str:
    if isinstance(value, dict):
        return "(a table)"
    text = "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return text if len(text) <= _SHOWN_CHARS else f"...{text[-_SHOWN_CHARS:]}"
