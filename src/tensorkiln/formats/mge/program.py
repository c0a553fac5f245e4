"""A dumped graph as the file describes it: MegEngine's operators, with no fixed shapes between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core import dtypes
from ...core.dtypes import DType
from ...core.errors import DTypeError
from ...core.values import Array, Shape

INPUT = "Host2DeviceCopy"
CONSTANT = "ImmutableTensor"
PARAMETER = "SharedDeviceTensor"

# The dtype that carries the elements of each stored type.
CARRIERS: dict[str, DType] = {
    "Float32": dtypes.float32,
    "Float16": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Int32": dtypes.int32,
    "Int16": dtypes.int16,
    "Int8": dtypes.int8,
    "Uint16": dtypes.uint16,
    "Uint8": dtypes.uint8,
    "Bool": dtypes.bool_,
    "Byte": dtypes.uint8,
    "QuantizedS8": dtypes.int8,
    "QuantizedS16": dtypes.int16,
    "QuantizedS32": dtypes.int32,
    "Quantized8Asymm": dtypes.uint8,
}


class StoredType(NamedTuple):
    """An element type. With a `scale`, an element stands for `(stored - zero_point) * scale`."""

    name: str
    scale: float | None = None
    zero_point: int = 0

    @staticmethod
    def of(dtype: DType) -> StoredType:
        for name, carrier in CARRIERS.items():
            if carrier == dtype:
                return StoredType(name)
        raise DTypeError(f"a .mge file cannot hold values of dtype {dtype}")

    @property
    def carrier(self) -> DType:
        return CARRIERS[self.name]

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith("Quantized")


class StoredTensor(NamedTuple):
    """A weight, or without `data` the description of an input."""

    name: str
    shape: Shape
    dtype: StoredType
    data: Array | None = None


@dataclass(eq=False, slots=True, repr=False)
class Var:
    """Output `index` of `owner`. It has at least one axis."""

    owner: Operator
    index: int
    name: str = ""

    @property
    def constant(self) -> Array | None:
        """The numbers, if the file holds them."""
        owner = self.owner
        return owner.tensors[self.index].data if owner.tensors and owner.kind != INPUT else None

    @property
    def quantization(self) -> StoredType | None:
        """The type of the elements, if it is quantized."""
        owner = self.owner
        stored = owner.tensors[self.index].dtype if owner.tensors else owner.dtype
        if stored is None:
            return owner.passed_on
        return stored if stored.is_quantized else None


@dataclass(eq=False, slots=True, repr=False, weakref_slot=True)
class Operator:
    """`params` holds fields by name, with enums as names. `dtype` is the output's, where it must be said.

    Make one with `operators.table.make`, which fills in the rest.
    """

    kind: str
    inputs: tuple[Var, ...]
    params: dict[str, Any]
    dtype: StoredType | None = None
    tensors: tuple[StoredTensor, ...] = ()
    blobs: tuple[bytes, ...] = ()
    name: str = ""
    priority: int = 0
    outputs: tuple[Var, ...] = ()
    # The quantized type that the outputs have from the inputs.
    passed_on: StoredType | None = None

    def __getitem__(self, field: str) -> Any:
        return self.params[field]


@dataclass(slots=True)
class Program:
    """`inputs` are in the file's order."""

    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    output_names: tuple[str, ...]
    metadata: Metadata | None = None

    def operators(self) -> list[Operator]:
        """The inputs' operators, and those that the outputs need, in running order."""
        return running_order((*self.inputs, *self.outputs))

    def rewritten(self, rewrite: Rewrite) -> Program:
        new = rewritten((*self.inputs, *self.outputs), rewrite)
        inputs, outputs = tuple(map(new.__getitem__, self.inputs)), tuple(map(new.__getitem__, self.outputs))
        return Program(inputs, outputs, self.output_names, self.metadata)


@dataclass(slots=True)
class Metadata:
    """`user_info` is a pickle that is kept as bytes. `optimizations` is None for a graph that had none."""

    graph_modified: bool = False
    user_info: bytes = field(default=b"", repr=False)
    optimizations: int | None = None


def running_order(roots: Iterable[Var]) -> list[Operator]:
    """The operators that `roots` need, each after those that feed it."""
    order: list[Operator] = []
    seen: set[Operator] = set()
    todo = [(root.owner, False) for root in roots][::-1]
    while todo:
        operator, ready = todo.pop()
        if ready:
            order.append(operator)
        elif operator not in seen:
            seen.add(operator)
            todo.append((operator, True))
            todo.extend((var.owner, False) for var in reversed(operator.inputs))
    return order


def with_inputs(operator: Operator, inputs: Sequence[Var]) -> Operator:
    """`operator`, or a copy of it if `inputs` are not its own."""
    if tuple(inputs) == operator.inputs:
        return operator
    op = operator
    copy = Operator(op.kind, tuple(inputs), op.params, op.dtype, op.tensors, op.blobs, op.name, op.priority)
    copy.outputs = tuple(Var(copy, var.index, var.name) for var in op.outputs)
    copy.passed_on = op.passed_on and inputs[0].quantization
    return copy


# Takes an operator, and the same on inputs that were already rewritten. Returns outputs to replace its own.
Rewrite = Callable[[Operator, Operator], Sequence[Var] | None]


def rewritten(roots: Iterable[Var], rewrite: Rewrite) -> Mapping[Var, Var]:
    """What each value that `roots` need has become. The old graph stays as it is."""
    new: dict[Var, Var] = {}
    for old in running_order(roots):
        current = with_inputs(old, [new[var] for var in old.inputs])
        new.update(zip(old.outputs, rewrite(old, current) or current.outputs, strict=False))
    return new
