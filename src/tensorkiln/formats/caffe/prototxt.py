"""The text form of protocol buffers, read without a schema so that no setting can go unnoticed."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..errors import FileFormatError

MAX_TEXT_BYTES = 1 << 24
MAX_NESTING = 32

_TOKEN = re.compile(
    r"""\s+|#[^\r\n]*|(?P<token>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|.)""", re.DOTALL
)
_CLOSING = {"{": "}", "<": ">"}
_Scalar = TypeVar("_Scalar")


class Message:
    """Fields by name, each with every value that it was given. It remembers which ones were asked for."""

    def __init__(self, title: str = "") -> None:
        self.title = title
        self.fields: dict[str, list[str | Message]] = {}
        self._asked: set[str] = set()

    def unread(self) -> list[str]:
        return [key for key in self.fields if key not in self._asked]

    def messages(self, key: str) -> "list[Message]":
        self._asked.add(key)
        found = [value for value in self.fields.get(key, ()) if isinstance(value, Message)]
        if len(found) < len(self.fields.get(key, ())):
            raise FileFormatError(f"{key} in {self.title} must be a block in braces")
        return found

    def message(self, key: str) -> "Message":
        return self._one(key, self.messages(key), Message(key))

    def _all(self, key: str, convert: Callable[[str], _Scalar], kind: str) -> list[_Scalar]:
        self._asked.add(key)
        converted = []
        for value in self.fields.get(key, ()):
            try:
                if isinstance(value, Message):
                    raise ValueError
                converted.append(convert(value))
            except (ValueError, KeyError):
                shown = "a block" if isinstance(value, Message) else repr(value)
                raise FileFormatError(f"{key} in {self.title} must be {kind}, not {shown}") from None
        return converted

    def _one(self, key: str, values: list[_Scalar], default: _Scalar | None) -> _Scalar:
        if len(values) > 1:
            raise FileFormatError(f"{key} is given {len(values)} times in {self.title}")
        if values:
            return values[0]
        if default is None:
            raise FileFormatError(f"{key} is missing from {self.title}")
        return default

    def texts(self, key: str) -> list[str]:
        return self._all(key, str, "text")

    def text(self, key: str, default: str | None = None) -> str:
        return self._one(key, self.texts(key), default)

    def integers(self, key: str) -> list[int]:
        return self._all(key, _integer, "a whole number of 32 bits")

    def integer(self, key: str, default: int | None = None) -> int:
        return self._one(key, self.integers(key), default)

    def reals(self, key: str) -> list[float]:
        return self._all(key, lambda text: float(re.sub(r"(?<=[\d.])[fF]$", "", text)), "a number")

    def real(self, key: str, default: float | None = None) -> float:
        return self._one(key, self.reals(key), default)

    def flag(self, key: str, default: bool) -> bool:
        words = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
        return self._one(key, self._all(key, lambda text: words[text.lower()], "true or false"), default)

    def choice(self, key: str, names: tuple[str, ...], default: str, first: int = 0) -> str:
        """An enumeration, given by name or by its number, which counts from `first`."""
        known = {name: name for name in names} | {
            str(number): name for number, name in enumerate(names, first)
        }
        return self._one(key, self._all(key, lambda text: known[text.upper()], " or ".join(names)), default)


def _integer(text: str) -> int:
    if abs(number := int(text)) >= 1 << 31:
        raise ValueError
    return number


def parse(data: bytes) -> Message:
    if len(data) > MAX_TEXT_BYTES:
        raise FileFormatError(f"a prototxt may have at most {MAX_TEXT_BYTES} bytes")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Comments come in any encoding. Names keep their bytes, which must match those beside the weights.
    text = data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "surrogateescape")
    return _Parser(text).message("the net", "", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.position, self.token = text, 0, ""
        self._tokens: Iterator[re.Match[str]] = (found for found in _TOKEN.finditer(text) if found["token"])
        self._take()

    def _take(self) -> str:
        taken, found = self.token, next(self._tokens, None)
        self.token, self.position = (found[0], found.start()) if found else ("", len(self.text))
        return taken

    def _skip(self, *marks: str) -> bool:
        return self.token in marks and bool(self._take())

    def _fault(self, expected: str) -> FileFormatError:
        line, found = (
            self.text.count("\n", 0, self.position) + 1,
            repr(self.token[:40]) if self.token else "the end",
        )
        return FileFormatError(f"line {line}: expected {expected}, but found {found}")

    def message(self, title: str, closing: str, depth: int) -> Message:
        if depth > MAX_NESTING:
            raise self._fault(f"blocks nested at most {MAX_NESTING} deep")
        message = Message(title)
        while self.token != closing:
            if not self.token.isidentifier():
                raise self._fault(f"a name or {closing!r}" if closing else "a name")
            key = self._take()
            if not self._skip(":") and self.token not in _CLOSING:
                raise self._fault(f"':' or '{{' after {key}")
            values = message.fields.setdefault(key, [])
            if self._skip("["):
                while not self._skip("]"):
                    values.append(self._value(key, depth))
                    self._skip(",")
            else:
                values.append(self._value(key, depth))
            self._skip(",", ";")
        self._take()
        return message

    def _value(self, key: str, depth: int) -> str | Message:
        if self.token in _CLOSING:
            return self.message(key, _CLOSING[self._take()], depth + 1)
        if len(self.token) > 1 and self.token[0] in "\"'":
            return re.sub(r"""\\(["'\\])""", r"\1", self._take()[1:-1])
        if not re.match(r"[\w.+-]", self.token):
            raise self._fault(f"a value for {key}")
        return self._take()
