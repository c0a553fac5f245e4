"""Operators that summarise or compare arrays, and the gradients that have names of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError
from ..core.values import Array, Spec, Value
from ..ops.reductions import reduce
from ..prims import elementwise as e
from ..prims.broadcast import Sum
from ..prims.gather import gather
from ..prims.pointwise import cast
from ..prims.reduce import Min
from ..prims.shape import reshape, stop_gradient
from ..transforms.tape import vjp
from .arithmetic import truth
from .attributes import Floats
from .host_calls import HostCall
from .rearranging import at_least_1d
from .selection import as_indices
from .table import define, lookup, operator


def _counts(data: Array, edges: Array) -> Sequence[Array]:
    return np.histogram(data, edges)[:1]


@operator("_histogram", outputs=2, inputs=lambda a: ("data", "bins") if a["bin_cnt"] is None else ("data",))
def histogram(
    data: Value, bins: Value | None = None, *, bin_cnt: int | None = None, range: Floats | None = None
) -> tuple[Value, Value]:
    if bins is None:
        if not bin_cnt or bin_cnt < 1 or range is None or len(range) != 2 or range[0] > range[1]:
            raise ArgumentError(f"cannot make {bin_cnt} bins over the range {range}")
        bins = np.histogram_bin_edges((), bin_cnt, (range[0], range[1]))
    return HostCall(_counts, (Spec((bins.size - 1,), dtypes.int64),))(data, bins)[0], cast(bins, data.dtype)


def _over_all(reducer: Any, x: Value) -> Value:
    return at_least_1d(reduce("the range", reducer, stop_gradient(x), None, False))


@operator("_contrib_allclose")
def allclose(a: Value, b: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Value:
    a, b = cast(a, dtypes.float64), cast(b, dtypes.float64)
    close = e.bitwise_or(
        e.equal(a, b), e.less_equal(e.absolute(e.sub(a, b)), e.add(e.mul(e.absolute(b), rtol), atol))
    )
    if equal_nan:
        close = e.bitwise_or(close, e.bitwise_and(e.not_equal(a, a), e.not_equal(b, b)))
    return reshape(_over_all(Min, cast(close, dtypes.uint8)), ())


@operator("_contrib_getnnz")
def count_nonzero(data: Value, *, axis: int | None = None) -> Value:
    return at_least_1d(reduce("getnnz", Sum, cast(truth(data), dtypes.int64), axis, False))


@operator("_contrib_edge_id")
def edge_id(data: Value, u: Value, v: Value) -> Value:
    found = gather(data, as_indices(u), as_indices(v))
    return e.where(truth(found), found, -1)


def _gradient_of(name: str) -> Callable[..., tuple[Value, ...]]:
    def gradient(*values: Value, **given: Any) -> tuple[Value, ...]:
        """The gradients of the operator's inputs, from those of its outputs followed by its inputs."""
        op = lookup(name)
        attributes = op.parse(given)
        count = len(op.output_names(attributes))

        def forward(*inputs: Value) -> Sequence[Value]:
            found = op.call(inputs, attributes)
            return found if isinstance(found, tuple) else (found,)

        return tuple(vjp(forward, *values[count:])[1](values[:count]))

    return gradient


for _name, _inputs in ("quadratic", 1), ("index_copy", 3), ("hawkesll", 8):
    define(f"_contrib_backward_{_name}", _gradient_of(f"_contrib_{_name}"), outputs=_inputs)
