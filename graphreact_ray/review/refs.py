"""The column `ref`, which records whether the run wrote a row for a review, an audit or an export."""

import zlib
from typing import NamedTuple
from urllib.parse import quote, unquote

from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.labels.annotations import AUDIT, REVIEW

EXPORT = "export"  # An exported row holds the run's prediction, unless a person has changed it.


class Ref(NamedTuple):
    purpose: str | None = None
    id: str | None = None
    detail: str | None = None  # The number of a review's round, or the checksum of an exported label.


def ref_of(purpose: str, node_id: object, detail: object = None) -> str:
    return f"{purpose}:{quote(str(node_id), safe='')}" + ("" if detail is None else f":{detail}")


def export_ref(node_id: object, label: str | list[str] | None) -> str:
    return ref_of(EXPORT, node_id, checksum(TAG_SEPARATOR.join(sorted(label)) if isinstance(label, list) else label))


def checksum(label: str | None) -> str:
    return f"{zlib.crc32((label or '').encode()):08x}"


def parse_ref(text: str) -> Ref:
    purpose, *rest = text.split(":")[:3]
    return Ref(purpose, *(unquote(piece) or None for piece in rest)) if purpose in (REVIEW, AUDIT, EXPORT) else Ref()
