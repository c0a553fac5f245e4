"""Operators that summarise, compare or quantise arrays, and the gradients that have names of their own."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType, float32
from ..core.errors import ArgumentError
from ..core.values import Array, Spec, Value
from ..ops.reductions import reduce
from ..ops.sampling import clamp
from ..prims import elementwise as e
from ..prims.broadcast import Sum, full
from ..prims.gather import gather
from ..prims.pointwise import cast
from ..prims.reduce import Max, Min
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


@operator("_contrib_quantize", outputs=3)
def quantize(
    data: Value, min_range: Value, max_range: Value, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> tuple[Value, ...]:
    """The numbers and their range. uint8 spans the range, and int8 is symmetric around zero."""
    if out_type == "uint8":
        steps = e.add(e.mul(e.sub(data, min_range), e.div(255, e.sub(max_range, min_range))), 0.5)
        return cast(clamp(steps, 0, 255), dtypes.uint8), min_range, max_range
    reach = e.maximum(e.absolute(min_range), e.absolute(max_range))
    return (
        cast(clamp(e.round_half_away(e.mul(data, e.div(127, reach))), -127, 127), dtypes.int8),
        e.neg(reach),
        reach,
    )


def _range(data: Value, low: float | None, high: float | None) -> tuple[Value, Value]:
    if low is None or high is None:
        return _over_all(Min, data), _over_all(Max, data)
    return full((1,), low, float32), full((1,), high, float32)


@operator("_contrib_quantize_v2", outputs=3)
def quantize_calibrated(
    data: Value,
    *,
    out_type: Literal["auto", "int8", "uint8"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> tuple[Value, ...]:
    unsigned = out_type == "uint8" or (
        out_type == "auto" and min_calib_range is not None and min_calib_range >= 0
    )
    return quantize(
        data, *_range(data, min_calib_range, max_calib_range), out_type="uint8" if unsigned else "int8"
    )


@operator("_contrib_quantize_asym", outputs=("output", "scale", "shift"))
def quantize_asymmetric(
    data: Value, *, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> tuple[Value, ...]:
    low, high = _range(data, min_calib_range, max_calib_range)
    scale = e.div(255, e.sub(high, low))
    shift = e.sub(255, e.mul(high, scale))
    return cast(clamp(e.add(e.add(e.mul(data, scale), shift), 0.5), 0, 255), dtypes.uint8), scale, shift


@operator("_contrib_dequantize")
def dequantize(data: Value, min_range: Value, max_range: Value, *, out_type: DType = float32) -> Value:
    steps, highest = cast(data, float32), dtypes.highest(data.dtype)
    if data.dtype == dtypes.uint8:
        return cast(e.add(e.mul(steps, e.div(e.sub(max_range, min_range), highest)), min_range), out_type)
    return cast(
        e.mul(steps, e.div(e.maximum(e.absolute(min_range), e.absolute(max_range)), highest)), out_type
    )


@operator("_contrib_requantize", outputs=3)
def requantize(
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: Literal["auto", "int8", "uint8"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> tuple[Value, ...]:
    real = dequantize(data, min_range, max_range)
    return quantize_calibrated(
        real, out_type=out_type, min_calib_range=min_calib_range, max_calib_range=max_calib_range
    )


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
