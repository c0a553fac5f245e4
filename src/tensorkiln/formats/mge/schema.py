"""The numbers by which `.mge` files name operators, their params, and the choices in those.

In `schema.json`, an operator has its ids in the layouts fbs, fbs_v2 revision 1 and, for some, revision 2.
A param has its tag and, by slot, each field's name, type, default and perhaps enum.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import FileFormatError
from .flatbuffer import Draft, Number, Table, Vector

_SCHEMA = json.loads(Path(__file__).with_name("schema.json").read_bytes())
_CODES = {"bool": "?", "i8": "b", "i32": "i", "u32": "I", "u64": "Q", "f32": "f", "f64": "d"}
_LIST_CODES = {"list of i32": "i", "list of axis_edit": "bxxxi", "list of index_item": "b????"}

ENUMS: dict[str, dict[str, int]] = _SCHEMA["enums"]
ENUM_NAMES = {enum: {number: name for name, number in names.items()} for enum, names in ENUMS.items()}
IDS: dict[str, list[int]] = {
    kind: [int(digits, 16) for digits in ids] for kind, ids in _SCHEMA["operators"].items()
}
# An operator of our own, which the original does not know.
EXTERN = "ExternOprSubgraph"
IDS[EXTERN] = [int.from_bytes(b"tkextern")] * 2
KINDS = {number: kind for kind, ids in IDS.items() for number in ids}
# This param is a dtype table, and its fields are in no list.
DTYPE_PARAM = "DType"
TAGS: dict[str, int] = {name: tag for name, (tag, _) in _SCHEMA["params"].items()} | {DTYPE_PARAM: 67}
# The value of an axis field that names no axis, and the most axes that a value can have.
NO_AXIS = MAX_RANK = 7


def _fields(param: str) -> list[list[Any]]:
    fields: list[list[Any]] = _SCHEMA["params"][param][1]
    return fields


def defaults(param: str) -> dict[str, Any]:
    """Each field's value when it is absent."""
    return {
        name: () if storage in _LIST_CODES else ENUM_NAMES[enum[0]][default] if enum else default
        for name, storage, default, *enum in _fields(param)
    }


def choices(param: str, field: str) -> Collection[str]:
    """The names that an enum field can take."""
    return next(ENUMS[enum[0]] for name, _, _, *enum in _fields(param) if name == field)


def decode(param: str, table: Table) -> dict[str, Any]:
    """The fields by name, with enums as names and lists as tuples."""
    values: dict[str, Any] = {}
    for slot, (name, storage, default, *enum) in enumerate(_fields(param)):
        if codes := _LIST_CODES.get(storage):
            values[name] = tuple(
                table.numbers(slot, codes) if len(codes) == 1 else table.records(slot, codes)
            )
            continue
        values[name] = number = table.number(slot, _CODES[storage], default)
        if enum:
            if number not in ENUM_NAMES[enum[0]]:
                raise FileFormatError(f"it is damaged or too new: {param} has an unknown {name}, {number}")
            values[name] = ENUM_NAMES[enum[0]][number]
    return values


def encode(param: str, values: Mapping[str, Any]) -> Draft:
    """The inverse of `decode`."""
    draft: dict[int, Number | Vector] = {}
    for slot, (name, storage, _, *enum) in enumerate(_fields(param)):
        if codes := _LIST_CODES.get(storage):
            draft[slot] = Vector.of(codes, values[name])
        else:
            draft[slot] = Number(_CODES[storage], ENUMS[enum[0]][values[name]] if enum else values[name])
    return draft
