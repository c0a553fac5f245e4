"""Downloads that show progress, resume after an interruption and never leave half a file."""

import contextlib
import hashlib
import http.client
import os
import re
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from tensorkiln.formats.atomic import StrPath, publish

_CHUNK_BYTES = 1 << 18
_ATTEMPTS = 3  # In a row that get no further.
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_RANGE_NOT_SATISFIABLE = 416


class DownloadError(OSError):
    """A file could not be fetched."""


class ChecksumError(DownloadError, RuntimeError):
    """A file is not the one that was expected."""


def file_digest(path: StrPath, algorithm: str) -> str:
    """Return the hexadecimal digest of a file, by one of `hashlib`'s algorithms."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def download(
    url: str, path: StrPath, *, checksum: tuple[str, str] | None = None, timeout: float = 120
) -> None:
    """Fetch `url` (HTTP, HTTPS or a local file) to `path`, carrying on from an earlier attempt.

    `checksum` is an algorithm and a digest, and `timeout` bounds each wait for the server.
    Of several processes that ask at once, one downloads and the others wait for it.
    """
    url = _as_url(url)
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    part, note = (target.with_name(target.name + suffix) for suffix in (".part", ".part.source"))
    existed = target.exists()
    with _open_alone(part) as file:
        try:
            if target.exists() and not existed:
                return
            _fetch_with_retries(url, file, note, timeout, label=target.name)
            if checksum is not None and (found := file_digest(part, checksum[0])) != checksum[1].lower():
                file.truncate(0)
                raise ChecksumError(f"{url} has {checksum[0]} {found}, but {checksum[1]} was expected")
            note.unlink(missing_ok=True)
            if sys.platform == "win32":  # There, an open file cannot be renamed.
                file.close()
            publish(part, target)
        finally:
            with contextlib.suppress(OSError):
                if _still_named(file, part) and part.stat().st_size == 0:
                    note.unlink(missing_ok=True)
                    part.unlink()


def _as_url(source: str) -> str:
    scheme = urllib.parse.urlsplit(source).scheme
    if scheme in ("http", "https", "file"):
        return urllib.parse.quote(source, safe="%/:=&?~#+!$,;'@()*[]")
    if os.path.isfile(source):
        return Path(source).absolute().as_uri()
    raise DownloadError(f"cannot download {source!r}: it is neither an http(s) address nor a local file")


@contextlib.contextmanager
def _open_alone(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for appending, once no other process has it open in this way."""
    while True:
        with open(path, "ab") as file:
            if sys.platform != "win32":
                import fcntl

                with contextlib.suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
            # The last holder may have renamed or removed the file that we waited for.
            if _still_named(file, path):
                yield file
                return


def _still_named(file: BinaryIO, path: Path) -> bool:
    try:
        return not file.closed and os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _fetch_with_retries(url: str, file: BinaryIO, note: Path, timeout: float, label: str) -> None:
    attempts_left, furthest = _ATTEMPTS, file.seek(0, os.SEEK_END)
    while True:
        try:
            _fetch(url, file, note, timeout, label)
            return
        except (OSError, http.client.HTTPException) as error:
            attempts_left = _ATTEMPTS if file.tell() > furthest else attempts_left - 1
            furthest = max(furthest, file.tell())
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                if error.code == _RANGE_NOT_SATISFIABLE:
                    file.truncate(0)
                elif error.code not in _TRANSIENT_STATUSES:
                    attempts_left = 0
            if not attempts_left:
                raise DownloadError(f"cannot download {url}: {error}") from error


def _fetch(url: str, file: BinaryIO, note: Path, timeout: float, label: str) -> None:
    # The note says which version of which address the bytes so far came from; without one, start again.
    source = hashlib.sha256(url.encode()).hexdigest()
    noted_source, _, version = (note.read_text("latin-1") if note.exists() else "").partition(" ")
    have = file.seek(0, os.SEEK_END)
    headers = {"User-Agent": "tensorkiln"}
    if have and version and noted_source == source:
        headers |= {"Range": f"bytes={have}-", "If-Range": version}

    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=timeout) as response:
        if response.status == http.client.PARTIAL_CONTENT:
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if span is None or int(span[1]) != have or _version(response) not in ("", version):
                file.truncate(0)
                raise ConnectionError("the server sent another part of the file than was asked for")
            total: int | None = int(span[2])
        else:
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            have = file.seek(file.truncate(0))
            note.write_text(f"{source} {_version(response)}", "latin-1")
        with tqdm(desc=label, initial=have, total=total, unit="B", unit_scale=True) as bar:
            while chunk := response.read1(_CHUNK_BYTES):
                file.write(chunk)
                file.flush()
                bar.update(len(chunk))
    if total is not None and file.tell() != total:
        raise ConnectionError(f"the connection ended after {file.tell()} of {total} bytes")


def _version(response: Any) -> str:
    tag = response.headers.get("ETag", "")
    # If-Range takes no weak tags.
    return str(tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", ""))
