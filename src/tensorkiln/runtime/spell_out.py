"""Searches and running sums as reductions and elementwise operations, for where NumPy cannot run them."""

from collections.abc import Sequence
from typing import Any

from ..core import dtypes
from ..core.interpreter import Interpreter
from ..core.primitive import Primitive
from ..core.values import Value
from ..graph.evaluate import evaluate
from ..graph.ir import Graph
from ..prims.broadcast import full
from ..prims.elementwise import add, bitwise_and, bitwise_or, equal, mod, not_equal, where
from ..prims.gather import positions
from ..prims.pointwise import cast, widen
from ..prims.ranking import TopK
from ..prims.reduce import ArgExtreme, CumSum, Max, Min
from ..prims.slicing import Concat, pad, slice_axis
from ..transforms.tracing import trace

# Each of the top elements takes a pass over all.
MOST_RANKS = 64


def spell_out(graph: Graph) -> Graph:
    def function(*values: Value) -> Sequence[Value]:
        with _Spelling().active():
            return evaluate(graph, values)

    return trace(function, [node.spec for node in graph.inputs])


class _Spelling(Interpreter):
    name = "spelling out"
    sees_constants = True

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        match prim:
            case ArgExtreme(axis=axis, largest=largest):
                return _first_extreme(_comparable(args[0]), axis, largest)
            case TopK(count=count, largest=largest) if 0 < count <= MOST_RANKS:
                return _top(_comparable(args[0]), count, largest)
            case CumSum(axis=axis, reverse=reverse):
                return cast(_running_sum(widen(args[0]), axis, reverse), args[0].dtype)
        return prim(*args)


def _comparable(x: Value) -> Value:
    return cast(x, dtypes.int32) if x.dtype == dtypes.bool_ else widen(x)


def _first_extreme(x: Value, axis: int, largest: bool) -> Value:
    found = bitwise_or(equal(x, (Max if largest else Min)((axis,))(x)), not_equal(x, x))
    return Min((axis,))(where(found, positions(x.shape, axis), x.shape[axis]))


def _top(x: Value, count: int, largest: bool) -> Value:
    last, length = x.ndim - 1, x.shape[-1]
    place, left = positions(x.shape, last), full(x.shape, True, dtypes.bool_)
    picks = []
    for _ in range(count):
        if largest:
            peak = Max((last,))(where(left, x, dtypes.lowest(x.dtype)))
            found = bitwise_and(left, bitwise_or(equal(x, peak), not_equal(x, x)))
            pick = Max((last,))(where(found, place, -1))
        else:
            # NaN comes last, so its positions count from `length`.
            least = Min((last,))(where(bitwise_and(left, equal(x, x)), x, dtypes.highest(x.dtype)))
            rank = where(left, where(equal(x, least), place, add(place, length)), 2 * length)
            pick = mod(Min((last,))(rank), length)
        picks.append(pick)
        left = bitwise_and(left, not_equal(place, pick))
    return Concat(last)(*picks)


def _running_sum(x: Value, axis: int, reverse: bool) -> Value:
    """Each round adds the sums from twice as far away."""
    length, distance = x.shape[axis], 1
    while distance < length:
        kept = range(distance, length) if reverse else range(length - distance)
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, distance) if reverse else (distance, 0)
        x, distance = add(x, pad(slice_axis(x, axis, kept), widths)), 2 * distance
    return x
