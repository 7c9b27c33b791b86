"""A PyG `Data`, in memory or in a `.pt` file."""

import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.datasets.source import Source
from graphreact_ray.errors import InputError
from graphreact_ray.tables.class_table import class_rows
from graphreact_ray.tables.records import column_of, in_batches
from graphreact_ray.tables.rows import Rows

_TEXTS = ("raw_texts", "raw_text", "texts", "text")
_CLASS_NAMES = ("label_name", "label_names", "label_texts")
_SPLITS = ("train", "val", "test")


def read_data(fields: Mapping[str, Any], name: str, classes: Rows | None) -> Source:
    """`classes`, if given, names the values of `y` in place of the names in the data."""
    texts = _first(fields, _TEXTS)
    if not isinstance(texts, list):
        raise InputError(f"{name} has no text. Add a list with each node's text as `raw_texts`.")
    count = len(texts)
    columns: dict[str, object] = {"id": np.arange(count), "text": column_of(texts)}
    names = classes.table["label"].to_pylist() if classes else _first(fields, _CLASS_NAMES)
    if not isinstance(names, list | tuple):
        raise InputError(f"{name} has no class names. Add them as `label_names`, or set source.classes=FILE.")
    if fields.get("y") is not None:
        labels = _one_each(fields["y"], count, "y", name).tolist()
        # A number with no name stays a number, and is reported with its row.
        columns["label"] = column_of([None if not y >= 0 else names[int(y)] if y < len(names) else y for y in labels])
    split = np.full(count, "", dtype=object)
    for part in _SPLITS:
        if fields.get(f"{part}_mask") is not None:
            mask = _one_each(fields[f"{part}_mask"], count, f"{part}_mask", name, first_of_many=True)
            split[mask.astype(bool)] = part
    columns["split"] = pa.array(split, pa.string())
    edge_index = fields.get("edge_index")
    ends = np.empty((2, 0), np.int64) if edge_index is None else _numbers(edge_index, "edge_index", name)
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(f"{name}: edge_index has shape {ends.shape}. Give it two rows, and a column for each edge.")
    links: dict[str, object] = {"src": ends[0].astype(np.int64), "dst": ends[1].astype(np.int64)}
    for column in ("weight", "type"):
        if (values := fields.get(f"edge_{column}")) is not None:
            links[column] = _one_each(values, ends.shape[1], f"edge_{column}", name, of="edge")
    edges = in_batches(links, f"{name} (edge_index)")
    return Source([in_batches(columns, name)], lambda _: [edges], classes or class_rows(names, f"{name} (class names)"))


def load_fields(path: Path, name: str) -> Mapping[str, Any]:
    """Read a `.pt` file with torch's restricted loader. Inert stand-ins take the place of PyG's and NumPy's classes."""
    import torch

    allowed: list[Any] = [(_Record, f"torch_geometric.data.{kind}") for kind in _PYG_CLASSES]
    allowed += [(_Array, "numpy.ndarray"), (_Dtype, "numpy.dtype")]
    for core in ("numpy.core", "numpy._core"):
        allowed.append((lambda *_: _Array(), f"{core}.multiarray._reconstruct"))
        allowed.append((lambda dtype, data: np.frombuffer(data, dtype.spelling)[0].item(), f"{core}.multiarray.scalar"))
    try:
        with _allowing_only(allowed):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
        loaded = loaded[0] if isinstance(loaded, list | tuple) else loaded  # A dataset saves (data, slices).
        while isinstance(loaded, _Record):
            loaded = loaded.state.get("_store", loaded.state.get("_mapping", loaded.state))
        return {key: value.values() if isinstance(value, _Array) else value for key, value in loaded.items()}
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise InputError(
            f"{name} holds {found[1] if found else 'something'} that cannot be loaded without running code. "
            "Save a Data that has only tensors, lists and text, or pass the Data itself to `prepare` in Python."
        ) from None
    except Exception as error:
        raise InputError(f"{name} is not a whole PyG Data file ({str(error)[:120]}). Get it again.") from error


@contextmanager
def _allowing_only(allowed: list[Any]) -> Iterator[None]:
    """Importing PyG allows its real classes for the whole process, and torch picks either of two with one name."""
    from torch import serialization

    others = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        with serialization.safe_globals(allowed):
            yield
    finally:
        serialization.add_safe_globals(others)


_PYG_CLASSES = ("data.Data", "data.DataEdgeAttr", "data.DataTensorAttr", "storage.GlobalStorage")


class _Record:
    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(_Record):
    def __init__(self, code: str, *_: object) -> None:
        self.spelling = code


class _Array(_Record):
    def values(self) -> np.ndarray:
        _, shape, dtype, fortran, data = self.state
        flat = np.array(data, dtype=object) if isinstance(data, list) else np.frombuffer(data, dtype.spelling)
        return flat.reshape(shape, order="F" if fortran else "C")


def _first(fields: Mapping[str, Any], keys: Sequence[str]) -> Any:
    value = next((fields[key] for key in keys if fields.get(key) is not None), None)
    return value.tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value


def _numbers(value: Any, key: str, name: str) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if array.dtype.kind not in "fiub":
            raise TypeError(f"it holds {array.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {key} is not a dense array of numbers ({error}). Save it as one.") from error
    return array


def _one_each(value: Any, count: int, key: str, name: str, first_of_many: bool = False, of: str = "text") -> np.ndarray:
    """Some graphs come with several splits, as the columns of a mask or as a list of masks."""
    array = _numbers(value, key, name)
    if array.ndim == 2 and (first_of_many or array.shape[1] == 1):
        array = array[:, 0] if len(array) == count else array[0]
    if array.shape != (count,):
        raise InputError(f"{name}: {key} has shape {array.shape}, for {count:,} {of}s. Give one value for each.")
    return array
