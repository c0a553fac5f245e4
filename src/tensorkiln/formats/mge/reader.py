"""From the bytes of a `.mge` file to a `Program`. Weights stay where they lie, as views of those bytes."""

import io
import math
import os
import struct
from typing import BinaryIO

import numpy as np

from ...core.spill import let_go, spilled
from ..atomic import StrPath
from ..errors import FileFormatError, UnsupportedModelError
from . import schema
from .flatbuffer import Buffer, Table
from .layouts import FBS, FBS_V2, Layout
from .operators.shapes import HOLDS_TENSORS
from .operators.table import KINDS, make, unsupported
from .program import CARRIERS, INPUT, Metadata, Operator, Program, StoredTensor, StoredType, Var

_ALIGNMENT = 64
_TEST_CASES = b"mgbtest0"
# Where each kind of fbs file keeps the size of its tensor data, which follow it.
_DATA_SIZE_AT = {b"MGBC": 16, b"MGBS": 8}

Source = StrPath | bytes | bytearray | memoryview | BinaryIO


def read_program(source: Source) -> Program:
    """The first model in a file, given by its path or content, or open. An open file is left after it."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            data = _contents(file, os.fstat(file.fileno()).st_size)
    elif isinstance(source, bytes | bytearray | memoryview):
        data = memoryview(bytes(source))
    else:
        data = memoryview(source.read())
    try:
        program, used = _parse(data)
    except FileFormatError as error:
        raise type(error)(f"cannot load {name} as a .mge model: {error}") from None
    let_go(np.frombuffer(data, np.uint8))
    if isinstance(source, io.IOBase) and source.seekable():
        source.seek(used - len(data), os.SEEK_CUR)
    return program


def _contents(file: io.BufferedReader, size: int) -> memoryview:
    """All of `file`, in memory that is aligned for vector loads."""
    if parts := spilled(file, [range(size)]):
        return parts[0]
    room = np.empty(size + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:size].data
    filled = data[: file.readinto(data)]
    # A pipe has no size.
    rest = file.read()
    return memoryview(bytes(filled) + rest) if rest else filled.toreadonly()


def _parse(data: memoryview) -> tuple[Program, int]:
    """The program, and how many bytes it takes."""
    start = len(_TEST_CASES) + 4 if data[:8] == _TEST_CASES else 0
    head = bytes(data[start : start + 24])
    layout, tensor_data = FBS_V2, data[:0]
    if (size_at := _DATA_SIZE_AT.get(head[:4])) and len(head) == 24:
        (size,) = struct.unpack_from("<Q", head, size_at)
        first = start + size_at + 8
        layout, tensor_data, start = FBS, data[first : first + size], first + size
        if start > len(data):
            raise FileFormatError(f"it is cut short: its weights take {size} bytes, and it has {len(data)}")
    elif head.startswith(b"packed_model"):
        raise UnsupportedModelError("it is a packed Lite model; use the bare model that was packed into it")
    elif head.startswith(b"mgb000"):
        raise UnsupportedModelError("it has the layout of MegBrain before MegEngine 1.0; dump it again")
    elif head[8:12] != layout.identifier:
        raise FileFormatError("it does not begin like one" if head else "it is empty")
    buffer = Buffer(data[start:])
    return _Reader(layout, tensor_data).read(buffer.root()), start + len(buffer.data)


def _stored_type(table: Table | None) -> StoredType:
    if table is None:
        return StoredType("Float32")
    number = table.number(0, "b")
    stored = StoredType(schema.ENUM_NAMES["dtype"].get(number, f"number {number}"))
    if not stored.is_quantized:
        return stored
    details = table.table(2)
    if details is None or not 0 < details.number(0, "f") < math.inf:
        raise FileFormatError(f"it is damaged: a {stored.name} type has no positive scale")
    return StoredType(stored.name, details.number(0, "f"), details.number(1, "B"))


class _Reader:
    def __init__(self, layout: Layout, tensor_data: memoryview) -> None:
        self.layout, self.tensor_data = layout, tensor_data
        self.vars: list[Var] = []

    def read(self, root: Table) -> Program:
        layout = self.layout
        tables = root.tables(layout.operators)
        kinds = [self._kind(table) for table in tables]
        lacking = [kind for kind in kinds if kind not in KINDS]
        operators = []
        for kind, table in zip(kinds, tables, strict=True):
            # After an unknown operator the values cannot be numbered, but params can still be checked.
            if kind in KINDS:
                operators.append(self._operator(kind, table, wired=not lacking))
        lacking += [problem for op in operators for problem in unsupported(op)]
        if lacking:
            raise UnsupportedModelError(f"it needs what is not supported: {', '.join(sorted(set(lacking)))}")
        if layout is FBS_V2:
            for var, description in zip(self.vars, root.tables(3), strict=False):
                var.name = description.text(0) or var.name
        inputs = tuple(op.outputs[0] for op in operators if op.kind == INPUT)
        for var in inputs:
            var.name = var.owner.tensors[0].name or var.name or var.owner.name
        outputs, names = self._outputs(root)
        return Program(inputs, outputs, names, self._metadata(root.table(layout.metadata)))

    def _kind(self, table: Table) -> str:
        number = table.number(self.layout.type_id, "Q")
        if number in schema.KINDS:
            return schema.KINDS[number]
        name = table.text(0)[:60] if self.layout is FBS_V2 else ""
        return f"{name or 'operator'} (id {number:016x})"

    def _var(self, number: int) -> Var:
        if number >= len(self.vars):
            raise FileFormatError(f"it is damaged: value {number} is used before it is made")
        return self.vars[number]

    def _operator(self, kind: str, table: Table, wired: bool) -> Operator:
        layout, entry = self.layout, KINDS[kind]
        numbers = table.numbers(layout.inputs, "I")
        if not entry.inputs[0] <= len(numbers) <= entry.inputs[1]:
            raise FileFormatError(f"it is damaged: a {kind} operator has {len(numbers)} inputs")
        declared, params = table.table(layout.dtype), {}
        if entry.param not in (None, "Empty"):
            param = table.table(layout.param + 1)
            if param is None or table.number(layout.param, "B") != schema.TAGS[str(entry.param)]:
                raise FileFormatError(f"it is damaged: a {kind} operator lacks its params")
            if entry.param == schema.DTYPE_PARAM:
                declared = param
            else:
                params = schema.decode(str(entry.param), param)
        tensors = [self._tensor(tensor, kind) for tensor in table.tables(layout.tensors)]
        stored = _stored_type(declared) if declared else None
        blobs = [bytes(blob.data(0)) for blob in table.tables(layout.blobs)]
        inputs = map(self._var, numbers if wired else ())
        op = make(kind, *inputs, stored=stored, tensors=tensors, blobs=blobs, **params)
        if len(tensors) != (len(op.outputs) if kind in HOLDS_TENSORS else 0):
            raise FileFormatError(f"it is damaged: a {kind} operator has {len(tensors)} tensors")
        op.name, op.priority = table.text(layout.name), table.number(layout.priority, "i")
        names = table.texts(5) if layout is FBS else []
        for var, name in zip(op.outputs, names or [tensor.name for tensor in tensors], strict=False):
            var.name = name
        if layout is FBS_V2 and wired:
            expected = list(range(len(self.vars), len(self.vars) + len(op.outputs)))
            if table.numbers(8, "I") != expected:
                raise FileFormatError(f"it is damaged: a {kind} operator has the wrong outputs")
        self.vars += op.outputs
        return op

    def _tensor(self, table: Table, kind: str) -> StoredTensor:
        name, shape, stored = table.text(0), tuple(table.numbers(1, "I")), _stored_type(table.table(3))
        if len(shape) > schema.MAX_RANK or math.prod(filter(None, shape)) >= 1 << 48:
            raise FileFormatError(f"it is damaged: tensor {name!r} has shape {shape[:8]}")
        if self.layout is FBS_V2:
            data = table.data(6)
            if table.number(4, "B") > 1:
                raise UnsupportedModelError(f"tensor {name!r} is packed for a particular device")
        else:
            size, skipped = table.number(4, "I"), table.number(5, "I")
            data, self.tensor_data = self.tensor_data[skipped:size], self.tensor_data[size:]
        if kind == INPUT or stored.name not in CARRIERS:
            return StoredTensor(name, shape, stored)
        if not shape or len(data) != math.prod(shape) * stored.carrier.itemsize:
            raise FileFormatError(f"it is damaged: tensor {name!r} of shape {shape} has {len(data)} bytes")
        array = np.require(np.frombuffer(data, stored.carrier).reshape(shape), requirements="A")
        return StoredTensor(
            name, shape, stored, array.view(np.uint8) != 0 if stored.name == "Bool" else array
        )

    def _outputs(self, root: Table) -> tuple[tuple[Var, ...], tuple[str, ...]]:
        if self.layout is FBS:
            pairs, aliases = root.records(4, "II"), []
        else:
            pairs = [(table.number(0, "I"), table.number(1, "I")) for table in root.tables(4)]
            aliases = [(table.number(0, "I"), table.text(1)) for table in root.tables(5)]
        outputs = [self._var(number) for number, _ in pairs]
        names = [var.name or f"output_{index}" for index, var in enumerate(outputs)]
        if aliases:
            by_old_id = {old: var for (_, old), var in zip(pairs, outputs, strict=True)}
            if any(old not in by_old_id for old, _ in aliases):
                raise FileFormatError("it is damaged: an output's name belongs to no output")
            outputs, names = [by_old_id[old] for old, _ in aliases], [name for _, name in aliases]
        if not outputs:
            raise FileFormatError("it is damaged: the graph has no outputs")
        return tuple(outputs), tuple(names)

    def _metadata(self, table: Table | None) -> Metadata | None:
        if table is None or not table.number(0, "?"):
            return None
        flags = table.number(self.layout.optimizations, "Q")
        return Metadata(table.number(1, "?"), bytes(table.data(self.layout.user_info)), flags or None)
