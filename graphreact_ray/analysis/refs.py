"""The column `ref`: why a row was written, and for which node, in a form that no spreadsheet changes."""

import zlib
from typing import NamedTuple
from urllib.parse import quote, unquote

from graphreact_ray.labels.annotations import AUDIT, REVIEW

EXPORT = "export"  # The label is the run's own, unless a person has changed it.


class Ref(NamedTuple):
    purpose: str | None = None
    id: str | None = None
    checksum: str | None = None  # of an exported label


def ref_of(purpose: str, node_id: object) -> str:
    return f"{purpose}:{quote(str(node_id), safe='')}"


def export_ref(node_id: object, label: str | None) -> str:
    return f"{ref_of(EXPORT, node_id)}:{checksum(label)}"


def checksum(label: str | None) -> str:
    return f"{zlib.crc32((label or '').encode()):08x}"


def parse_ref(text: str) -> Ref:
    purpose, *rest = text.split(":")[:3]
    return Ref(purpose, *(unquote(piece) or None for piece in rest)) if purpose in (REVIEW, AUDIT, EXPORT) else Ref()
