"""Quantizing a trained model: calibration on sample inputs, and the error of each layer."""

import inspect
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.encoding import Encoding
from ..core.errors import ArgumentError, TransformError
from ..core.interpreter import no_transforms
from ..core.primitive import Composite
from ..core.values import Array, Shape, Spec, Tracer, Value, concrete, spec_of
from ..formats.model import Model
from ..graph.evaluate import evaluate
from ..graph.ir import Graph, Node
from ..ops import whole
from ..ops.histogram import Histogram, least_error_encoding
from ..passes.quantize import (
    Layer,
    Rounded,
    find_layers,
    fold_parameters,
    quantize_layers,
    round_parameters,
    round_trip,
    with_rounded_parameters,
)
from ..prims.bilinear import WithBias
from ..prims.norm import Standardize
from ..prims.quantized import Ties
from ..transforms.tracing import trace
from .compile import Executable

# One array for each input of the model.
Batch: TypeAlias = Sequence[Array]

_BINS, _SUBDIVISIONS = 2048, 128
# Functions that exporters must still be able to see after the graph has been rewritten.
_KEPT_WHOLE = ("average_pool", "adaptive_pool", "resize", "local_response_norm", "group_norm")


@dataclass(frozen=True)
class _Deferred(Composite[Value]):
    """A call of an `exported_whole` function. Operands go where `arguments` has `Ellipsis`."""

    function: Callable[..., Value]
    arguments: tuple[Hashable, ...]

    def decompose(self, *operands: Value) -> Value:
        supply = iter(operands)
        arguments = [next(supply) if item is ... else item for item in self.arguments]
        intercept = whole.interceptor.get()
        if intercept is None or intercept is _defer:
            return self.function(*arguments)
        return intercept(self.function, *arguments)  # type: ignore[no-any-return]

    def infer(self, *operands: Spec) -> Any:
        token = whole.interceptor.set(None)
        try:
            return super().infer(*operands)
        finally:
            whole.interceptor.reset(token)


def _defer(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    arguments = tuple(... if isinstance(arg, np.ndarray | Tracer) else arg for arg in call.args)
    if function.__name__ not in _KEPT_WHOLE or not all(isinstance(arg, Hashable) for arg in arguments):
        return function(*args, **kwargs)
    return _Deferred(function, arguments)(*[arg for arg in call.args if isinstance(arg, np.ndarray | Tracer)])


def _float_graph(model: Model, specs: Sequence[Spec]) -> Graph:
    """The model with its constants and batch norms folded."""
    model.check(specs)
    token = whole.interceptor.set(_defer)
    try:
        with no_transforms():
            return fold_parameters(trace(model.function, specs, _is_kept))
    except TransformError as error:
        raise ArgumentError(
            f"a model whose shapes depend on its inputs' numbers cannot be quantized: {error}"
        ) from None
    finally:
        whole.interceptor.reset(token)


def _is_kept(prim: Any, specs: Sequence[Spec]) -> bool:
    return not isinstance(prim, WithBias | Standardize)


class LayerReport(NamedTuple):
    """An error is the norm of the difference from the float result, as a share of that result's norm."""

    kind: str
    weight_shape: Shape
    is_quantized: bool
    # If this layer alone were quantized, and with all that are.
    own_error: float
    total_error: float


class Quantizer:
    """Calibrates `model` on `batches`. `quantized` is then the model with int8 products.

    Layers are numbered from 0 in running order, and those in `keep_float` are left alone.
    """

    def __init__(
        self, model: Model, batches: Sequence[Batch], ties: Ties = "even", keep_float: Collection[int] = ()
    ) -> None:
        if not batches:
            raise ArgumentError("calibration needs at least one batch of inputs")
        self._model, self._ties = model, ties
        self._graphs: dict[tuple[Spec, ...], tuple[Graph, list[Layer]]] = {}
        self._layers = self._traced(batches[0])[1]
        if not self._layers:
            raise ArgumentError(
                "the model has no float32 convolution or product with constant weights to quantize"
            )
        if unknown := [number for number in keep_float if number not in range(len(self._layers))]:
            raise ArgumentError(f"there is no layer {unknown[0]}: the model has 0 to {len(self._layers) - 1}")
        self._kept = frozenset(keep_float)
        pairs = zip(self._layers, self._input_encodings(batches), strict=True)
        self._rounded = [round_parameters(layer, encoding, layer.bias) for layer, encoding in pairs]
        self._correct_biases(batches)
        self.quantized = replace(model, function=self._run)

    def _traced(self, values: Sequence[Value]) -> tuple[Graph, list[Layer]]:
        specs = tuple(map(spec_of, values))
        if specs not in self._graphs:
            graph = _float_graph(self._model, specs)
            layers = find_layers(graph)
            if self._graphs and [x.weight.shape for x in layers] != [x.weight.shape for x in self._layers]:
                raise ArgumentError(
                    f"with inputs {list(specs)} the model has other layers than in calibration"
                )
            # Each graph holds a copy of the weights.
            self._graphs = {specs: (graph, layers)}
        return self._graphs[specs]

    def _values(
        self, batches: Sequence[Batch], pick: Callable[[Graph, list[Layer]], Sequence[Node]]
    ) -> Iterator[list[Array]]:
        """For each batch, the values of the nodes that `pick` chooses."""
        run: Executable | None = None
        for batch in batches:
            graph, layers = self._traced(batch)
            if run is None or run.graph.inputs != graph.inputs:
                run = Executable(Graph(graph.inputs, tuple(pick(graph, layers))))
            yield list(map(concrete, run(*batch)))

    def _input_encodings(self, batches: Sequence[Batch]) -> list[Encoding]:
        sources = [layer.path[-1] for layer in self._layers]
        firsts = sorted(set(map(sources.index, sources)))
        histograms: dict[int, Histogram] = {}
        for values in self._values(
            batches, lambda graph, layers: [layers[first].path[-1] for first in firsts]
        ):
            for first, value in zip(firsts, values, strict=True):
                if not np.isfinite(value).all():
                    raise ArgumentError(f"the input of layer {first} is not finite on the calibration data")
                # Zeros are stored exactly, whatever the scale.
                if (rest := value[value != 0]).size:
                    known = histograms.get(first)
                    histograms[first] = (
                        known.including(rest, _SUBDIVISIONS) if known else Histogram.of(rest, _BINS)
                    )
        nothing = Histogram(np.ones(1), 0, 1)
        encodings = {first: least_error_encoding(histograms.get(first, nothing)) for first in firsts}
        return [encodings[sources.index(source)] for source in sources]

    def _alone(self, layers: Sequence[Layer]) -> list[Node]:
        """Each layer quantized, on its float input."""
        return [
            with_rounded_parameters(
                layer, rounded, round_trip(layer.product.args[0], rounded.input, self._ties)
            )
            for layer, rounded in zip(layers, self._rounded, strict=True)
        ]

    def _correct_biases(self, batches: Sequence[Batch]) -> None:
        """Rounding shifts each channel's mean, most of all where a filter has few weights. Shift it back."""
        count = len(self._layers)
        shifts: list[list[Array]] = [[] for _ in range(count)]
        for values in self._values(
            batches, lambda graph, layers: [*[x.result for x in layers], *self._alone(layers)]
        ):
            for layer, found, exact, rounded in zip(
                self._layers, shifts, values, values[count:], strict=False
            ):
                others = tuple(axis for axis in range(exact.ndim) if axis != layer.channel_axis)
                found.append((exact - rounded).mean(others, np.float64))
        self._rounded = [
            rounded
            if layer.bias is None
            else round_parameters(layer, rounded.input, layer.bias + np.mean(found, 0))
            for layer, rounded, found in zip(self._layers, self._rounded, shifts, strict=True)
        ]

    def _rewritten(self, graph: Graph, layers: Sequence[Layer], wanted: Sequence[Node]) -> list[Node]:
        pairs: list[tuple[Layer, Rounded]] = list(zip(layers, self._rounded, strict=True))
        new = quantize_layers(
            graph, [pair for at, pair in enumerate(pairs) if at not in self._kept], self._ties
        )
        return [new[node] for node in wanted]

    def _run(self, *values: Value) -> Sequence[Value]:
        graph, layers = self._traced(values)
        return evaluate(Graph(graph.inputs, tuple(self._rewritten(graph, layers, graph.outputs))), values)

    def report(self, batches: Sequence[Batch]) -> list[LayerReport]:
        """The errors of each layer on `batches`."""

        def pick(graph: Graph, layers: list[Layer]) -> list[Node]:
            results = [layer.result for layer in layers]
            return [*results, *self._alone(layers), *self._rewritten(graph, layers, results)]

        count = len(self._layers)
        energies = np.zeros((count, 3))
        for values in self._values(batches, pick):
            for number in range(count):
                exact, alone, together = values[number::count]
                parts = exact, alone - exact, together - exact
                energies[number] += [np.square(part).sum(dtype=np.float64) for part in parts]
        return [
            LayerReport(
                getattr(layer.product.op, "name", ""),
                layer.weight.shape,
                number not in self._kept,
                *[math.sqrt(error / signal) if signal else 0.0 for error in errors],
            )
            for number, (layer, (signal, *errors)) in enumerate(zip(self._layers, energies, strict=True))
        ]
