"""Unpacking tar and zip files that may be damaged or hostile."""

import contextlib
import gzip
import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from tensorkiln.formats.atomic import StrPath

# A name, a size, and the contents (None for a folder).
_Member = tuple[str, int, IO[bytes] | None]


class ArchiveError(ValueError):
    """An archive is damaged, or holds something that is unsafe to unpack."""


def extract(archive: StrPath, folder: StrPath) -> None:
    """Unpack a tar file (compressed or not) or a zip file into `folder`.

    Nothing appears there until all of it has been read. Members that would land outside `folder`
    are refused, as are devices and the links of tar files. Owners and modes are not restored.
    """
    with staging_folder(folder) as staging:
        try:
            for name, size, contents in _members(archive):
                _unpack(name, size, contents, staging)
        except (
            ArchiveError,
            tarfile.TarError,
            zipfile.BadZipFile,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
        ) as e:
            raise ArchiveError(f"cannot unpack {os.fspath(archive)}: {e}") from e
        _merge(staging, Path(folder))


@contextlib.contextmanager
def staging_folder(parent: StrPath) -> Iterator[Path]:
    """Yield an empty temporary folder inside `parent`, from which finished work can be renamed."""
    os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=parent) as private:
        # One level down, so that it has ordinary permissions and may itself be renamed.
        staging = Path(private, "contents")
        staging.mkdir()
        yield staging


def _members(path: StrPath) -> Iterator[_Member]:
    with open(path, "rb") as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    if is_zip:
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, None if entry.is_dir() else zipped.open(entry)
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if not (member.isfile() or member.isdir()):
                raise ArchiveError(f"{member.name!r} is neither a file nor a folder")
            yield member.name, member.size, tar.extractfile(member)


def _unpack(name: str, size: int, contents: IO[bytes] | None, staging: Path) -> None:
    # Windows' rules are the stricter: both slashes divide, and a drive anchors.
    parsed = PureWindowsPath(name)
    if parsed.anchor or ".." in parsed.parts:
        raise ArchiveError(f"{name!r} would land outside the folder")
    path = staging.joinpath(*parsed.parts)
    if contents is None:
        path.mkdir(parents=True, exist_ok=True)
        return
    with contents:
        if size > shutil.disk_usage(staging).free:
            raise ArchiveError(f"{name!r} needs {size} bytes, more than the disk has free")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            shutil.copyfileobj(contents, file)


def _merge(source: Path, folder: Path) -> None:
    for entry in list(source.iterdir()):
        target = folder / entry.name
        try:
            os.replace(entry, target)
        except OSError:
            if not (entry.is_dir() and stat.S_ISDIR(target.lstat().st_mode)):
                raise
            _merge(entry, target)
