"""Exporting a model, after tracing it at several lengths of its dynamic axes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from ....core import dtypes
from ....core.errors import ArgumentError
from ....core.interpreter import no_transforms
from ....core.values import Spec, concrete
from ....graph.ir import Graph
from ...errors import UnsupportedModelError
from ...model import Dimension, Model
from ..reader import from_proto
from ..tensors import CODES
from .draft import Draft
from .merging import Merger
from .tracing import drafted, traced

DEFAULT_OPSET = 17
OPSETS = range(11, 24)

# With fewer, the parities of unrelated lengths in a deep network agree by chance.
_PROBES = 16
_ENOUGH_PROBES = 4
# Added to a length, they reach past the usual limits and leave all sorts of remainders.
_IRREGULAR = (269, 11, 28, 50, 87, 118, 165, 200)
# Lengths up to this are taken for batches, which stay small since some probes are run on numbers.
_BATCH = 4
# Lengths to start from where the caller gives none.
_GUESSES = (4, 32, 224)
# What a model raises for shapes that it does not take.
_REFUSALS = (ValueError, AssertionError, IndexError, RuntimeError)


class _Probe(NamedTuple):
    lengths: dict[str, int]
    graph: Graph
    draft: Draft


def to_proto(
    model: Model, shapes: Mapping[str, Sequence[int]] | None = None, opset: int = DEFAULT_OPSET
) -> onnx.ModelProto:
    """The model in ONNX's operators.

    Axes that its inputs leave open are dynamic; those of one name have one length. `shapes` gives, by the
    name of an input, an example that the model takes.
    """
    if opset not in OPSETS:
        raise ArgumentError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}")
    if "" in (names := [*model.input_names, *model.outputs]) or len(set(names)) < len(names):
        raise ArgumentError(f"inputs and outputs need names of their own, not {names}")
    prober = _Prober(model, shapes or {}, opset)
    probes = [prober.example, *prober.variations()]
    forms = [probe.draft.form() for probe in probes]
    usual = max(forms, key=forms.count)
    alike = [probe for probe, form in zip(probes, forms, strict=True) if form == usual]
    if len(probes) > 1 and len(alike) < _ENOUGH_PROBES:
        raise _changes_form(prober)
    # Where an axis has length 1, a broadcast or a reshape may be left out by chance.
    trusted = [probe for probe in alike if 1 not in probe.lengths.values()]
    proto = _merged(prober, trusted)
    checked: list[Any] = []
    for probe, form in sorted(
        zip(probes, forms, strict=True), key=lambda p: math.prod(p[0].lengths.values())
    ):
        # The smallest probe of each other form speaks for the rest.
        if probe is prober.example or form not in [usual, *checked]:
            checked.append(form)
            if not any(probe is other for other in trusted) and not _agrees(
                proto, model, prober.specs(probe.lengths)
            ):
                raise _changes_form(prober)
    return proto


def _changes_form(prober: "_Prober") -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the model does other operations, not only larger ones, when the dynamic axes "
        f"{list(prober.example.lengths)} change; give fewer axes as dynamic"
    )


def _candidates(n: int) -> Iterator[int]:
    """Odd and even lengths, far enough apart to change what strides leave of them. Few are smaller."""
    first = [
        n + 1,
        n - 1,
        2 * n + 3,
        n + 6,
        2 * n,
        3 * n + 13,
        2 * n + 21,
        *[n + more for more in _IRREGULAR if n > _BATCH],
        3 * n,
        4 * n + 2,
        *[k * n for k in range(4, 10)],
    ]
    smaller = [n // 2, n - 6, n // 3 + 1, n - 3, n // 4, 3 * n // 4, n // 8, 3, 2]
    return (length for length in dict.fromkeys(first + smaller) if length > 1 and length != n)


class _Prober:
    def __init__(self, model: Model, shapes: Mapping[str, Sequence[int]], opset: int) -> None:
        self.model, self.opset = model, opset
        self.dimensions: list[tuple[int | str, ...]] = []
        given: dict[str, int] = {}
        for entry, spec in zip(model.inputs, model.specs(shapes), strict=True):
            declared: Sequence[Dimension] = (
                entry.shape if entry.shape and len(entry.shape) == spec.ndim else spec.shape
            )
            row = tuple(
                length if isinstance(dimension, int) else dimension or f"{entry.name}_{axis}"
                for axis, (dimension, length) in enumerate(zip(declared, spec.shape, strict=True))
            )
            self.dimensions.append(row)
            for name, length in zip(row, spec.shape, strict=True):
                if (
                    isinstance(name, str)
                    and entry.name in shapes
                    and given.setdefault(name, length) != length
                ):
                    raise ArgumentError(f"the axes called {name!r} have lengths {given[name]} and {length}")
        names = dict.fromkeys(name for row in self.dimensions for name in row if isinstance(name, str))
        starts = [{name: given.get(name, guess) for name in names} for guess in _GUESSES]
        start = starts[0] if len(given) == len(names) else next(filter(self._takes, starts), starts[0])
        self.example = self._probe(start)

    def specs(self, lengths: Mapping[str, int]) -> list[Spec]:
        return [
            Spec(tuple(lengths[n] if isinstance(n, str) else n for n in row), entry.dtype)
            for row, entry in zip(self.dimensions, self.model.inputs, strict=True)
        ]

    def _probe(self, lengths: dict[str, int]) -> _Probe:
        graph = traced(self.model, self.specs(lengths), self.opset)
        if len(graph.outputs) != len(self.model.outputs):
            raise ArgumentError(
                f"there are {len(graph.outputs)} outputs, but the names {list(self.model.outputs)}"
            )
        return _Probe(lengths, graph, drafted(graph, self.opset))

    def _takes(self, lengths: Mapping[str, int]) -> bool:
        try:
            traced(self.model, self.specs(lengths), self.opset)
        except _REFUSALS:
            return False
        return True

    def _choices(self, name: str) -> list[int]:
        start = self.example.lengths
        found: list[int] = []
        for length in _candidates(start[name]):
            if len(found) < _PROBES and self._takes({**start, name: length}):
                found.append(length)
        if len(found) < _ENOUGH_PROBES:
            raise UnsupportedModelError(
                f"axis {name!r} cannot be dynamic: the model takes hardly any length but {start[name]}; "
                "axes that must have one length need one name"
            )
        return found

    def variations(self) -> Iterator[_Probe]:
        """Each changes every dynamic axis, and no two axes move in step."""
        choices = {name: self._choices(name) for name in self.example.lengths}
        generator = np.random.default_rng(0)
        orders = {
            name: np.resize(generator.permutation(found), _PROBES).tolist() for name, found in choices.items()
        }
        for lengths in dict.fromkeys(zip(*orders.values(), strict=True)):
            try:
                yield self._probe(dict(zip(orders, lengths, strict=True)))
            except _REFUSALS:
                continue


def _merged(prober: _Prober, probes: Sequence[_Probe]) -> onnx.ModelProto:
    model, opsets = prober.model, [helper.make_opsetid("", prober.opset)]
    if prober.example.lengths and len(probes) < _ENOUGH_PROBES:
        raise _changes_form(prober)
    proto = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets), opset_import=opsets, producer_name="tensorkiln"
    )
    proto.graph.name = "model"
    for entry, row in zip(model.inputs, prober.dimensions, strict=True):
        proto.graph.input.append(helper.make_tensor_value_info(entry.name, CODES[entry.dtype], row))
    names = {tuple(probe.lengths[name] for probe in probes): name for name in prober.example.lengths}
    for position, name in enumerate(model.outputs):
        specs = [probe.graph.outputs[position].spec for probe in probes]
        shape = [
            int(series[0]) if len(set(series)) == 1 else names.setdefault(series, f"{name}_{axis}")
            for axis, series in enumerate(zip(*[spec.shape for spec in specs], strict=True))
        ]
        proto.graph.output.append(helper.make_tensor_value_info(name, CODES[specs[0].dtype], shape))
    Merger(proto.graph, [probe.draft for probe in probes], model.input_names, model.outputs).write()
    return proto


def _agrees(proto: onnx.ModelProto, model: Model, specs: Sequence[Spec]) -> bool:
    """Whether the export computes what the model does, at shapes that it was not made from."""
    generator = np.random.default_rng(0)
    values = [
        np.asarray(
            generator.uniform(0.1, 1, spec.shape) if spec.dtype in dtypes.FLOATS else np.ones(spec.shape)
        ).astype(spec.dtype)
        for spec in specs
    ]
    with no_transforms():
        try:
            pairs = list(zip(from_proto(proto).function(*values), model.function(*values), strict=True))
        except _REFUSALS:
            return False
    for ours, theirs in pairs:
        got, wanted = (concrete(value).astype(float) for value in (ours, theirs))
        tolerance = (3e-2 if theirs.dtype in dtypes.HALVES else 1e-3) * np.abs(
            wanted[np.isfinite(wanted)]
        ).max(initial=0)
        if got.shape != wanted.shape or not np.allclose(got, wanted, 0, tolerance + 1e-6, equal_nan=True):
            return False
    return True
