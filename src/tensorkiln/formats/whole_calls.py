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
from ..transforms.tracing import trace
from .errors import UnsupportedModelError
from .model import Model

_KEPT = ("average_pool", "local_response_norm", "resize", "average_pool_rounding_up", "max_pool_rounding_up")


@dataclass(frozen=True)
class WholeCall(Composite[Value]):
    """`function(x, *arguments)`. It exists only in graphs that are being exported."""

    function: Callable[..., Value]
    arguments: tuple[Any, ...]

    def decompose(self, x: Value) -> Value:
        return self.function(x, *self.arguments)


def _intercept(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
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
