"""What each kind of operator takes and gives, and how it runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ....core.errors import ShapeError
from ....core.values import Array, Shape, Value, concrete
from .. import schema
from ..program import CARRIERS, CONSTANT, Operator, StoredTensor, StoredType, Var

# Takes the operator and a value per input. Returns a value, or one per output; None for a hidden output.
Rule: TypeAlias = Callable[..., Value | Sequence[Value | None]]
_Rule = TypeVar("_Rule", bound=Rule)
MANY = 1 << 30


@dataclass(frozen=True, slots=True)
class Kind:
    rule: Rule
    # The name of its param in the schema, if it has one.
    param: str | None
    # The least and the most inputs.
    inputs: tuple[int, int]
    outputs: int | Callable[[Operator], int]
    # For some fields of the param, the values that are supported.
    accepts: Mapping[str, Collection[Any]]
    # True if it only moves the elements of its first input about, so that quantized ones need no rule.
    moves: bool


KINDS: dict[str, Kind] = {}
# Rules that replace a kind's own wherever an input or the output is quantized.
QUANTIZED_RULES: dict[str, Rule] = {}
# Where a file names no dtype, a quantized result has that of the first input, or is int32 sums of products.
_KEEP_QUANTIZATION = frozenset(
    {"Elemwise", "Split", "SetSubtensor", "Pooling", "AdaptivePooling", "Reduce"}
    | {"Resize", "WarpPerspective", "WarpAffine", "Remap"}
)
_PRODUCTS = ("MatrixMul", "BatchedMatrixMul", "Convolution", "ConvBiasForward", "ConvolutionBackwardData")


def operator(
    kinds: str,
    param: str | None = None,
    inputs: int | tuple[int, int] = 1,
    outputs: int | Callable[[Operator], int] = 1,
    moves: bool = False,
    **accepts: Collection[Any],
) -> Callable[[_Rule], _Rule]:
    """Register a rule for the kinds, whose names are separated by spaces."""

    def register(rule: _Rule) -> _Rule:
        counts = (inputs, inputs) if isinstance(inputs, int) else inputs
        KINDS.update(dict.fromkeys(kinds.split(), Kind(rule, param, counts, outputs, accepts, moves)))
        return rule

    return register


def make(
    kind: str,
    /,
    *inputs: Var,
    stored: StoredType | None = None,
    tensors: Sequence[StoredTensor] = (),
    blobs: Sequence[bytes] = (),
    **params: Any,
) -> Operator:
    """A new operator with its outputs. Absent `params` have their defaults; `stored` is its `dtype`."""
    entry = KINDS[kind]
    if entry.param not in (None, schema.DTYPE_PARAM):
        params = schema.defaults(str(entry.param)) | params
    op = Operator(kind, inputs, params, stored, tuple(tensors), tuple(blobs))
    count = entry.outputs if isinstance(entry.outputs, int) else entry.outputs(op)
    op.outputs = tuple(Var(op, index) for index in range(count))
    if (entry.moves or kind in _KEEP_QUANTIZATION) and inputs:
        op.passed_on = inputs[0].quantization
    elif kind in _PRODUCTS and len(types := [var.quantization for var in inputs[:2]]) == 2:
        left, right = (stored and stored.scale for stored in types)
        if left and right:
            op.passed_on = StoredType("QuantizedS32", float(np.float32(left) * np.float32(right)))
    return op


def make_constant(array: Array, kind: str = CONSTANT, stored: StoredType | None = None) -> Var:
    """A value that the file holds. A scalar becomes a vector of one."""
    data = array if array.ndim else array.reshape(1)
    return make(
        kind, tensors=[StoredTensor("", data.shape, stored or StoredType.of(data.dtype), data)]
    ).outputs[0]


def is_quantized(op: Operator) -> bool:
    """Whether `op` computes with quantized numbers."""
    if op.tensors:
        return False
    return bool(op.dtype and op.dtype.is_quantized) or any(var.quantization for var in op.inputs)


def rule_for(op: Operator) -> Rule:
    own = KINDS[op.kind].rule
    return QUANTIZED_RULES.get(op.kind, own) if is_quantized(op) else own


def unsupported(op: Operator) -> list[str]:
    """What keeps `op` from running, in words."""
    entry = KINDS[op.kind]
    types = [tensor.dtype for tensor in op.tensors] + ([op.dtype] if op.dtype else [])
    if lacking := [f"dtype {stored.name}" for stored in types if stored.name not in CARRIERS]:
        return lacking
    if is_quantized(op):
        if op.kind == "ElemwiseMultiType":
            return []
        if not entry.moves and op.kind not in (*QUANTIZED_RULES, "GetVarShape"):
            return [f"quantized {op.kind}"]
    return [
        f"{op.kind} with {field} {op[field]}"
        for field, known in entry.accepts.items()
        if op[field] not in known
    ]


def integers(value: Value) -> Shape:
    """The numbers of a value that holds lengths or positions. Files store some as floats."""
    if value.ndim != 1 or value.size > schema.MAX_RANK:
        raise ShapeError(f"expected at most {schema.MAX_RANK} lengths, but the value has shape {value.shape}")
    numbers = concrete(value)
    if not (np.abs(numbers.astype(np.float64)) <= 1 << 31).all():
        raise ShapeError(f"{numbers.tolist()} cannot be lengths")
    return tuple(map(int, numbers.tolist()))


def integer(value: Value) -> int:
    if value.size != 1:
        raise ShapeError(f"expected one number, but the value has shape {value.shape}")
    return integers(value)[0]


def with_rank(x: Value, *ranks: int) -> Value:
    if x.ndim not in ranks:
        raise ShapeError(f"expected {' or '.join(map(str, ranks))} axes, but the value has shape {x.shape}")
    return x
