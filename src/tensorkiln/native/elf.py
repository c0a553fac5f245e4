"""Mapping our own x86-64 object code into the process without LLVM.

Loading LLVM takes 55 MB and a fifth of a second, which a process whose kernels are all cached is spared.
"""

import ctypes
import functools
import mmap
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

_X86_64, _SYMBOLS, _RELOCATIONS, _NO_BITS = 62, 2, 4, 8
_WRITABLE, _LOADED = 1, 2
_ABSOLUTE, _RELATIVE, _CALL = 1, 2, 4
_THROUGH_TABLE = (9, 41, 42)
# Each symbol gets a slot: `jmp *2(%rip)`, two bytes of padding, and its address.
_JUMP, _SLOT = b"\xff\x25\x02\0\0\0\0\0", 16


class NotLoadableError(Exception):
    """The object needs something that only a full linker has."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int


@functools.cache
def _process() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def _whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def load(code: bytes, exports: Sequence[str]) -> tuple[object, dict[str, int]]:
    """The mapping, which must be kept alive, and the addresses of `exports`."""
    if code[:4] != b"\x7fELF" or struct.unpack_from("<H", code, 18) != (_X86_64,):
        raise NotLoadableError
    table, count = struct.unpack_from("<Q12xH", code, 40)
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", code, table + 64 * i)) for i in range(count)]
    (listing,) = [section for section in sections if section.kind == _SYMBOLS]
    symbols = list(struct.iter_unpack("<I2xHQ8x", code[listing.offset : listing.offset + listing.size]))
    starts, executable, total = _lay_out(sections, _SLOT * len(symbols))
    memory = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for index, start in starts.items():
        if (section := sections[index]).kind != _NO_BITS:
            memory[start : start + section.size] = code[section.offset : section.offset + section.size]

    addresses: list[int] = []
    named: dict[str, int] = {}
    for number, (name_at, home, value) in enumerate(symbols):
        first = sections[listing.link].offset + name_at
        name = code[first : code.index(0, first)].decode()
        named[name] = _external(name) if name and not home else base + starts.get(home, 0) + value
        addresses.append(named[name])
        memory[number * _SLOT : (number + 1) * _SLOT] = _JUMP + struct.pack("<Q", named[name])
    for section in sections:
        if section.kind == _RELOCATIONS and section.target in starts:
            entries = code[section.offset : section.offset + section.size]
            _relocate(memory, base, starts[section.target], entries, addresses)
    if _process().mprotect(
        ctypes.c_void_p(base), ctypes.c_size_t(executable), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise NotLoadableError
    return memory, {name: named[name] for name in exports}


def _lay_out(sections: Sequence[_Section], used: int) -> tuple[dict[int, int], int, int]:
    """Where each loaded section starts, where the read-only pages end, and where the writable ones do."""
    starts, ends = {}, []
    for writable in 0, _WRITABLE:
        for index, section in enumerate(sections):
            if section.flags & _LOADED and section.flags & _WRITABLE == writable:
                starts[index] = used + -used % max(section.alignment, 1)
                used = starts[index] + section.size
        ends.append(used := _whole_pages(used))
    return starts, ends[0], ends[1]


def _external(name: str) -> int:
    try:
        return ctypes.cast(_process()[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise NotLoadableError from None


def _relocate(memory: mmap.mmap, base: int, start: int, entries: bytes, addresses: Sequence[int]) -> None:
    for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
        at, slot = start + offset, symbol * _SLOT
        if kind == _ABSOLUTE:
            struct.pack_into("<Q", memory, at, addresses[symbol] + addend)
        elif kind in _THROUGH_TABLE:
            struct.pack_into("<i", memory, at, slot + len(_JUMP) + addend - at)
        elif kind in (_RELATIVE, _CALL) and 0 <= addresses[symbol] - base <= len(memory):
            struct.pack_into("<i", memory, at, addresses[symbol] - base + addend - at)
        elif kind == _CALL:
            struct.pack_into("<i", memory, at, slot + addend - at)
        else:
            raise NotLoadableError
