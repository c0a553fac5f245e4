"""Recognising the layer norm and GELU that exporters spell out operator by operator.

A pattern is a name that stands for any value, a number that stands for a scalar constant, or a tuple of an
operator and the patterns of its inputs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core.shapes import broadcast_shapes, check_axes
from ...core.values import Value
from ...ops.norms import normalize
from ...prims.activations import gelu
from ...prims.broadcast import broadcast_to
from ...prims.elementwise import add, mul
from .program import Step

_Pattern: TypeAlias = str | float | tuple[Any, ...]
# Names in the pattern to names in the graph. The steps that were matched are listed under None.
_Match: TypeAlias = dict[str | None, Any]

_GATES = [
    ("Add", ("Erf", scaled), 1.0) for scaled in (("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5)))
]
_GELUS = [
    pattern
    for gate in _GATES
    for pattern in (
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", "x", ("Mul", gate, 0.5)),
    )
]
_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_NORMS = [
    pattern
    for square in (("Pow", _CENTRED, 2.0), ("Mul", _CENTRED, _CENTRED))
    for plain in [("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", square), "eps")))]
    for pattern in (("Add", ("Mul", plain, "weight"), "bias"), plain)
]


def recognise(steps: Sequence[Step], constants: Mapping[str, Any]) -> list[Step]:
    """`steps`, with the last step of each pattern replaced. The others may then be unused."""
    matcher = _Matcher(steps, constants)
    return [matcher.gelu(step) or matcher.layer_norm(step) or step for step in steps]


def _layer_norm(x: Value, *affine: Value, axes: Sequence[int], eps: float) -> Value:
    found = check_axes("layer norm", axes, x.shape)
    if not affine:
        return normalize(x, found, None, None, eps)[0]
    shape = broadcast_shapes("layer norm", *[value.shape for value in affine])
    if broadcast_shapes("layer norm", shape, x.shape) != x.shape:
        return add(mul(_layer_norm(x, axes=axes, eps=eps), affine[0]), affine[1])
    return normalize(x, found, broadcast_to(affine[0], shape), broadcast_to(affine[1], shape), eps)[0]


class _Matcher:
    def __init__(self, steps: Sequence[Step], constants: Mapping[str, Any]) -> None:
        self.producers = {step.outputs[0]: step for step in steps if step.outputs}
        self.constants = constants

    def gelu(self, step: Step) -> Step | None:
        for match in self._matches(_GELUS, step):
            return Step("Gelu", gelu, (match["x"],), step.outputs, name=step.name)
        return None

    def layer_norm(self, step: Step) -> Step | None:
        for match in self._matches(_NORMS, step):
            axes = {self._kept_axes(mean) for mean in match[None] if mean.op == "ReduceMean"}
            eps = self._scalar(match["eps"])
            if len(axes) == 1 and (only := axes.pop()) and eps is not None:
                inputs = tuple(match[name] for name in ("x", "weight", "bias") if name in match)
                attributes = {"axes": only, "eps": eps}
                return Step("LayerNormalization", _layer_norm, inputs, step.outputs, attributes, step.name)
        return None

    def _kept_axes(self, mean: Step) -> tuple[int, ...]:
        """The axes of a mean that keeps them, or () if it does not or they are not known."""
        axes = self.constants.get(mean.inputs[1]) if len(mean.inputs) > 1 else mean.attributes.get("axes")
        return (
            () if axes is None or not mean.attributes.get("keepdims", 1) else tuple(np.ravel(axes).tolist())
        )

    def _scalar(self, name: str) -> float | None:
        value = self.constants.get(name)
        return float(value) if isinstance(value, np.ndarray) and not value.ndim else None

    def _matches(self, patterns: Sequence[_Pattern], step: Step) -> Iterator[_Match]:
        if step.op in ("Add", "Mul", "Div"):
            for pattern in patterns:
                yield from self._match(pattern, step.outputs[0], {None: ()})

    def _match(self, pattern: _Pattern, name: str, match: _Match) -> Iterator[_Match]:
        if isinstance(pattern, str):
            if match.get(pattern, name) == name:
                yield {**match, pattern: name}
        elif not isinstance(pattern, tuple):
            if (number := self._scalar(name)) is not None and math.isclose(number, pattern, rel_tol=1e-6):
                yield match
        elif (step := self.producers.get(name)) and step.op == pattern[0] and "axis" not in step.attributes:
            for inputs in (step.inputs, step.inputs[::-1]) if step.op in ("Add", "Mul") else (step.inputs,):
                for first in self._match(pattern[1], inputs[0], {**match, None: (*match[None], step)}):
                    yield from self._match(pattern[2], inputs[1], first) if len(pattern) > 2 else (first,)
