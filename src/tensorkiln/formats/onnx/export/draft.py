"""ONNX nodes for inputs of fixed shapes, in a form that is easy to compare."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from ....core import dtypes
from ....core.dtypes import DType
from ....core.values import Array, Shape
from ...errors import UnsupportedModelError
from ..tensors import CODES


@dataclass(eq=False, slots=True)
class Tensor:
    """An input or a computed value. Its shape is known where it stands for a node of the graph."""

    shape: Shape | None = None


Ref: TypeAlias = Tensor | Array

# The end of a slice that reaches the edge at any length.
FAR = (1 << 63) - 1


@dataclass(frozen=True, slots=True)
class Operation:
    kind: str
    inputs: tuple[Ref | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: dict[str, Any]


@functools.cache
def _attribute_names(kind: str, opset: int) -> frozenset[str]:
    try:
        return frozenset(onnx.defs.get_schema(kind, opset).attributes)
    except onnx.defs.SchemaError:
        raise UnsupportedModelError(f"{kind} in opset {opset}") from None


def lengths(numbers: Any) -> Array:
    return np.array(numbers, dtypes.int64)


class Draft:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.operations: list[Operation] = []

    def several(self, count: int, kind: str, *inputs: Ref | None, **attributes: Any) -> tuple[Tensor, ...]:
        if unknown := attributes.keys() - _attribute_names(kind, self.opset):
            raise UnsupportedModelError(f"{kind} with {', '.join(sorted(unknown))} in opset {self.opset}")
        outputs = tuple(Tensor() for _ in range(count))
        self.operations.append(Operation(kind, inputs, outputs, attributes))
        return outputs

    def add(self, kind: str, *inputs: Ref | None, **attributes: Any) -> Tensor:
        return self.several(1, kind, *inputs, **attributes)[0]

    def along(self, kind: str, x: Ref, axes: Sequence[int], **attributes: Any) -> Ref:
        """An operator whose axes became an input in some opset. To ONNX, none would mean all."""
        if not axes:
            return x
        if "axes" in _attribute_names(kind, self.opset):
            return self.add(kind, x, axes=tuple(axes), **attributes)
        return self.add(kind, x, lengths(axes), **attributes)

    def reshape(self, x: Ref, shape: Shape) -> Ref:
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        # Undoing the last step keeps a bias next to its DequantizeLinear, where runtimes look for it.
        for last in self.operations[-1:]:
            if (
                last.outputs[0] is x
                and last.kind == "Reshape"
                and getattr(last.inputs[0], "shape", None) == shape
            ):
                return last.inputs[0]  # type: ignore[return-value]
        return self.add("Reshape", x, lengths(shape), **({"allowzero": 1} if 0 in shape else {}))

    def transpose(self, x: Ref, order: Sequence[int]) -> Ref:
        if list(order) == sorted(order):
            return x
        return (
            x.transpose(order) if isinstance(x, np.ndarray) else self.add("Transpose", x, perm=tuple(order))
        )

    def cast(self, x: Ref, old: DType, new: DType) -> Ref:
        return x if old == new else self.add("Cast", x, to=CODES[new])

    def count_to(self, stop: int, step: int = 1) -> Ref:
        return self.add("Range", lengths(0), lengths(stop), lengths(step))

    def pad(self, x: Ref, widths: Sequence[tuple[int, int]], fill: Ref | None = None, **mode: str) -> Ref:
        amounts = lengths([before for before, _ in widths] + [after for _, after in widths])
        return self.add("Pad", x, amounts, *(() if fill is None else (fill,)), **mode)

    def drop_unused(self) -> None:
        needed, kept = set(self.outputs), []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(x for x in operation.inputs if isinstance(x, Tensor))
                kept.append(operation)
        self.operations = kept[::-1]

    def form(self) -> list[Any]:
        """Everything but the numbers in the constants, and their lengths."""
        tensors = [*self.inputs, *[x for operation in self.operations for x in operation.outputs]]
        numbers = {tensor: number for number, tensor in enumerate(tensors)}

        def described(x: Ref | None) -> Any:
            return numbers[x] if isinstance(x, Tensor) else None if x is None else (x.dtype.name, x.ndim)

        steps = [(op.kind, [described(x) for x in op.inputs], op.attributes) for op in self.operations]
        return [*steps, ("output", [numbers[x] for x in self.outputs])]
