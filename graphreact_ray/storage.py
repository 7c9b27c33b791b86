"""Folders on a disk or in an object store, with writes that either happen whole or raise."""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import safetensors.numpy
from numpy.typing import DTypeLike
from pydantic import BaseModel, ValidationError

from graphreact_ray.errors import InputError, StorageError

Item = TypeVar("Item")
Value = TypeVar("Value")
Parsed = TypeVar("Parsed", bound=BaseModel)
_REQUEST_BYTES = 64 * 2**20  # An object store is read with one request for each chunk.
_HEADER_BYTES = 4096
_READ_AHEAD = 64
_PLACE_OPTIONS = ("endpoint_override", "scheme", "region", "api-version")
# What each kind of store is opened with, unless its address says otherwise.
_DEFAULT_OPTIONS = {
    "s3": {"allow_delayed_open": "true"},  # A small file is then written with one request, not three.
    "gs": {"retry_limit_seconds": "15"},  # With no credentials, Arrow would try for 15 minutes (apache/arrow#43497).
}
# NumPy reads a header with `ast`, which fails now and then when threads use it at once (python/cpython#106905).
_PARSING = threading.Lock()


def fingerprint(*values: Any) -> str:
    """A short, stable digest of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def without_credentials(address: str) -> str:
    """A URI with no user or password, and only those options that say where the server is."""
    base, _, options = re.sub(r"://([^/:@]*:[^@?]*|[^/?]*)@", "://", address, count=1).partition("?")
    kept = "&".join(option for option in options.split("&") if option.split("=")[0] in _PLACE_OPTIONS)
    return f"{base}?{kept}" if kept else base


def cache_folder() -> Path:
    """Where this machine keeps copies of remote files."""
    return Path(os.environ.get("GRAPHREACT_CACHE") or Path.home() / ".cache" / "graphreact")


@lru_cache(maxsize=64)
def _connect(uri: str) -> tuple[pafs.FileSystem, str]:
    if "://" not in uri:
        return pafs.LocalFileSystem(), uri
    for name, value in _DEFAULT_OPTIONS.get(uri.partition("://")[0], {}).items():
        if f"{name}=" not in uri:
            uri += f"{'&' if '?' in uri else '?'}{name}={value}"
    filesystem, path = pafs.FileSystem.from_uri(uri)
    return filesystem, path.rstrip("/")


def _publish(draft: Path, target: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)


def _upload(file: Path, filesystem: pafs.FileSystem, path: str) -> None:
    """A store reports a refusal when the stream is closed, and `pyarrow.fs.copy_files` would drop that error.

    A thread does the work, since Ctrl-C on the main one would close the stream early and publish a short file.
    """

    def send() -> None:
        with pa.memory_map(str(file)) as source, filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(source.read_buffer())

    with ThreadPoolExecutor(1) as thread:
        thread.submit(send).result()


class Folder:
    """A path or URI. It pickles as its address, so each actor opens its own connection."""

    def __init__(self, location: "Location", below: str = "") -> None:
        if not isinstance(location, Folder | str) and isinstance(location, Stored):  # Checking a protocol is slow.
            location = location.folder
        if isinstance(location, Folder):
            below = location._below + below
            location = location._root
        address = os.fspath(location)
        self._root: str = address if "://" in address else os.path.abspath(os.path.expanduser(address))
        self._below: str = below

    @classmethod
    def of_file(cls, location: "Location") -> tuple["Folder", str]:
        """The folder that holds a file, and the file's name."""
        place = cls(location)
        address, mark, options = place._root.partition("?") if "://" in place._root else (place._root, "", "")
        parent, _, name = (address + place._below).replace(os.sep, "/").rpartition("/")
        return cls((parent or "/") + mark + options), name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self, f"/{name}")

    def __str__(self) -> str:
        """The address without credentials or options, fit for messages."""
        return self.public_address.split("?")[0] if "://" in self._root else self.address

    @property
    def address(self) -> str:
        """What opens this folder again: unlike `str`, it keeps a URI's options."""
        if "://" not in self._root:
            return self._root + self._below
        base, mark, options = self._root.partition("?")
        return base.rstrip("/") + self._below + mark + options

    @property
    def public_address(self) -> str:
        """The address in a form that can be stored."""
        return without_credentials(self.address) if "://" in self._root else self.address

    @property
    def filesystem(self) -> pafs.FileSystem:
        with self._explained("open", ""):
            return _connect(self._root)[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    def path(self, name: str = "") -> str:
        """The path of a file here, as `filesystem` spells it."""
        return _connect(self._root)[1] + self._below + (f"/{name}" if name else "")

    def exists(self, name: str = "") -> bool:
        return bool(self._info(name).type != pafs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info("").type == pafs.FileType.Directory)

    def names(self) -> list[str]:
        """The entries of the folder in order, without hidden ones.

        On GCS, Arrow lists a subfolder that is only a prefix of names by its files alone (apache/arrow#35993).
        """
        with self._explained("list", ""):
            selector = pafs.FileSelector(self.path(), True, recursive=self.filesystem.type_name == "gcs")
            entries = self.filesystem.get_file_info(selector)
        names = {entry.path.removeprefix(self.path()).lstrip("/").partition("/")[0] for entry in entries}
        return sorted(name for name in names if name and not name.startswith("."))

    def size(self, name: str) -> int:
        return int(self._info(name, must_be_file=True).size)

    def modified(self, name: str) -> int:
        """In milliseconds since 1970."""
        return int(self._info(name, must_be_file=True).mtime_ns // 10**6)

    def stamp(self, name: str) -> str:
        """It changes when the file does."""
        info = self._info(name, must_be_file=True)
        return fingerprint(str(self), name, info.size, info.mtime_ns)

    def files(self) -> dict[str, int]:
        """The size of each file in the folder and below it, by its path from here."""
        with self._explained("list", ""):
            entries = self.filesystem.get_file_info(pafs.FileSelector(self.path(), True, recursive=True))
        return {entry.path.removeprefix(f"{self.path()}/"): entry.size for entry in entries if entry.is_file}

    def total_size(self) -> int:
        return sum(self.files().values())

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """Call a function that uses this folder on each item, in order. A few run at once, to hide a store's delay."""
        with ThreadPoolExecutor(2 if self.is_local else 16) as threads:
            for start in range(0, len(items), _READ_AHEAD):
                yield from threads.map(function, items[start : start + _READ_AHEAD])

    @contextmanager
    def reading(self, name: str) -> Iterator[pa.NativeFile]:
        """A file that can be read in parts, with no copy on this machine."""
        with self._explained("read", name), self.filesystem.open_input_file(self.path(name)) as file:
            yield file

    def read_bytes(self, name: str) -> bytes:
        with self.reading(name) as file:
            return bytes(file.read())

    def digest(self, name: str) -> str:
        with self.reading(name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read_json(self, name: str) -> Any:
        with self._explained("read", name):
            return json.loads(self.read_bytes(name))

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        with self.reading(name) as file:
            source = file if self.is_local else pa.BufferReader(file.read_buffer())
            return pq.ParquetFile(source).read(columns, use_threads=False)

    def read_arrow(self, name: str) -> pa.Table:
        with self.reading(name) as file:
            return pa.ipc.open_file(file.read_buffer()).read_all()

    def read_manifest(self, name: str, fields: type[Parsed], made_by: str) -> Parsed:
        """The JSON file that makes this folder a graph, a run, a student or a checkpoint, and is named for it."""
        kind = name.removesuffix(".json")
        if not self.exists(name):
            raise InputError(f"{self} is not a {kind}: it has no {name}. Make one with `graphreact {made_by}`.")
        stored = self.read_json(name)
        newest = fields.model_fields["format"].default
        with suppress(LookupError, TypeError, ValidationError):
            if stored["format"] > newest:
                raise InputError(
                    f"{self} is a {kind} in format {stored['format']}, and this release reads up to format {newest}. "
                    "Upgrade graphreact-ray."
                )
            return fields(**stored)
        raise InputError(f"{self}/{name} is damaged. Restore it, or make the {kind} again with `graphreact {made_by}`.")

    def read_tensors(self, name: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self.read_bytes(name))
        except safetensors.SafetensorError as error:
            raise InputError(f"{self}/{name} is damaged ({error}). Restore it, or make it again.") from None

    def map_array(self, name: str) -> np.ndarray:
        path = self.fetch(name)
        with self._explained("read", name), _PARSING:
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))

    def array_layout(self, name: str) -> tuple[tuple[int, ...], np.dtype, int | None]:
        """Its shape and type, and where its first row starts, if it is stored by rows."""
        with self.reading(name) as file:
            header = io.BytesIO(file.read(_HEADER_BYTES))
            is_first_version = np.lib.format.read_magic(header) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            with _PARSING:
                shape, is_by_column, dtype = read(header)
            return shape, dtype, None if is_by_column else header.tell()

    def read_rows(self, name: str, start: int, end: int) -> np.ndarray:
        """Of a matrix. They are mapped if this machine has the file, and otherwise only they are fetched."""
        if self.is_near(name) or (layout := self.array_layout(name))[2] is None:
            return self.map_array(name)[start:end]
        shape, dtype, offset = layout
        size = shape[1] * dtype.itemsize
        count = min(end, shape[0]) - start
        with self.reading(name) as file:
            return np.frombuffer(file.read_at(count * size, (offset or 0) + start * size), dtype).reshape(
                count, shape[1]
            )

    def is_near(self, name: str) -> bool:
        """Whether this machine has the file, or a copy."""
        return self.is_local or self._cache_for(name).exists(name)

    def load_array(self, name: str) -> np.ndarray:
        """Read an array into memory, leaving no cached copy."""
        content = io.BytesIO(self.read_bytes(name))
        with self._explained("read", name), _PARSING:
            return np.lib.format.read_array(content, allow_pickle=False)

    def map_table(self, name: str) -> pa.Table:
        with self._explained("read", name):
            return pa.ipc.open_file(pa.memory_map(str(self.fetch(name)))).read_all()

    def fetch(self, name: str) -> Path:
        """A local path for a file: the file itself, or this machine's cached copy of it."""
        return Path(self.fetched(name).path(name))

    def fetched(self, name: str) -> "Folder":
        """A local folder that holds the file."""
        with self._explained("read", name):
            if self.is_local:
                self._info(name, must_be_file=True)
                return self
            cache = self._cache_for(name)
            if not cache.exists(name):
                with cache._drafting(name) as draft:
                    pafs.copy_files(self.path(name), str(draft), self.filesystem, chunk_size=_REQUEST_BYTES)
                    _publish(draft, Path(cache.path(name)))
            return cache

    @contextmanager
    def writing(self, name: str, cached: bool = False) -> Iterator[Path]:
        """Yield a local path to fill. The file appears under `name` only if the block succeeds.

        With `cached`, a `fetch` on this machine will not have to download it.
        """
        scratch = self if self.is_local else Folder(cache_folder() if cached else tempfile.gettempdir())
        with self._explained("write", name), scratch._drafting(name if self.is_local else Path(name).name) as draft:
            yield draft
            if self.is_local:
                return _publish(draft, Path(self.path(name)))
            _upload(draft, self.filesystem, self.path(name))
            if cached:
                _publish(draft, Path(self._cache_for(name).path(name)))

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.writing(name) as path:
            path.write_bytes(content)

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode())

    def write_tensors(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.write_bytes(name, safetensors.numpy.save({key: np.ascontiguousarray(arrays[key]) for key in arrays}))

    def write_json(self, name: str, value: Any) -> None:
        self.write_text(name, json.dumps(value, indent=2) + "\n")

    def write_table(self, name: str, table: pa.Table) -> None:
        """Only text is dictionary-encoded. For numbers that takes twice as long, and makes the file larger."""
        texts = [
            field.name for field in table.schema if field.type == pa.string() or pa.types.is_dictionary(field.type)
        ]
        with self.writing(name) as path:
            pq.write_table(table, path, compression="zstd", use_dictionary=texts)

    def write_arrow(self, name: str, table: pa.Table, compression: str | None = None, cached: bool = False) -> None:
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        with self.writing(name, cached) as path, pa.ipc.new_file(str(path), table.schema, options=options) as writer:
            writer.write_table(table)

    def write_array(self, name: str, array: np.ndarray, cached: bool = False) -> None:
        with self.writing(name, cached) as path:
            np.save(path, array, allow_pickle=False)

    def write_rows(
        self, name: str, shape: tuple[int, ...], blocks: Iterable[np.ndarray], kind: DTypeLike = "<f4"
    ) -> None:
        """Store an array without holding it in one piece."""
        header = {"descr": np.dtype(kind).str, "fortran_order": False, "shape": shape}
        with self.writing(name, cached=True) as path, path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for block in blocks:
                file.write(np.ascontiguousarray(block, kind).data)

    def copy_file(self, name: str, source: "Folder") -> None:
        self.write_bytes(name, source.read_bytes(name))

    def copy_folder(self, name: str, source: "Folder") -> None:
        """Make a subfolder hold the files of `source`. A disk never shows a mixture of old and new ones."""
        if not self.is_local:
            list(self.map(lambda file: (self / name).copy_file(file, source), list(source.files())))
            return
        with self._explained("write", name):
            new = f".{name}-new"
            old = f".{name}-old"
            self.delete(new)
            self.delete(old)
            shutil.copytree(source.path(), self.path(new))
            with suppress(FileNotFoundError):
                os.rename(self.path(name), self.path(old))
            os.rename(self.path(new), self.path(name))
            self.delete(old)

    def delete(self, name: str) -> None:
        """Remove a file or a whole subfolder, if it is there."""
        with self._explained("delete", name), suppress(FileNotFoundError):
            kind = self._info(name).type
            if kind == pafs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            elif kind == pafs.FileType.File:
                self.filesystem.delete_file(self.path(name))

    def _info(self, name: str, must_be_file: bool = False) -> pafs.FileInfo:
        with self._explained("read", name):
            info = self.filesystem.get_file_info(self.path(name))
            if must_be_file and info.type != pafs.FileType.File:
                raise FileNotFoundError("no such file")
            return info

    def _cache_for(self, name: str) -> "Folder":
        return Folder(cache_folder()) / self.stamp(name)

    @contextmanager
    def _drafting(self, name: str) -> Iterator[Path]:
        """A hidden path beside a local file, since Parquet readers skip hidden files."""
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}-{target.name}")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        place = f"{self}/{name}" if name else str(self)
        try:
            yield
        except FileNotFoundError as error:
            raise StorageError(
                f"Cannot {verb} {place}: it is not there. On a cluster every machine must see it, "
                "so use a shared disk or an s3:// or gs:// address."
            ) from error
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else str(error)
            remedy = "Check the address, your credentials and the free space, then run the same command again."
            raise StorageError(f"Cannot {verb} {place}: {reason}. {remedy}") from error
        except (ValueError, EOFError) as error:
            if verb == "write":
                raise
            remedy = "Check the address, and restore or remake the file if it is damaged."
            reason = str(error).replace(self._root.partition("?")[0], str(Folder(self._root)))
            raise StorageError(f"Cannot {verb} {place}: {reason}. {remedy}") from None


@runtime_checkable
class Stored(Protocol):
    """A graph, a run or a checkpoint. Each can be given in place of its folder."""

    @property
    def folder(self) -> Folder: ...


Location = str | os.PathLike[str] | Folder | Stored


def as_list(locations: Location | Iterable[Location]) -> list[Location]:
    """One location, or several."""
    if isinstance(locations, str | os.PathLike | Folder | Stored):
        return [locations]
    return list(locations)
