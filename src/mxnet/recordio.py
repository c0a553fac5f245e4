"""RecordIO files, and records that hold a label and an image."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.data.images import decode_image, encode_image
from tensorkiln.formats.atomic import StrPath
from tensorkiln.formats.locations import reporting, streaming
from tensorkiln.formats.mxnet import records

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") records in order."""

    def __init__(self, uri: StrPath, flag: str) -> None:
        self.uri, self.flag, self.is_open = os.fspath(uri), flag, False
        self.open()

    def open(self) -> None:
        """Start at the beginning. For a writer, that empties the file."""
        if self.flag not in ("r", "w"):
            raise ArgumentError(f"Invalid flag {self.flag!r}: use 'r' or 'w'")
        self.close()
        self.writable, self.pid, self._position = self.flag == "w", os.getpid(), 0
        self._files = contextlib.ExitStack()
        if self.writable:
            self._output = self._files.enter_context(streaming(self.uri))
        else:
            self._input = records.RecordFile(self.uri)
            self._files.callback(self._input.close)
        self.is_open = True

    def close(self) -> None:
        """Finish with the file. A remote one is uploaded now."""
        was_open, self.is_open = self.is_open, False
        if was_open and (not self.writable or self.pid == os.getpid()):
            self._files.close()

    def __del__(self) -> None:
        if getattr(self, "is_open", False):
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise ArgumentError(f"{self.uri} is being written, so it cannot go to another process")
        return {key: x for key, x in vars(self).items() if key not in ("_files", "_input", "_output", "fidx")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_open=False)
        if state["is_open"]:
            MXRecordIO.open(self)

    def reset(self) -> None:
        self.open()

    def _require(self, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            raise ArgumentError(f"{self.uri} is not open for {'writing' if flag == 'w' else 'reading'}")
        if self.writable and self.pid != os.getpid():
            raise ArgumentError(f"only the process that opened {self.uri} can write to it")

    def write(self, buf: bytes) -> None:
        self._require("w")
        if isinstance(buf, str):
            raise TypeError("a record is bytes; encode the string first")
        with reporting("write", self.uri):
            self._position += self._output.write(records.framed(bytes(memoryview(buf))))
            self._output.flush()  # Else a forked child would write the buffer again.

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        self._require("r")
        if self._position >= self._input.size:
            return None
        record, self._position = self._input.read(self._position)
        return record


class MXIndexedRecordIO(MXRecordIO):
    """Reads or writes records by key. `keys` lists them, and `idx` gives their offsets."""

    def __init__(
        self, idx_path: StrPath, uri: StrPath, flag: str, key_type: Callable[..., Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        entries = [] if self.writable else records.read_index(self.idx_path, self._input, self.key_type)
        self.idx: dict[Any, int] = dict(entries)
        self.keys = [key for key, _ in entries]
        if self.writable:
            self.fidx = self._files.enter_context(streaming(self.idx_path))

    def _offset(self, idx: Any) -> int:
        self._require("r")
        if not self._input.starts_record(offset := self.idx[idx]):
            raise records.index_mismatch(self.idx_path, self._input, idx, offset)
        return offset

    def seek(self, idx: Any) -> None:
        """Make `read` continue from the record with this key."""
        self._position = self._offset(idx)

    def tell(self) -> int:
        """The offset of the next record."""
        return self._position

    def read_idx(self, idx: Any) -> bytes:
        record, self._position = self._input.read(self._offset(idx))
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self._position
        if not str(key).strip() or set(str(key)) & set("\t\r\n"):
            raise ArgumentError(f"an index cannot hold the key {key!r}, which is blank or has a tab or break")
        self.write(buf)
        self.fidx.write(f"{key}\t{offset}\n".encode())
        self.fidx.flush()
        self.idx[key] = offset
        self.keys.append(key)


class HEADER(NamedTuple):
    """`label` is a number or an array, and `flag` is that array's length."""

    flag: int
    label: Any
    id: int
    id2: int


IRHeader = HEADER


def pack(header: Any, s: bytes) -> bytes:
    """One record from an `IRHeader` and a payload."""
    _, label, first_id, second_id = header
    return records.pack(label, first_id, second_id, s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    count, label, first_id, second_id, payload = records.unpack(s)
    return IRHeader(count, label, first_id, second_id), payload


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`pack`, with BGR pixels encoded as the payload. For PNG, `quality` is the compression, up to 9."""
    return pack(header, encode_image(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """`unpack`, with the payload decoded by OpenCV: to BGR (1), grey (0) or as it was stored (-1)."""
    header, payload = unpack(s)
    return header, decode_image(payload, iscolor, f"record {header.id}")
