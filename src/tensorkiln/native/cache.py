"""Object code on disk. A cache that is damaged, read-only or not the user's own only costs time."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import llvmlite

_UNUSED_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = 32


def root() -> Path:
    """`TENSORKILN_CACHE`, or `tensorkiln` in the user's cache folder."""
    if chosen := os.environ.get("TENSORKILN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tensorkiln"


@functools.cache
def _generator_version() -> str:
    """A digest of all that turns a kernel's parameters into code."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for source in sorted([*package.glob("native/*.py"), *package.glob("kernels/**/*.py")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _folder(parent: Path) -> Path | None:
    folder = parent / f"kernels-{_generator_version()}"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Entries are executed, so nobody else may be able to write them.
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder)
        for other in parent.glob("kernels-" + "[0-9a-f]" * 16):
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(other)
    return folder


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """The entry for `key`, which `make` supplies if there is no sound one."""
    folder = _folder(root())
    if folder is None:
        return make()
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = (folder / name).read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(name, stored[_CHECKSUM_BYTES:]):
            return stored[_CHECKSUM_BYTES:]
    entry = make()
    with contextlib.suppress(OSError):
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(name, entry) + entry)
            os.replace(temporary, folder / name)
        except BaseException:
            os.unlink(temporary)
            raise
    return entry


def _checksum(name: str, entry: bytes) -> bytes:
    return hashlib.sha256(name.encode() + entry).digest()
