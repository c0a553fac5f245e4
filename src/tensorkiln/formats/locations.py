"""Files by path or by address. Addresses, such as `s3://` and `hdfs://` ones, go through fsspec."""

import codecs
import contextlib
import io
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from ..core.errors import TensorkilnError
from ..core.extras import import_extra
from .atomic import StrPath, atomic_write
from .errors import FileFormatError

_ADDRESS = re.compile(r"(s3|hdfs|viewfs)://")
# MXNet's own settings for S3. The usual `AWS_` variables and files are read by the client library.
_S3_SETTINGS = {
    "S3_ENDPOINT": "endpoint_url",
    "S3_ACCESS_KEY_ID": "key",
    "S3_SECRET_ACCESS_KEY": "secret",
    "S3_SESSION_TOKEN": "token",
}


class FileAccessError(TensorkilnError, OSError):
    """A file could not be opened, read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file, or the folder for it, does not exist."""


def is_remote(path: StrPath) -> bool:
    return _ADDRESS.match(os.fspath(path)) is not None


def _local(path: StrPath) -> str:
    return os.fspath(path).removeprefix("file://")


def _file_system(address: str) -> tuple[Any, str]:
    fsspec, options = import_extra("fsspec", "remote", f"Opening {address}"), dict[str, Any]()
    if address.startswith("s3://"):
        import_extra("s3fs", "remote", f"Opening {address}")
        options = {key: os.environ[name] for name, key in _S3_SETTINGS.items() if os.environ.get(name)}
        if "://" not in options.get("endpoint_url", "://"):
            options["endpoint_url"] = f"https://{options['endpoint_url']}"
        if region := os.environ.get("S3_REGION"):
            options["client_kwargs"] = {"region_name": region}
        options["use_listings_cache"] = False
    system, inner = fsspec.url_to_fs(address, **options)
    return system, inner


@contextlib.contextmanager
def reporting(verb: str, path: StrPath) -> Iterator[None]:
    """Turn the failures of a file system into errors that name the file."""
    if "\0" in os.fspath(path):
        raise FileAccessError(f"cannot {verb} {os.fspath(path)!r}: a path cannot hold a null character")
    try:
        yield
    except TensorkilnError:
        raise
    except Exception as error:
        # Remote clients have error classes of their own.
        if isinstance(error, ImportError) or not (isinstance(error, OSError) or is_remote(path)):
            raise
        if isinstance(error, FileNotFoundError):
            raise MissingFileError(f"cannot {verb} {os.fspath(path)}: No such file or directory") from error
        cause = getattr(error, "strerror", None) or error
        raise FileAccessError(f"cannot {verb} {os.fspath(path)}: {cause}") from error


def exists(path: StrPath) -> bool:
    if not is_remote(path):
        return os.path.exists(_local(path))
    with reporting("read", path):
        system, inner = _file_system(os.fspath(path))
        return bool(system.exists(inner))


def files_named(paths: StrPath) -> list[str]:
    """The files that `paths` stands for: several may be joined by `;`, and a folder means all in it."""
    found: list[str] = []
    for path in [os.fspath(paths)] if exists(paths) else os.fspath(paths).split(";"):
        with reporting("read", path):
            system, inner = _file_system(path) if is_remote(path) else (None, _local(path))
            if system is not None and system.isdir(inner):
                names = [os.path.basename(x["name"]) for x in system.ls(inner, True) if x["type"] == "file"]
            elif system is None and os.path.isdir(inner):
                names = [entry.name for entry in os.scandir(inner) if entry.is_file()]
            else:
                found.append(path)
                continue
        found += [f"{path.rstrip('/')}/{name}" for name in sorted(names) if not name.startswith(".")]
    return found


def open_for_reading(path: StrPath) -> IO[bytes]:
    with reporting("read", path):
        if not is_remote(path):
            return open(_local(path), "rb")
        system, inner = _file_system(os.fspath(path))
        file: IO[bytes] = system.open(inner, "rb", block_size=1 << 20)
        return file


@contextlib.contextmanager
def reading(path: StrPath) -> Iterator[IO[bytes]]:
    with reporting("read", path), open_for_reading(path) as file:
        yield file


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` once the block ends without an error."""
    with reporting("write", path):
        if not is_remote(path):
            with atomic_write(_local(path)) as file:
                yield file
            return
        system, inner = _file_system(os.fspath(path))
        with tempfile.NamedTemporaryFile() as draft:
            yield draft
            draft.flush()
            if os.fspath(path).startswith("s3://"):  # An object appears only once it is whole.
                system.put_file(draft.name, inner)
            else:
                system.put_file(draft.name, name := f"{inner}.{os.urandom(6).hex()}.tmp")
                system.mv(name, inner)


@contextlib.contextmanager
def streaming(path: StrPath) -> Iterator[IO[bytes]]:
    """Yield a file for a long series of writes. A local one grows in place, so a crash keeps its start."""
    with reporting("write", path), writing(path) if is_remote(path) else open(_local(path), "wb") as file:
        yield file


def text_lines(path: StrPath, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number. A byte-order mark overrides `encoding`."""
    with reading(path) as file:
        source = file if hasattr(file, "peek") else io.BytesIO(file.read())
        start = source.peek(3) if hasattr(source, "peek") else source.getvalue()  # type: ignore[attr-defined]
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif start.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        try:
            for number, line in enumerate(io.TextIOWrapper(source, encoding), 1):
                if line.strip(" \t\n\x1a"):
                    yield number, line.removesuffix("\n")
        except UnicodeError as error:
            raise FileFormatError(f"{os.fspath(path)} is not {encoding} text: {error}") from None
