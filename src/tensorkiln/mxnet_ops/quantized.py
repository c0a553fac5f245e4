"""Operators on integers that stand for real numbers. Each such array comes with the two ends of its range.

They follow MXNet's MKL-DNN build, for which int8 files were calibrated: zero stands for zero, and the
farther end of the range for half a step past the largest integer.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ..core import dtypes
from ..core.dtypes import DType, float32, int8, int32, uint8
from ..core.errors import ArgumentError, DTypeError
from ..core.values import Shape, Spec, Value, scalar, spec_of
from ..ops.quantized import integer_product
from ..ops.rearrange import concat
from ..ops.reductions import reduce
from ..ops.sampling import clamp
from ..prims import elementwise as e
from ..prims.broadcast import full
from ..prims.conv import Conv
from ..prims.matmul import MatMul
from ..prims.pointwise import cast
from ..prims.quantized import BYTES, ROUNDINGS
from ..prims.reduce import Max, Min
from ..prims.shape import reshape, stop_gradient
from . import normalization, pooling, rearranging, selection, sequences  # noqa: F401
from .layers import to_front, to_layout, window_of
from .table import PREDICTING, Attributes, Operator, Shapes, define, lookup, operator

OutType: TypeAlias = Literal["auto", "int8", "uint8"]
RANGED = "output", "min_output", "max_output"
LEVELS = {int8: 127.5, uint8: 255.5, int32: 2147483647.0}
# A range of no width would divide by zero.
LEAST_REACH = 1e-30


class Ranged(NamedTuple):
    integers: Value
    low: Value
    high: Value

    @property
    def reach(self) -> Value:
        return _reach(self.low, self.high)

    @property
    def step(self) -> Value:
        """The real number that 1 stands for."""
        if self.integers.dtype not in LEVELS:
            raise DTypeError(f"a quantized array is int8, uint8 or int32, not {self.integers.dtype}")
        return e.div(self.reach, LEVELS[self.integers.dtype])

    @property
    def whole_step(self) -> Value:
        """The step where the range ends at the largest integer, as some operators take it."""
        return e.div(self.reach, dtypes.highest(self.integers.dtype))

    def real(self) -> Value:
        return e.mul(cast(self.integers, float32), self.step)


def _reach(low: Value, high: Value) -> Value:
    return e.maximum(reshape(e.maximum(e.absolute(low), e.absolute(high)), ()), LEAST_REACH)


def _around_zero(reach: Value) -> tuple[Value, Value]:
    return reshape(e.neg(reach), (1,)), reshape(reach, (1,))


def rounded(steps: Value, dtype: DType) -> Value:
    """The nearest integers, saturating."""
    if dtype not in BYTES:
        return cast(clamp(e.round_half_even(steps), -(2**31), 2**31 - 128), dtype)
    ends = scalar(dtypes.lowest(dtype), float32), scalar(dtypes.highest(dtype), float32)
    return ROUNDINGS["even", dtype](cast(steps, float32), *ends, scalar(0, int32))


def stored(real: Value, dtype: DType, low: Value, high: Value, levels: float | None = None) -> Ranged:
    scale = e.div(levels or LEVELS[dtype], _reach(low, high))
    return Ranged(rounded(e.mul(cast(real, float32), scale), dtype), low, high)


def range_of(data: Value, low: float | None, high: float | None) -> tuple[Value, Value]:
    """The calibrated range, or else that of `data`."""
    if low is not None and high is not None:
        return full((1,), low, float32), full((1,), high, float32)
    least, most = (reduce("the range", r, stop_gradient(data), None, False) for r in (Min, Max))
    return reshape(cast(least, float32), (1,)), reshape(cast(most, float32), (1,))


def _chosen(out_type: OutType, low: float | None) -> DType:
    return uint8 if out_type == "uint8" or (out_type == "auto" and low is not None and low >= 0) else int8


def _span(dtype: DType, low: Value, high: Value) -> tuple[Value, Value]:
    return (low, high) if dtype == uint8 else _around_zero(_reach(low, high))


def _with_types(first: Callable[[Attributes], DType | None]) -> dict[str, Any]:
    return {"outputs": RANGED, "output_dtypes": lambda a, given: (first(a) or given, float32, float32)}


@operator("_contrib_quantize", **_with_types(lambda a: dtypes.canonical(a["out_type"])))
def quantize(
    data: Value, min_range: Value, max_range: Value, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> Ranged:
    dtype = _chosen(out_type, None)
    return stored(data, dtype, *_span(dtype, min_range, max_range), dtypes.highest(dtype))


@operator("_contrib_quantize_v2", **_with_types(lambda a: _chosen(a["out_type"], a["min_calib_range"])))
def quantize_calibrated(
    data: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Ranged:
    if data.dtype in BYTES:
        if min_calib_range is None or max_calib_range is None:
            min_calib_range, max_calib_range = (0, 255.5) if data.dtype == uint8 else (-127.5, 127.5)
        return Ranged(data, *range_of(data, min_calib_range, max_calib_range))
    dtype = _chosen(out_type, min_calib_range)
    return stored(data, dtype, *_span(dtype, *range_of(data, min_calib_range, max_calib_range)))


@operator(
    "_contrib_quantize_asym",
    outputs=("output", "scale", "shift"),
    output_dtypes=lambda a, given: (uint8, float32, float32),
)
def quantize_asymmetric(
    data: Value, *, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> tuple[Value, ...]:
    low, high = range_of(data, min_calib_range, max_calib_range)
    scale = e.div(255, e.sub(high, low))
    shift = e.sub(255, e.mul(high, scale))
    return cast(clamp(e.add(e.add(e.mul(data, scale), shift), 0.5), 0, 255), uint8), scale, shift


def _ends_are_floats(*names: str) -> dict[str, Any]:
    """The rules of an operator whose inputs of these names are the ends of ranges."""
    return {
        "shapes": lambda a, shapes: dict.fromkeys(names, (1,)),
        "dtypes": lambda a, first: dict.fromkeys(names, float32),
    }


_ONE_RANGE = _ends_are_floats("min_range", "max_range")
_TWO_RANGES = _ends_are_floats("lhs_min", "lhs_max", "rhs_min", "rhs_max")


@operator("_contrib_dequantize", output_dtypes=lambda a, given: (a["out_type"],), **_ONE_RANGE)
def dequantize(data: Value, min_range: Value, max_range: Value, *, out_type: DType = float32) -> Value:
    return cast(Ranged(data, min_range, max_range).real(), out_type)


@operator(
    "_contrib_requantize", **_with_types(lambda a: _chosen(a["out_type"], a["min_calib_range"])), **_ONE_RANGE
)
def requantize(
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Ranged:
    real, dtype = Ranged(data, min_range, max_range).real(), _chosen(out_type, min_calib_range)
    low, high = _around_zero(_reach(*range_of(real, min_calib_range, max_calib_range)))
    return stored(real, dtype, e.mul(low, 0) if dtype == uint8 else low, high, dtypes.highest(dtype))


def product_sums(plain: Operator, attributes: Attributes, data: Value, weight: Value) -> Value:
    """A convolution or a dense layer of 8-bit operands without its bias, exactly, in int32."""
    if data.dtype not in BYTES or weight.dtype != int8:
        raise DTypeError(f"needs 8-bit data and int8 weights, not {spec_of(data)} and {spec_of(weight)}")
    specs = [Spec(x.shape, float32) for x in (data, weight)]
    (result,) = plain.infer(specs, {**attributes, "no_bias": True})
    if plain.name == "FullyConnected":
        rows = reshape(data, (result.size // max(weight.shape[0], 1), weight.shape[1]))
        return reshape(integer_product(MatMul(False, True), rows, weight), result.shape)
    window, layout = (
        window_of(*map(attributes.get, ("kernel", "stride", "dilate", "pad"))),
        attributes["layout"],
    )
    operands = to_front(data, layout), to_front(weight, layout)
    return to_layout(integer_product(Conv(window, attributes["num_group"]), *operands), layout)


def along_channels(attributes: Attributes, numbers: Value) -> Value:
    """One number for each output of a convolution or a dense layer, to broadcast against its result."""
    channels_first = not (attributes.get("layout") or "").endswith("C")
    return reshape(numbers, (numbers.size,) + (1,) * len(attributes.get("kernel", ())) * channels_first)


def _twin(
    name: str,
    plain: Operator,
    types: Callable[[Attributes], DType | None] = lambda a: None,
    ranged: Sequence[str] = ("data",),
    integers: Sequence[str] = (),
) -> Callable[[Callable[..., Ranged]], None]:
    """Define the quantized form of `plain` by a function of `(attributes, *inputs)`.

    It has the same attributes and inputs, and after those the ends of each input that is `ranged`.
    """

    def inputs(attributes: Attributes) -> list[str]:
        own = plain.input_names(attributes)
        return [*own, *[f"{end}_{name}" for name in own if name in ranged for end in ("min", "max")]]

    ends = [f"{end}_{name}" for name in ranged for end in ("min", "max")]

    def shapes(attributes: Attributes, given: Shapes) -> Mapping[str, Shape]:
        own = given[: len(plain.input_names(attributes))]
        return {**(plain.shapes(attributes, own) if plain.shapes else {}), **dict.fromkeys(ends, (1,))}

    def input_dtypes(attributes: Attributes, first: DType) -> dict[str, DType]:
        return {key: int8 if key in integers else float32 for key in inputs(attributes)[1:]}

    def register(rule: Callable[..., Ranged]) -> None:
        def function(*values: Value, **attributes: Any) -> Ranged:
            given = dict(zip(inputs(attributes), values, strict=True))
            operands = [
                Ranged(given[key], given[f"min_{key}"], given[f"max_{key}"]) if key in ranged else given[key]
                for key in plain.input_names(attributes)
            ]
            return rule(attributes, *operands)

        function.__signature__ = _signature(plain, ends)  # type: ignore[attr-defined]
        define(
            name,
            function,
            inputs=inputs,
            shapes=shapes,
            updates=plain.updates,
            dtypes=input_dtypes,
            **_with_types(types),
        )

    return register


def _signature(plain: Operator, more_inputs: Sequence[str], *more: inspect.Parameter) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    given = [inspect.Parameter(name, kind, default=None) for name in (*plain.declared_inputs, *more_inputs)]
    own = inspect.signature(plain.function).parameters
    return inspect.Signature([*given, *[own[name] for name in plain.defaults], *more])


def _define_product(name: str, plain: Operator) -> None:
    @_twin(name, plain, lambda a: int32, ("data", "weight", "bias"), ("weight", "bias"))
    def product(attributes: Attributes, data: Ranged, weight: Ranged, bias: Ranged | None = None) -> Ranged:
        sums = product_sums(plain, attributes, data.integers, weight.integers)
        if bias is not None:
            steps = e.div(bias.real(), e.mul(data.step, weight.step))
            sums = e.add(sums, along_channels(attributes, rounded(steps, int32)))
        return Ranged(sums, *_around_zero(e.mul(e.mul(data.whole_step, weight.whole_step), LEVELS[int32])))


_define_product("_contrib_quantized_conv", lookup("Convolution"))
_define_product("_contrib_quantized_fully_connected", lookup("FullyConnected"))


@_twin("_contrib_quantized_pooling", lookup("Pooling"))
def _pooling(attributes: Attributes, data: Ranged) -> Ranged:
    if attributes["pool_type"] not in ("max", "avg"):
        raise ArgumentError("pool_type must be max or avg")
    found = lookup("Pooling").call([cast(data.integers, float32)], attributes)
    return data._replace(integers=rounded(found, data.integers.dtype))


@_twin("_contrib_quantized_act", lookup("Activation"))
def _activation(attributes: Attributes, data: Ranged) -> Ranged:
    if attributes["act_type"] != "relu":
        raise ArgumentError("act_type must be relu")
    return data._replace(integers=e.maximum(data.integers, 0))


@_twin("_contrib_quantized_flatten", lookup("Flatten"))
def _flatten(attributes: Attributes, data: Ranged) -> Ranged:
    return data._replace(integers=lookup("Flatten").call([data.integers], attributes))


@_twin("_contrib_quantized_embedding", lookup("Embedding"), lambda a: int8, ("weight",), ("weight",))
def _embedding(attributes: Attributes, data: Value, weight: Ranged) -> Ranged:
    return weight._replace(integers=lookup("Embedding").call([data, weight.integers], attributes))


@_twin("_contrib_quantized_batch_norm", lookup("BatchNorm"), lambda a: int8)
def _batch_norm(attributes: Attributes, data: Ranged, *parameters: Value) -> Ranged:
    low, high = attributes["min_calib_range"], attributes["max_calib_range"]
    if low is None or high is None:
        raise ArgumentError("min_calib_range and max_calib_range are required")
    real = lookup("BatchNorm").apply([data.real(), *parameters], attributes, PREDICTING).outputs[0]
    return stored(real, int8, *range_of(real, low, high))


def _common(*parts: Ranged) -> DType:
    return uint8 if all(part.integers.dtype == uint8 for part in parts) else int8


def _concat_inputs(attributes: Attributes) -> list[str]:
    names = [f"arg{at}" for at in range(attributes["num_args"])]
    return names + [f"{name}_{end}" for name in names for end in ("min", "max")]


def _concat_dtypes(attributes: Attributes, first: DType) -> dict[str, DType]:
    return dict.fromkeys(_concat_inputs(attributes)[attributes["num_args"] :], float32)


@operator(
    "_contrib_quantized_concat", inputs=_concat_inputs, dtypes=_concat_dtypes, **_with_types(lambda a: None)
)
def quantized_concat(*data: Value, num_args: int, dim: int = 1) -> Ranged:
    parts = [Ranged(x, *data[num_args + 2 * at :][:2]) for at, x in enumerate(data[:num_args])]
    ends = concat([reshape(x, (1,)) for x in (*data[num_args:], scalar(0, float32))], 0)
    low, high = range_of(ends, None, None)
    dtype = _common(*parts)
    step = Ranged(scalar(0, dtype), low, high).step
    scaled = [rounded(e.mul(cast(x.integers, float32), e.div(x.step, step)), dtype) for x in parts]
    return Ranged(concat(scaled, dim), low, high)


@operator(
    "_contrib_quantized_elemwise_add",
    **_with_types(lambda a: int32 if a["min_calib_range"] is None else None),
    **_TWO_RANGES,
)
def quantized_add(
    lhs: Value, rhs: Value, lhs_min: Value, lhs_max: Value, rhs_min: Value, rhs_max: Value, *,
    min_calib_range: float | None = None, max_calib_range: float | None = None,
) -> Ranged:  # fmt: skip
    left, right = Ranged(lhs, lhs_min, lhs_max), Ranged(rhs, rhs_min, rhs_max)
    real = lookup("elemwise_add").call([left.real(), right.real()], {})
    if min_calib_range is None or max_calib_range is None:
        return stored(real, int32, *_around_zero(e.add(left.reach, right.reach)))
    return stored(real, _common(left, right), *range_of(real, min_calib_range, max_calib_range))


def result_names(attributes: Attributes) -> Sequence[str]:
    """The outputs of an operator that can give real numbers instead."""
    return (
        RANGED if attributes.get("quantized", True) and not attributes["enable_float_output"] else RANGED[:1]
    )


def result_dtypes(attributes: Attributes, given: DType) -> Sequence[DType]:
    if len(result_names(attributes)) == 1:
        return (float32,)
    return int32 if attributes["min_calib_range"] is None else int8, float32, float32


def result(
    real: Value, step: Value, dtype: DType, as_float: bool, low: float | None, high: float | None
) -> Ranged | Value:
    """Real numbers as they are, or in `dtype` where their range is calibrated, or else in int32 `step`s."""
    if as_float:
        return real
    if low is None or high is None:
        return stored(real, int32, *_around_zero(e.mul(step, LEVELS[int32])))
    return stored(real, dtype, *range_of(real, low, high))


@operator("_contrib_quantized_elemwise_mul", outputs=result_names, output_dtypes=result_dtypes, **_TWO_RANGES)
def quantized_multiply(
    lhs: Value, rhs: Value, lhs_min: Value, lhs_max: Value, rhs_min: Value, rhs_max: Value, *,
    min_calib_range: float | None = None, max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> Ranged | Value:  # fmt: skip
    left, right = Ranged(lhs, lhs_min, lhs_max), Ranged(rhs, rhs_min, rhs_max)
    real = lookup("elemwise_mul").call([left.real(), right.real()], {})
    step = e.mul(left.whole_step, right.whole_step)
    return result(real, step, int8, enable_float_output, min_calib_range, max_calib_range)


def _define_recurrence(plain: Operator) -> None:
    def recur(data: Value, *others: Value, quantized: bool, **attributes: Any) -> Any:
        """Only the data is quantized, by `quantize_asym`. The layers compute in float32."""
        real = e.div(e.sub(cast(data, float32), others[-1]), others[-2])
        return plain.call([real, *others[:-2]], attributes, PREDICTING)

    def inputs(attributes: Attributes) -> list[str]:
        return [*plain.input_names(attributes), "data_scale", "data_shift"]

    flag = inspect.Parameter("quantized", inspect.Parameter.KEYWORD_ONLY, default=True, annotation=bool)
    recur.__signature__ = _signature(plain, ("data_scale", "data_shift"), flag)  # type: ignore[attr-defined]
    define(
        "_contrib_quantized_rnn", recur, inputs=inputs, outputs=plain.outputs, shapes=plain.shapes,
        dtypes=lambda a, first: dict.fromkeys(inputs(a)[1:], float32),
        output_dtypes=lambda a, first: (float32,) * 3,
    )  # fmt: skip


_define_recurrence(lookup("RNN"))
