"""From a `Program` to the bytes of a `.mge` file."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from . import schema
from .flatbuffer import Child, Draft, Number, Vector, encode
from .layouts import FBS, FBS_V2, Layout
from .operators.table import KINDS
from .program import CONSTANT, INPUT, Metadata, Operator, Program, StoredTensor, StoredType, Var

_WRITER_VERSION = 101300
_DEVICE: Draft = {0: "xpux:0"}
# These have a second param, which chooses an algorithm.
_WITH_POLICY = frozenset(
    [
        "Convolution",
        "ConvBiasForward",
        "ConvolutionBackwardData",
        "Convolution3D",
        "Convolution3DBackwardData",
        "DeformableConvForward",
        "BatchConvBiasForward",
        "LocalShareForward",
    ]
)
_ALIGNMENT = 64

_Fields: TypeAlias = "dict[int, Number | Child | None]"


@dataclass(frozen=True, slots=True)
class Kept:
    """What to store beyond the names of inputs and outputs."""

    var_names: bool = False
    operator_names: bool = False
    parameter_names: bool = False
    priorities: bool = False


def _dtype(stored: StoredType) -> Draft:
    fields: _Fields = {0: Number("b", schema.ENUMS["dtype"][stored.name])}
    if stored.scale is not None:
        fields |= {1: Number("B", 1), 2: {0: Number("f", stored.scale), 1: Number("B", stored.zero_point)}}
    return fields


def _param(op: Operator, name: str) -> Draft:
    if name == schema.DTYPE_PARAM:
        return _dtype(op.dtype or StoredType("Float32"))
    return schema.encode(name, op.params)


class Writer:
    """Lays the file out at once. `pieces` then gives it without copying the weights."""

    def __init__(self, program: Program, layout: Layout = FBS_V2, kept: Kept = Kept()) -> None:
        self.layout, self.kept, self.program = layout, kept, program
        self.operators = program.operators()
        self.numbers = {var: n for n, var in enumerate(var for op in self.operators for var in op.outputs)}
        self.names = {var: var.name for var in program.inputs}
        self.names |= dict(zip(program.outputs, program.output_names, strict=True))
        self.weights: list[memoryview] = []
        operators = [self._operator(op) for op in self.operators]
        self.content_hash = self._hash()
        self.pieces = list(self._pieces(self._root(operators)))

    def _hash(self) -> int:
        described = repr(
            [(op.kind, op.params, [self.numbers[v] for v in op.inputs]) for op in self.operators]
        )
        weights = 0
        for data in self.weights:
            weights = zlib.crc32(data, weights)
        return (zlib.crc32(described.encode()) << 32 | weights) or 1

    def _pieces(self, root: Draft) -> Iterator[bytes | bytearray | memoryview]:
        if self.layout is FBS:
            yield b"MGBC" + bytes(12) + struct.pack("<Q", sum(map(len, self.weights)))
            yield from self.weights
        yield from encode(root, self.layout.identifier)

    def _root(self, operators: list[Draft]) -> Draft:
        layout, program = self.layout, self.program
        count = sum(len(op.tensors) for op in self.operators if op.kind not in (INPUT, CONSTANT))
        outputs = [self.numbers[var] for var in program.outputs]
        root: _Fields = {
            0: Number("I", _WRITER_VERSION),
            layout.operators: operators,
            layout.parameter_count: Number("I", count),
            layout.metadata: self._metadata(program.metadata) if program.metadata else None,
        }
        if layout is FBS:
            return root | {1: Number("Q", self.content_hash), 4: Vector.of("II", [(n, n) for n in outputs])}
        return root | {
            1: Number("I", 2),
            3: [{0: self._name(var)} for var in self.numbers],
            4: [{0: Number("I", number), 1: Number("I", number)} for number in outputs],
        }

    def _metadata(self, metadata: Metadata) -> Draft:
        return {
            0: Number("?", True),
            1: Number("?", metadata.graph_modified),
            self.layout.user_info: Vector(len(metadata.user_info), metadata.user_info + b"\0"),
            self.layout.optimizations: Number("Q", metadata.optimizations or 0),
        }

    def _name(self, var: Var) -> str:
        return self.names.get(var) or (self.kept.var_names and var.name) or f"var{self.numbers[var]}"

    def _operator(self, op: Operator) -> Draft:
        layout, ids = self.layout, schema.IDS[op.kind]
        fields: _Fields = {
            layout.type_id: Number("Q", ids[0] if layout is FBS else ids[-1]),
            layout.inputs: Vector.of("I", [self.numbers[var] for var in op.inputs]),
            layout.devices: [_DEVICE],
            layout.dtype: _dtype(op.dtype) if op.dtype else None,
            layout.tensors: [self._tensor(op, *pair) for pair in zip(op.tensors, op.outputs, strict=False)]
            or None,
            layout.name: op.name if self.kept.operator_names and op.name else None,
            layout.priority: Number("i", op.priority) if self.kept.priorities else None,
        }
        if param := KINDS[op.kind].param:
            fields |= {layout.param: Number("B", schema.TAGS[param]), layout.param + 1: _param(op, param)}
        if op.kind in _WITH_POLICY:
            fields[layout.further_params] = Vector.of("B", [schema.TAGS["ExecutionPolicy"]])
            fields[layout.further_params + 1] = [{}]
        blobs = op.blobs
        if op.kind.startswith("MultipleDeviceTensor"):
            blobs = (struct.pack("<I", len(op.tensors)),) if layout is FBS else ()
        fields[layout.blobs] = [{0: Vector(len(blob), blob)} for blob in blobs] or None
        if layout is FBS_V2:
            outputs = Vector.of("I", [self.numbers[var] for var in op.outputs])
            return fields | {0: op.kind, 8: outputs, 12: Number("I", len(ids) - 1)}
        named = self.kept.var_names or any(var in self.names for var in op.outputs)
        return fields | {5: [self._name(var) for var in op.outputs] if named else None}

    def _tensor(self, op: Operator, tensor: StoredTensor, var: Var) -> Draft:
        name = var.name if op.kind == INPUT else self.kept.parameter_names and (var.name or tensor.name)
        fields: _Fields = {
            0: name or None,
            1: Vector.of("I", tensor.shape),
            2: _DEVICE,
            3: _dtype(tensor.dtype),
        }
        if tensor.data is None:
            return fields
        data = np.ascontiguousarray(tensor.data).reshape(-1).view(np.uint8).data
        self.weights.append(data)
        if self.layout is FBS:
            return fields | {4: Number("I", len(data))}
        return fields | {6: Vector(len(data), data, _ALIGNMENT if len(data) > 4 * _ALIGNMENT else 4)}
