"""Fetching and unpacking published files. A download resumes, shows progress and never asks a question."""

import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import requests
import urllib3

from graphreact_ray.errors import InputError
from graphreact_ray.runtime.console import Progress
from graphreact_ray.storage import Folder
from graphreact_ray.tables.files import DAMAGE, check_inflation, check_zip_inflation

_ATTEMPTS_WITHOUT_PROGRESS = 3
_MB = 10**6


def download(url: str, target: Path, mirror: str | None) -> Path:
    """`target` appears only when it is whole. A mirror serves the same file names from one folder."""
    address = f"{mirror.rstrip('/')}/{url.rsplit('/', 1)[1]}" if mirror else url
    partial = target.with_name(f"{target.name}.part")
    sizes: list[int] = []  # at each failure
    while not target.exists():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _continue(address, partial)
            partial.replace(target)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            sizes.append(partial.stat().st_size if partial.exists() else 0)
            if sizes.count(sizes[-1]) == _ATTEMPTS_WITHOUT_PROGRESS:
                raise InputError(
                    f"Cannot download {address} ({error}). Run the same command again to resume, "
                    f"or get {url} yourself and put it at {target}."
                ) from error
    return target


def _continue(url: str, partial: Path) -> None:
    """A server that has changed the file since the first part of it was fetched sends it whole."""
    have = partial.stat().st_size if partial.exists() else 0
    version = partial.with_suffix(".version")
    resume = {"Range": f"bytes={have}-", "If-Range": version.read_text() or None} if have and version.exists() else {}
    with requests.get(url, headers={"Accept-Encoding": "identity", **resume}, stream=True, timeout=60) as reply:
        if reply.status_code == 416:  # What is here is no shorter than the file, so it is another file.
            partial.unlink()
        reply.raise_for_status()
        if reply.headers.get("Content-Type", "").startswith("text/html"):
            raise ValueError("the server sent a web page, not the file")
        version.write_text(reply.headers.get("Last-Modified", ""))
        have *= reply.status_code == 206
        total = (have + int(reply.headers.get("Content-Length", 0))) // _MB
        with partial.open("ab" if have else "wb") as file, Progress(partial.stem, total, have // _MB, "MB") as progress:
            while file.write(reply.raw.read1(_MB)):
                progress.update(file.tell() // _MB)
    version.unlink()
    # Hugging Face publishes a large file's SHA-256 in its redirect to the file.
    published = re.search("[0-9a-f]{64}", "".join(hop.headers.get("X-Linked-ETag", "") for hop in reply.history))
    if published and Folder(partial.parent).digest(partial.name) != published[0]:
        partial.unlink()
        raise ValueError("its SHA-256 is not the published one")


def unpack(archive: Path, folder: Path) -> Path:
    """Extract into `folder`, which appears only when it is whole. Nothing can be written outside it."""
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.part")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _extract(archive, draft)
        except (*DAMAGE, tarfile.TarError, zipfile.LargeZipFile) as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise InputError(
                f"Cannot unpack {archive}: {error}. If it is cut short or damaged, delete it and get it again."
            ) from error
        draft.replace(folder)
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _extract(archive: Path, folder: Path) -> None:
    """Only plain files are taken. tarfile's own safe filter needs a later Python than Debian 12's."""
    stored = archive.stat().st_size
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            check_zip_inflation(zipped, stored, str(archive))
            return zipped.extractall(folder)
    folder.mkdir(parents=True)
    with tarfile.open(archive) as packed:
        inflated = 0
        for member in packed:
            check_inflation(inflated := inflated + member.size, stored, str(archive))
            if (
                not (member.isfile() or member.isdir())
                or member.name.startswith("/")
                or ".." in Path(member.name).parts
            ):
                raise tarfile.TarError(f"{member.name!r} is a link or a device, or lies outside the archive")
        for member in packed:
            packed.extract(member, folder, set_attrs=False)
