"""What earlier releases stored about people's labels and a run's engines, converted as it is read."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import Config
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import class_numbers
from graphreact_ray.runs.resume import identity_of
from graphreact_ray.runs.stored_run import CONFIG, Run

_DRAWN = "reviews/drawn.npy"
_STREAM = 2


def log(run: Run, stored: pa.Table) -> pa.Table:
    """Release cfef17e noted neither which labels `review` had asked for, nor which audits the run had drawn.

    So a label that taught counts as given, and only the answers for drawn nodes make an audit.
    """
    if "audit" in stored.column_names:
        return stored
    as_given = pc.replace_substring_regex(stored["ref"], "^review:", "given:")
    refs = pc.if_else(stored["label"].is_valid(), as_given, stored["ref"])
    is_drawn = np.asarray(pc.starts_with(refs, "audit:")) & np.isin(stored["node_index"], _drawn(run))
    seeds = pa.array(np.full(len(stored), run.manifest.identity["select.seed"]), mask=~is_drawn)
    stored = stored.set_column(stored.schema.names.index("ref"), "ref", refs)
    return stored.append_column("audit", seeds).append_column("digest", pa.nulls(len(stored), pa.string()))


def draws(run: Run, log: pa.Table, known: Collection[int]) -> list[dict[str, Any]]:
    """Release cfef17e kept the drawn nodes as one set, and drew none that had a label.

    They are put in the order of the default seed. For nodes that another seed drew, it is as fair as any. That order
    takes the predictions, so a command that will replace them must `settle_draws` first.
    """
    drawn = _drawn(run)
    if not len(drawn):
        return []
    seed = run.manifest.identity["select.seed"]
    selected = np.union1d(run.predictions(["node_index"])["node_index"], drawn)
    order = np.random.default_rng([seed, _STREAM]).permutation(selected)
    earlier = log.filter(pc.field("digest").is_null() & pc.field("label").is_valid() & pc.field("audit").is_null())
    outside = sorted({*earlier["node_index"].to_pylist(), *known})
    nodes = order[np.isin(order, np.setdiff1d(drawn, outside))].tolist()
    return [{"seed": seed, "planned": len(drawn), "outside": outside, "given": {}, "nodes": nodes}]


def known_labels(run: Run, log: pa.Table) -> dict[int, int]:
    """Release 0328a70 kept `evidence.labels` only in the predictions."""
    is_known = (pc.field("stop_reason") == KNOWN) & ~pc.field("node_index").isin(log["node_index"].unique())
    rows = run.predictions(["node_index", "label", "stop_reason"]).filter(is_known)
    numbers = class_numbers(rows["label"], run.manifest.classes)
    return dict(zip(rows["node_index"].to_pylist(), numbers.tolist(), strict=True))


def identity(run: Run, now: dict[str, Any]) -> dict[str, Any]:
    """Releases up to cfef17e kept the engines' settings only in `config.yaml`, and noted no revision and no code.

    What they did not note is taken to be as it is `now`. A setting that they lacked had its default.
    """
    config = run.config() if run.folder.exists(CONFIG) else Config()
    unknown = {key: now.get(key) for key in ("llm.revision", "embedding.revision", "policy.code")}
    return identity_of(Config(llm=config.llm), tuple(now), {}) | unknown | run.manifest.identity


def _drawn(run: Run) -> np.ndarray:
    return run.folder.load_array(_DRAWN) if run.folder.exists(_DRAWN) else np.zeros(0, np.int64)
