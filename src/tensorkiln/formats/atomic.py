"""Writing a file so that readers see the old contents or the new, never a mixture."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block ends without an error.

    As with `open(path, "wb")`, symbolic links are followed, an existing file keeps its permissions and
    a read-only one is refused. Devices and pipes cannot be replaced, so they are written directly.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        with open(path, "wb") as file:
            yield file
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    # The name is cut so that the suffix never takes it over the file system's limit.
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with _create(draft, path) as file:
            if old is not None:
                _copy_ownership(old, draft)
            yield file
        publish(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def publish(draft: StrPath, target: StrPath) -> None:
    """Rename the finished file `draft` to `target`, so that a power cut leaves one of the two whole."""
    _sync(draft, os.O_RDWR)
    os.replace(draft, target)
    # Windows and some network file systems cannot sync a folder.
    with contextlib.suppress(OSError):
        _sync(os.path.dirname(os.path.abspath(target)), os.O_RDONLY)


def _create(draft: str, shown: StrPath) -> BinaryIO:
    try:
        return open(draft, "xb")
    except OSError as error:
        # The caller has never heard of the draft's name.
        raise OSError(error.errno, error.strerror, os.fspath(shown)) from None


def _copy_ownership(old: os.stat_result, draft: str) -> None:
    # Only root may give a file away, and some file systems have neither owners nor modes.
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
    with contextlib.suppress(OSError):
        os.chmod(draft, stat.S_IMODE(old.st_mode))


def _sync(path: StrPath, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
