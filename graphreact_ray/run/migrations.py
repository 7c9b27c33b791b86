"""The one place that knows what earlier releases stored.

A run of format 1 (releases 0328a70 and cfef17e) is read through `Format1`, which converts what is asked for and does
not change the run. `migrate` copies that view into files of the current format, then changes `run.json`, and only then
deletes the old files.
"""

import fnmatch
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from graphreact_ray.config.loading import given_settings
from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.config.schema import APPLY, CASCADE, EVERY_NODE, RECORDED, Config, PolicyConfig, PriceConfig
from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.keys import DIGEST
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.versions import VERSION, versions_in
from graphreact_ray.labels import annotations
from graphreact_ray.labels.annotations import aligned, among, annotation_schema, classes_json, tabulate, teacher_name
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.run import store as today
from graphreact_ray.run.setting_tables import digest_of_labels, read_descriptions, read_known
from graphreact_ray.run.spec import RunSpec
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, TRACES, Entry, Members, Parts, RunManifest, Store
from graphreact_ray.storage import Folder, cache_folder, fingerprint

_CASCADE = "cascade"
_ANSWERS = "answers"
_EVIDENCE = "evidence.json"
_TEXTS = "answered_texts.parquet"
_LOG = f"{today.REVIEWS}/labels.parquet"
_DRAWN = f"{today.REVIEWS}/drawn.npy"
_UNTRACKED = "untracked.txt"
# In `config.yaml` these may be defaults chosen for one machine, so they are not taken as given by the user.
_NOT_GIVEN = ["llm.gpus", "llm.cpus", "llm.max_replicas", "llm.concurrency", "llm.revision", "policy.multi_label"]
_NOT_GIVEN += ["prompts.member_chars", "policy.group"]
# Format 1 did not store these, and they may have had any value, so no default is assumed for them.
_NEVER_ASSUMED = {"llm.revision", "embedding.revision", "policy.code", "prompts.member_chars"}


class _AnyRelease(RunManifest):
    @model_validator(mode="before")
    @classmethod
    def _in_current_terms(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Fill in what an older `run.json` lacks.

        Up to release e419051, each node was asked about alone, and a run's origin was stored among its settings.
        """
        spec = stored["identity"] = dict(stored["identity"])
        for record in (spec, *dict(stored.get("teachers", {})).values()):
            record.setdefault("policy.group", 1)
            record["policy.multi_label"] = bool(record.get("policy.multi_label"))
        if "predicted_from" in spec:
            stored["strategy"] = APPLY
        return {"origin": spec.get("predicted_from") or spec.get("reclassed_from")} | stored


def open_store(folder: Folder) -> Store:
    manifest: RunManifest = folder.read_manifest(today.MANIFEST, _AnyRelease, "run")
    if manifest.format == today.FORMAT:
        return Store(folder, manifest)
    # Format 1 kept the engines' settings only in `config.yaml`. A setting that did not exist yet gets its default.
    config = Store(folder, manifest).config() if folder.exists(today.CONFIG) else Config()
    assumed = RunSpec(Config(llm=config.llm, policy=PolicyConfig(teacher="direct")), manifest.spec.digests)
    manifest.spec = manifest.spec.with_values_of(assumed, manifest.spec.unknown - _NEVER_ASSUMED)
    manifest.levels = config.policy.levels
    policy, model = manifest.spec.config.policy, manifest.spec.config.llm.model
    if manifest.strategy != APPLY:
        manifest.strategy = CASCADE if policy.name == CASCADE else EVERY_NODE
        if model and policy.followed != RECORDED:
            manifest.teachers = {teacher_name(model, policy.followed): manifest.spec}
    return Format1(folder, manifest)


def stored_in(folder: Folder | None) -> Store | None:
    """Return the run in a folder, or None if no run has begun there."""
    return open_store(folder) if folder and folder.exists(today.MANIFEST) else None


def migrate(store: Store, graph: Graph, selected: np.ndarray) -> Store:
    """Settle any draft that `learn` left, and return the run in the current format. The caller must hold the lease."""
    store.settle_draft()
    if not isinstance(store, Format1):
        return store
    old = replace(store, graph=graph, nodes=selected)
    folder = old.folder
    new = Store(folder, old.manifest.model_copy(update={"format": today.FORMAT}))
    folder.write_json(today.DESCRIPTIONS, old.descriptions())
    for parts, target in ((old.parts(below), new.parts(below)) for below in (None, today.CALIBRATION)):
        for kind in (TRACES, ANNOTATIONS):
            for number in {*parts.numbers(kind), *target.numbers(kind)}:
                target.write(kind, number, parts.table(kind, number))
    for number, rows in old.parts().each(PREDICTIONS):
        new.parts().write(PREDICTIONS, number, rows)
    people = old.people()
    new.write_people(people)
    new.write_ledger(old.ledger())
    for draw in people.draws.values():
        new.write_draw(draw)
    if people.audit and (audited := old.audited(people.audit)):
        new.write_audited(audited)
    if str(old.student()) != str(new.student()):
        folder.copy_folder(today.STUDENT, old.student())
    if folder.exists(today.METRICS) and folder.exists(f"{_CASCADE}/summary.json") and new.manifest.strategy == CASCADE:
        metrics = folder.read_json(today.METRICS)
        metrics["cascade"]["warnings"] = folder.read_json(f"{_CASCADE}/summary.json").get("warnings", [])
        folder.write_json(today.METRICS, metrics)
    new.save()
    for name in (_CASCADE, _ANSWERS, _EVIDENCE, _TEXTS, _LOG, _DRAWN, f"{today.CALIBRATION}/{PREDICTIONS}"):
        folder.delete(name)
    return new


def settings_from_config(store: Store) -> dict[str, Any]:
    """Reconstruct `settings.json` for a run that has only `config.yaml`.

    `config.yaml` does not say which settings the user gave, so those that may have been chosen automatically are left
    out.
    """
    if not store.folder.exists(today.CONFIG):
        return {}
    prices = {entry.by: {"price": entry.price.model_dump(exclude_defaults=True)} for entry in store.ledger()}
    by_model = {}
    for by, teacher in store.manifest.teachers.items():
        llm = teacher.config.llm
        endpoint = {"llm.backend": llm.backend, "llm.base_url": llm.base_url} if llm.backend == "openai" else {}
        by_model[llm.model] = given_settings(prices.get(by, {}), endpoint)
    config = store.config()
    values = given_settings(by_model.get(config.llm.model, {}), config.model_dump(exclude_defaults=True))
    decided = [*_NOT_GIVEN, "run.retry_failed", "run.allow_change"]
    # These need not be kept, since a resumed teacher gets its backend and its policy from `run.json`.
    decided += ["llm.backend"] * (config.llm.backend != "openai")
    decided += ["policy.teacher"] * (config.policy.teacher in ("direct", "graphreact"))
    decided += ["policy.classes"] * store.class_history().is_reclassed
    last = {key: value for key, value in values.items() if key not in decided}
    return {"last": last, "model": config.llm.model, "by_model": by_model}


@dataclass
class Format1(Store):
    graph: Graph | None = None  # The graph is used to compute the text digests that format 1 did not store.
    nodes: np.ndarray | None = None  # The selected nodes. An unfinished run's predictions do not show them all.

    drafted = (_LOG, today.AUDITED, f"{_CASCADE}/summary.json", today.METRICS)

    def parts(self, below: str | None = None) -> Parts:
        return _Format1Parts(**vars(super().parts(below)), store=self, below=below)

    def selected(self) -> np.ndarray:
        return super().selected() if self.nodes is None else self.nodes

    def student(self) -> Folder:
        """Return the folder of the run's student.

        Release 0328a70 stored only the prior, which is used to explain labels. For such a run, a student with nothing
        but that prior is written to the cache folder.
        """
        old = self.folder / _CASCADE
        if super().student().exists("student.json") or not old.exists("summary.json"):
            return super().student()
        prior = {f"prior.{name}": array for name, array in old.read_tensors("prior.safetensors").items()}
        smoothing = old.read_json("summary.json")["smoothing"]
        manifest: dict[str, Any] = {"format": 1, "student": None, "smoothing": smoothing}
        manifest |= {"classes": self.manifest.classes, "width": len(prior["prior.centre"])}
        manifest |= {"embedding": dict.fromkeys(("model", "max_tokens", "prefix")), "uses_own_answers": False}
        folder = Folder(cache_folder()) / f"student-{fingerprint(str(old), old.digest('prior.safetensors'))}"
        folder.write_tensors("student.safetensors", prior)
        folder.write_json("student.json", manifest)
        return folder

    def descriptions(self) -> dict[str, str]:
        """Return the class descriptions. Release 0328a70 stored only their file's name, so that file is read again."""
        if self.folder.exists(today.DESCRIPTIONS):
            return super().descriptions()
        if self.folder.exists(_EVIDENCE):
            return dict(self.folder.read_json(_EVIDENCE)["descriptions"])
        found = read_descriptions(self.config(), self.manifest.space).descriptions
        if (fingerprint(found) if found else None) != self.spec.digests.descriptions:
            raise InputError(f"evidence.descriptions has changed since {self.folder} was made. Give `run` again first.")
        return found

    def ledger(self) -> list[Entry]:
        price = self.config().price if self.folder.exists(today.CONFIG) else PriceConfig()
        return [Entry(by=by, round=1, price=price) for by in self.manifest.teachers]

    def people(self) -> People:
        """Return people's annotations, with the old audit converted to a `Draw`.

        Format 1 stored an audit as an unordered set of nodes that no person had labelled. A draw needs an order, and
        the one from the default seed is as fair as any.
        """
        seed = self.spec.config.select.seed
        drawn = self.folder.load_array(_DRAWN) if self.folder.exists(_DRAWN) else np.zeros(0, np.int64)
        log = self._log(drawn, seed)
        rows = pa.concat_tables([self._known(log), log])
        draws = {}
        if len(drawn):
            outside = np.unique(rows.filter(annotations.HAS_LABEL & pc.field("audit").is_null())["node_index"]).tolist()
            order = np.random.default_rng([seed, 2]).permutation(np.union1d(self.selected(), drawn))
            nodes = order[np.isin(order, np.setdiff1d(drawn, outside))].tolist()
            draws[seed] = Draw(seed=seed, planned=len(drawn), outside=outside, given={}, nodes=nodes)
        return People(self.manifest.space, rows, draws | super().people().draws)

    def audited(self, draw: Draw) -> pa.Table:
        """Format 1 left out the audited nodes that nobody had answered.

        Their predictions hold the run's probabilities.
        """
        if not (stored := super().audited(draw)):
            return stored
        missing = np.setdiff1d(draw.nodes, stored["node_index"])
        rows = self.parts().all_of(PREDICTIONS, missing, self.selected()).select(["node_index", "probabilities"])
        return pa.concat_tables([stored, rows.replace_schema_metadata()], promote_options="permissive")

    def annotations(self, rows: pa.Table, **columns: Any) -> pa.Table:
        """Make annotations from rows with `node_id` and `node_index`. A text digest that cannot be found stays null."""
        digests = aligned(self._digests, rows["node_index"])["digest"]
        if self.graph:
            digests = GraphReader(self.graph).digests(rows["node_index"])
        schema = annotation_schema(pa.type_for_alias(self.manifest.id_type))
        return tabulate(schema, rows, **({"digest": digests, "classes": classes_json(self.manifest.classes)} | columns))

    @cached_property
    def _digests(self) -> pa.Table:
        """The text digests that format 1 stored.

        Those of answers had a separate file, and those of people's labels were in the student's training set.
        """
        tables = [pa.schema({"node_index": pa.int64(), "digest": DIGEST}).empty_table()]
        if self.folder.exists(_TEXTS):
            tables.append(self.folder.read_table(_TEXTS))
        if self.current.exists(f"{today.STUDENT}/lessons.parquet"):
            seen = self.current.read_table(f"{today.STUDENT}/lessons.parquet", ["id", "digest"])[::-1]
            rows = self._by_person()
            found = seen["digest"].take(pc.index_in(rows["node_id"].cast(pa.string()), seen["id"]))
            tables.append(pa.table({"node_index": rows["node_index"], "digest": found}))
        return pa.concat_tables(tables)

    def _by_person(self) -> pa.Table:
        rows = self.parts().whole(PREDICTIONS, ["node_id", "node_index", "label", "stop_reason"])
        return rows.filter(pc.field("stop_reason") == BY_PERSON).drop_columns("stop_reason")

    def _log(self, drawn: np.ndarray, seed: int) -> pa.Table:
        """Return the labels that were given to `learn`, as annotations.

        Format 1 did not record which labels `review` had asked for, so all but an audit's get the purpose `GIVEN`.
        """
        if not self.current.exists(_LOG):
            return super().people().rows[:0]
        log = self.current.read_table(_LOG, ["id", "label", "ref", "file", "time", "node_index"])
        is_audit = np.asarray(pc.starts_with(log["ref"], "audit:"))
        return self.annotations(
            log,
            node_id=log["id"].cast(self.manifest.id_type),
            confidence=pc.if_else(log["label"].is_valid(), 1.0, None),
            by=[Path(file).name for file in log["file"].to_pylist()],
            kind=np.where(is_audit, annotations.AUDIT, annotations.PERSON),
            purpose=np.where(is_audit, annotations.AUDIT, annotations.GIVEN),
            audit=pa.array(np.full(len(log), seed), mask=~(is_audit & np.isin(log["node_index"], drawn))),
        )

    def _known(self, log: pa.Table) -> pa.Table:
        """Return `evidence.labels`, as annotations.

        Release 0328a70 kept these labels only in the predictions. Both releases of format 1 kept their node ids only
        there.
        """
        rows = self._by_person().filter(~among(log["node_index"].to_pylist()))
        if self.folder.exists(_EVIDENCE):
            labels = self.folder.read_json(_EVIDENCE)["labels"]
            nodes = np.array(list(map(int, labels)), np.int64)
            ids = GraphReader(self.graph).ids(nodes) if self.graph else aligned(self._by_person(), nodes)["node_id"]
            names = self.manifest.space.names(np.array(list(labels.values()), int))
            rows = pa.table({"node_id": ids, "node_index": nodes, "label": names.fill_null(NO_CLASS_NAME)})
        elif self.graph and self.folder.exists(today.CONFIG):
            # The user's file is preferred, since it also has the nodes that were not selected.
            with suppress(GraphReActError):
                listed = read_known(self.config(), self.graph, self.manifest.space)
                if digest_of_labels(listed, self.manifest.space) == self.spec.digests.labels:
                    rows = listed.select(rows.column_names)
        return self.annotations(
            rows, confidence=1.0, by="evidence.labels", kind=annotations.PERSON, purpose=annotations.KNOWN
        )


@dataclass(frozen=True, kw_only=True)
class _Format1Parts(Parts):
    """The parts of a format 1 run, converted as they are read.

    Format 1 stored answers as rows of predictions. A cascade had a folder of them for each round, and any other policy
    kept them in the run's main parts.
    """

    store: Format1
    below: str | None

    def numbers(self, kind: str) -> list[int]:
        if kind == PREDICTIONS:
            return super().numbers(kind)
        return list(self._members) if self._has_rounds else self._answer_parts.numbers(PREDICTIONS)

    def table(self, kind: str, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        if kind == PREDICTIONS and columns and "answer" not in columns:
            return super().table(kind, number, columns)
        if kind == PREDICTIONS:
            rows = super().table(kind, number)
            answers = aligned(self.table(ANNOTATIONS, number, ["node_index", "label"]), rows["node_index"])
            return tabulate(self.schema(kind), rows, answer=answers["label"]).select(columns or self.schema(kind).names)
        if self._has_rounds:
            rows, steps = (table.filter(among(self._members.get(number, []))) for table in self._rounds)
        else:
            rows, steps = self._read(self._answer_parts, number, 1)
        table = steps if kind == TRACES else self._as_annotations(rows, steps)
        return table.select(columns or table.column_names).replace_schema_metadata(self.schema(kind).metadata)

    @property
    def _has_rounds(self) -> bool:
        return not self.below and self.store.manifest.strategy != EVERY_NODE

    @cached_property
    def _answer_parts(self) -> Parts:
        """The parts that hold the answers. From the first `learn` on, answers were kept apart from the predictions."""
        is_apart = not self.below and self.store.current.exists(_LOG)
        return Parts(self.folder, self.stamp, self.size, self.id_type, self.folder / _ANSWERS if is_apart else None)

    @cached_property
    def _rounds(self) -> list[pa.Table]:
        names = fnmatch.filter((self.folder / _CASCADE).names(), "round-*[0-9]")
        found = [self._read(self._answer_parts, -1, 0)]
        for round_number in sorted(int(name.removeprefix("round-")) for name in names):
            parts = Parts(self.folder / _CASCADE / f"round-{round_number}", self.stamp, today.SIDE_PART, self.id_type)
            found += [self._read(parts, number, round_number) for number in parts.numbers(PREDICTIONS)]
        return [pa.concat_tables(tables).sort_by("node_index") for tables in zip(*found, strict=True)]

    @cached_property
    def _members(self) -> Members:
        return self.split(np.unique(self._rounds[0]["node_index"]), self.store.selected())

    def _read(self, parts: Parts, number: int, round_number: int) -> tuple[pa.Table, pa.Table]:
        rows = tabulate(self.schema(PREDICTIONS), parts.table(PREDICTIONS, number)).filter(
            pc.field("stop_reason") != BY_PERSON
        )
        steps = tabulate(self.schema(TRACES), parts.table(TRACES, number), round=round_number)
        rows = rows.append_column("round", pa.array(np.full(len(rows), round_number, np.int32)))
        return rows, steps.filter(among(rows["node_index"].to_pylist()))

    def _as_annotations(self, rows: pa.Table, steps: pa.Table) -> pa.Table:
        """Convert old answers to annotations.

        A cascade's teacher was offered the classes with a probability above 0.
        """
        config, space = self.store.spec.config, self.store.manifest.space
        recorded = np.isin(rows["node_index"], steps.filter(pc.field("action") == RECORDED)["node_index"])
        policy = str(config.policy.teacher) if self._has_rounds else config.policy.name
        by = np.where(recorded, "evidence.answers", teacher_name(config.llm.model, policy))
        columns = {"by": by, "kind": annotations.MODEL, "purpose": np.where(recorded, RECORDED, annotations.ASKED)}
        if self._has_rounds:
            offers = (space.matrix(rows) > 0) | (recorded | np.asarray(rows["label"].is_null(), bool))[:, None]
            columns["classes"] = [classes_json(itertools.compress(space.classes, row)) for row in offers]
        return self.store.annotations(rows, **columns)


def is_untracked(graph: Graph) -> bool:
    """Whether release 0328a70 made this version of the graph. It wrote no `version.json`, and recorded no runs."""
    return graph.data.exists(_UNTRACKED) or not graph.data.exists(VERSION)


def migrate_graph(folder: Folder) -> None:
    """Give an old graph's current version a `version.json`, so that it survives when `graph.json` is replaced."""
    current = next(versions_in(folder), None)
    if current and is_untracked(current):
        current.data.write_text(_UNTRACKED, "An earlier release made this version, and did not note its runs.\n")
        current.data.write_json(VERSION, current.manifest.model_dump())
