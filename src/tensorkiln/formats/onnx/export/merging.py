"""One ONNX graph for drafts of one form, whose constants may differ."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ....core import dtypes
from ....core.values import Array
from ...errors import UnsupportedModelError
from ..tensors import CODES
from .draft import Draft, Operation, Tensor, lengths
from .formulas import Formula, Series, integer_formulas, real_formulas

# Larger constants that differ are explained as a whole or not at all.
_MAX_LISTED = 64


def _same_memory(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and a.__array_interface__ == b.__array_interface__


def _equal(a: Array, b: Array) -> bool:
    return _same_memory(a, b) or (a.shape == b.shape and a.tobytes() == b.tobytes())


class Merger:
    """Writes the nodes and the initializers of `graph`."""

    def __init__(
        self, graph: onnx.GraphProto, drafts: Sequence[Draft], inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.graph, self.drafts = graph, drafts
        self.names = dict(zip([*drafts[0].inputs, *drafts[0].outputs], [*inputs, *outputs], strict=True))
        self._taken, self._numbers = {*inputs, *outputs}, itertools.count()
        # Each series of lengths, with the first tensor and axis that has it.
        self._axes: dict[Series, tuple[str, int]] = {}
        # Those of the first input of the operation that is being written.
        self._near: list[Series] = []
        self._written: dict[Any, str] = {}

    def write(self) -> None:
        for tensors in zip(*[draft.inputs for draft in self.drafts], strict=True):
            self._note_lengths(tensors)
        for versions in zip(*[draft.operations for draft in self.drafts], strict=True):
            first = versions[0]
            shapes = [getattr(x, "shape", None) or () for version in versions for x in version.inputs[:1]]
            self._near = [series for series in zip(*shapes, strict=False) if series in self._axes]
            inputs = [self._input(versions, position) for position in range(len(first.inputs))]
            outputs = [
                self.names.get(x) or self.names.setdefault(x, self._name(first.kind)) for x in first.outputs
            ]
            self.graph.node.append(
                helper.make_node(first.kind, inputs, outputs, self._name("node"), **first.attributes)
            )
            for tensors in zip(*[version.outputs for version in versions], strict=True):
                self._note_lengths(tensors)

    def _name(self, stem: str) -> str:
        return next(name for n in self._numbers if (name := f"{stem.lower()}_{n}") not in self._taken)

    def _note_lengths(self, tensors: Sequence[Tensor]) -> None:
        for axis, series in enumerate(zip(*[tensor.shape or () for tensor in tensors], strict=False)):
            if len(set(series)) > 1:
                self._axes.setdefault(series, (self.names[tensors[0]], axis))

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        key = (kind, inputs, tuple(attributes.items()))
        if key not in self._written:
            self._written[key] = name = self._name(kind)
            self.graph.node.append(helper.make_node(kind, inputs, [name], self._name("node"), **attributes))
        return self._written[key]

    def _constant(self, array: Array) -> str:
        place = array.tobytes() if array.size <= _MAX_LISTED else (array.ctypes.data, array.strides)
        key = (array.dtype, array.shape, place)
        if key not in self._written:
            self._written[key] = name = self._name("constant")
            self.graph.initializer.add(
                name=name, data_type=CODES[array.dtype], dims=array.shape, raw_data=array.tobytes()
            )
        return self._written[key]

    def _input(self, versions: Sequence[Operation], position: int) -> str:
        refs: list[Any] = [version.inputs[position] for version in versions]
        if not isinstance(refs[0], np.ndarray):
            return "" if refs[0] is None else self.names[refs[0]]
        kind = versions[0].kind
        if kind == "Reshape" and position == 1 and not versions[0].attributes:
            refs = _relative_shapes(refs, [version.inputs[0] for version in versions])
        if all(_equal(refs[0], other) for other in refs[1:]):
            return self._constant(refs[0])
        found = self._listed(refs) or self._evenly_spaced(refs)
        if found is None:
            raise UnsupportedModelError(
                f"an operand of {kind} depends on the dynamic axes in a way that cannot be exported; "
                "give fewer axes as dynamic"
            )
        return found

    def _listed(self, arrays: Sequence[Array]) -> str | None:
        """A few numbers, each with a formula of its own."""
        first = arrays[0]
        if first.size > _MAX_LISTED or any(array.shape != first.shape for array in arrays):
            return None
        formulas = [
            self._formula(series, first.dtype)
            for series in zip(*[a.ravel().tolist() for a in arrays], strict=True)
        ]
        if None in formulas:
            return None
        joined = (
            self._node("Concat", *map(self._value, formulas), axis=0)
            if first.size > 1
            else self._value(formulas[0])
        )
        if first.ndim != 1:
            joined = self._node("Reshape", joined, self._constant(lengths(first.shape)))
        return joined if first.dtype == dtypes.int64 else self._node("Cast", joined, to=CODES[first.dtype])

    def _evenly_spaced(self, arrays: Sequence[Array]) -> str | None:
        """Arrays of changing shape that are filled with one number, or count evenly."""
        dtype = arrays[0].dtype
        if dtype == dtypes.bool_ or min(array.size for array in arrays) < 2:
            return None
        wide = dtypes.float64 if dtype in dtypes.FLOATS else dtypes.int64
        flats = [array.ravel().astype(wide) for array in arrays]
        steps = [(flat[-1] - flat[0]) / (flat.size - 1) for flat in flats]
        for flat, step in zip(flats, steps, strict=True):
            if not np.allclose(flat, flat[0] + step * np.arange(flat.size), 0, 1e-6 * abs(step) * flat.size):
                return None
        first = self._formula(tuple(flat[0].item() for flat in flats), dtype)
        spacing = self._formula(tuple(np.array(steps).astype(wide).tolist()), dtype)
        shape = self._listed([lengths(array.shape) for array in arrays])
        if first is None or spacing is None or shape is None:
            return None
        if spacing == 0:
            return self._node("Cast", self._node("Expand", self._value(first), shape), to=CODES[dtype])
        size = self._node("ReduceProd", shape, keepdims=0)
        counted = self._node("Range", self._constant(lengths(0)), size, self._constant(lengths(1)))
        scaled = self._node("Mul", self._node("Cast", counted, to=CODES[wide]), self._value(spacing))
        return self._node(
            "Cast",
            self._node("Reshape", self._node("Add", scaled, self._value(first)), shape),
            to=CODES[dtype],
        )

    def _formula(self, series: Series, dtype: dtypes.DType) -> Formula | None:
        real = dtype in dtypes.FLOATS
        if len(set(series)) == 1:
            return float(series[0]) if real else int(series[0])
        if real:
            return next(
                real_formulas(series, list(self._axes), 1e-3 if dtype in dtypes.HALVES else 1e-6), None
            )
        return next(integer_formulas(series, list(self._axes), self._near), None)

    def _value(self, formula: Any) -> str:
        """The name of a vector of one int64 or float64."""
        match formula:
            case "Length", series:
                name, axis = self._axes[series]
                return self._node("Gather", self._node("Shape", name), self._constant(lengths([axis])))
            case "Cast", operand:
                return self._node("Cast", self._value(operand), to=CODES[dtypes.float64])
            case kind, left, right:
                return self._node(kind, self._value(left), self._value(right))
        return self._constant(
            np.array([formula], dtypes.float64 if isinstance(formula, float) else dtypes.int64)
        )


def _relative_shapes(targets: Sequence[Array], operands: Sequence[Any]) -> list[Array]:
    """Where it can, a reshape says "as the operand" by 0 and "the rest" by -1, and is then a constant."""
    table, varying = np.array(targets), []
    for axis, series in enumerate(table.T.tolist()):
        if len(set(series)) > 1:
            if all((x.shape or ())[axis : axis + 1] == (n,) for x, n in zip(operands, series, strict=True)):
                table[:, axis] = 0
            else:
                varying.append(axis)
    if varying and -1 not in table:
        table[:, varying[-1]] = -1
    return list(table)
