"""Tracing a model for ONNX or MXNet, which have operators for some functions of several primitives."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import TransformError
from ..core.interpreter import no_transforms
from ..core.primitive import Composite
from ..core.values import Spec, Value
from ..graph.ir import Graph
from ..ops.whole import interceptor
from ..prims.slicing import Slice
from ..transforms.tracing import trace
from .errors import UnsupportedModelError
from .model import Model

_KEPT = (
    "average_pool",
    "constant_pad",
    "local_response_norm",
    "resize",
    "average_pool_rounding_up",
    "max_pool_rounding_up",
)
_WHOLE = (None, None, None)


@dataclass(frozen=True)
class WholeCall(Composite[Value]):
    """`function(x, *arguments)`. It exists only in graphs that are being exported."""

    function: Callable[..., Value]
    arguments: tuple[Any, ...]

    def decompose(self, x: Value) -> Value:
        return self.function(x, *self.arguments)


def sliced(x: Value, bounds: Sequence[tuple[int | None, int | None, int | None]]) -> Value:
    """`x` with a Python slice, given as (start, stop, step), on each axis."""
    region = tuple(range(length)[slice(*each)] for length, each in zip(x.shape, bounds, strict=True))
    return x if region == tuple(map(range, x.shape)) else Slice(region)(x)


def _take(take: Callable[..., Value], x: Value, index: Sequence[Any]) -> Value:
    """Forward slices keep their bounds as they were written, since a short axis would hide them."""
    if not all(item is None or item is ... or type(item) in (int, slice) for item in index):
        return take(x, index)
    used = sum(type(item) in (int, slice) for item in index)
    if used > x.ndim or sum(item is ... for item in index) > 1:
        return take(x, index)
    bounds: list[tuple[Any, ...]] = [_WHOLE] * x.ndim
    rest, axis = list(index), 0
    for place, item in enumerate(index):
        if type(item) is slice:
            given = item.start, item.stop, item.step
            if all(n is None or type(n) is int for n in given) and (item.step is None or item.step > 0):
                bounds[axis], rest[place] = given, slice(None)
        axis += x.ndim - used if item is ... else item is not None
    return take(x if set(bounds) <= {_WHOLE} else WholeCall(sliced, (tuple(bounds),))(x), rest)


def _intercept(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if function.__name__ == "take":
        return _take(function, *args, **kwargs)
    if function.__name__ not in _KEPT:
        return function(*args, **kwargs)
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return WholeCall(function, call.args[1:])(call.args[0])


def trace_for_export(
    model: Model, specs: Sequence[Spec], keep: Callable[[Composite[Any], Sequence[Spec]], bool]
) -> Graph:
    """Composites that `keep` turns down, whole calls among them, are decomposed."""
    token = interceptor.set(_intercept)
    try:
        with no_transforms():
            return trace(model.function, specs, keep)
    except TransformError as error:
        raise UnsupportedModelError(
            f"a model whose shapes or branches depend on its inputs' numbers cannot be exported: {error}"
        ) from error
    finally:
        interceptor.reset(token)
