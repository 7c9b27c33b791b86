"""Fetching published files. A download resumes, shows progress and never asks a question."""

import hashlib
import http.client
import itertools
import re
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
from pathlib import Path
from typing import Any

from graphreact_ray.errors import InputError
from graphreact_ray.runtime.progress import Progress
from graphreact_ray.tables.files import DAMAGE
from graphreact_ray.tables.limits import check_inflation, check_zip_inflation

_ATTEMPTS_WITHOUT_PROGRESS = 3
_MB = 10**6


def download(url: str, target: Path, mirror: str | None) -> Path:
    """`target` appears only when it is whole. A mirror serves the same file names from one folder."""
    if target.exists():
        return target
    address = f"{mirror.rstrip('/')}/{url.rsplit('/', 1)[1]}" if mirror else url
    partial = target.with_name(f"{target.name}.part")
    failures = 0
    while True:
        before = _size(partial)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _continue(address, partial, target.name)
            return partial.replace(target)
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures = 0 if _size(partial) > before else failures + 1
            if getattr(error, "code", None) == 416:  # What is here is no shorter than the file, so it is another file.
                partial.unlink()
            if failures == _ATTEMPTS_WITHOUT_PROGRESS:
                raise InputError(
                    f"Cannot download {address} ({error}). Run the same command again to resume, "
                    f"or get {url} yourself and put it at {target}."
                ) from error


def unpack(archive: Path, folder: Path) -> Path:
    """Extract into `folder`, which appears only when it is whole. Nothing can be written outside it."""
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.part")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            extract = _unzip if archive.suffix == ".zip" else _untar
            extract(archive, draft)
        except (*DAMAGE, tarfile.TarError, zipfile.LargeZipFile) as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise InputError(
                f"Cannot unpack {archive}: {error}. If it is cut short or damaged, delete it and get it again."
            ) from error
        draft.replace(folder)
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        check_zip_inflation(zipped, archive.stat().st_size, str(archive))
        zipped.extractall(folder)


def _untar(archive: Path, folder: Path) -> None:
    """Only the content of plain files is taken. tarfile's safe filter needs a later Python than Debian 12's."""
    stored = archive.stat().st_size
    folder = folder.resolve()
    with tarfile.open(archive) as packed:
        for inflated in itertools.accumulate(member.size for member in packed):
            check_inflation(inflated, stored, str(archive))
        folder.mkdir(parents=True)
        for member in packed:
            target = (folder / member.name).resolve()
            if not (target.is_relative_to(folder) and (member.isfile() or member.isdir())):
                raise tarfile.TarError(f"{member.name!r} is a link or a device, or lies outside the archive")
            if content := packed.extractfile(member):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Hugging Face publishes a large file's SHA-256 in its redirect to the file."""

    sha256: str | None = None

    def redirect_request(self, request: Any, file: Any, code: int, message: str, headers: Any, url: str) -> Any:
        found = re.search("[0-9a-f]{64}", headers.get("X-Linked-ETag", ""))
        self.sha256 = found[0] if found else self.sha256
        return super().redirect_request(request, file, code, message, headers, url)


def _continue(url: str, partial: Path, name: str) -> None:
    """A server that has changed the file since the first part of it was fetched sends it whole."""
    have = _size(partial)
    version = partial.with_suffix(".version")
    headers = {"Range": f"bytes={have}-"} if have else {}
    if have and version.exists():
        headers["If-Range"] = version.read_text()
    redirects = _Redirects()
    with urllib.request.build_opener(redirects).open(urllib.request.Request(url, headers=headers), timeout=60) as reply:
        if reply.headers.get_content_type() == "text/html":
            raise ValueError("the server sent a web page, not the file")
        if not re.match(f"bytes {have}-", reply.headers.get("Content-Range", "")):
            have = 0
        if "Last-Modified" in reply.headers:
            version.write_text(reply.headers["Last-Modified"])
        total = have + int(reply.headers.get("Content-Length", 0))
        with partial.open("ab" if have else "wb") as file, Progress(name, total // _MB, have // _MB, "MB") as progress:
            while block := reply.read(_MB):
                have += file.write(block)
                progress.update(have // _MB)
    if have < total:
        raise OSError(f"the connection closed after {have:,} of {total:,} bytes")
    version.unlink(missing_ok=True)
    if redirects.sha256 and _sha256(partial) != redirects.sha256:
        partial.unlink()
        raise ValueError("its SHA-256 is not the published one")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
