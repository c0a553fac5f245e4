"""The operators that MXNet's MKL-DNN back end writes into symbol files, in place of a chain of others.

A file holds that chain as a subgraph, which arrives here as the attribute `chain`. If `quantized`, its first
link multiplies 8-bit integers, and the others work on real numbers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import DType, float32, int8, uint8
from ..core.errors import ArgumentError
from ..core.values import Shape, Value
from ..ops.reductions import reduce
from ..prims import elementwise as e
from ..prims.pointwise import cast
from ..prims.reduce import Max
from ..prims.shape import reshape
from . import products  # noqa: F401
from . import quantized as q
from .quantized import Ranged
from .table import PREDICTING, Attributes, Operator, Shapes, define, lookup

_STATISTICS = "gamma", "beta", "moving_mean", "moving_var"
_NEVER_NEGATIVE = "relu", "sigmoid", "softrelu"


class Link(NamedTuple):
    op: Operator
    attributes: Attributes


def _links(attributes: Attributes) -> Sequence[Link]:
    chain: Sequence[Link] = attributes["chain"]
    if not chain or chain[0].op.name not in ("Convolution", "FullyConnected"):
        raise ArgumentError("its subgraph must begin with a convolution or a dense layer")
    return chain


def _has(attributes: Attributes, name: str) -> bool:
    return any(link.op.name == name for link in _links(attributes))


def _has_integer_weights(attributes: Attributes) -> bool:
    per_channel = attributes["channel_wise_quantize"] or _has(attributes, "Convolution")
    return attributes["quantized"] and not per_channel


def _inputs(attributes: Attributes) -> list[str]:
    first = _links(attributes)[0]
    own = [*first.op.input_names(first.attributes)]
    added = ["sum"] * (_has(attributes, "elemwise_add") and not attributes["dedup_sum"])
    ranged = own if _has_integer_weights(attributes) else ["data", *added] * attributes["quantized"]
    ends = [f"{name}_{end}" for name in ranged for end in ("min", "max")]
    return [*own, *_STATISTICS * _has(attributes, "BatchNorm"), *added, *ends]


def _states(attributes: Attributes) -> list[int]:
    return [at for at, name in enumerate(_inputs(attributes)) if name in _STATISTICS[2:]]


def _shapes(attributes: Attributes, shapes: Shapes) -> Mapping[str, Shape]:
    first, found = _links(attributes)[0], dict[str, Shape]()
    if first.op.shapes is not None:
        found |= first.op.shapes(first.attributes, shapes)
    if "bias" in found:
        found |= dict.fromkeys(_STATISTICS, found["bias"])
    return found | {name: (1,) for name in _inputs(attributes) if name.endswith(("_min", "_max"))}


def _input_dtypes(attributes: Attributes, first: DType) -> dict[str, DType]:
    integers = ("weight", "bias") if _has_integer_weights(attributes) else ()
    return {name: int8 if name in integers else float32 for name in _inputs(attributes)[1:] if name != "sum"}


def _byte_dtype(attributes: Attributes) -> DType:
    op, last = _links(attributes)[-1]
    is_clipped = op.name == "clip" and last["a_min"] >= 0
    unsigned = (
        is_clipped
        or last.get("act_type") in _NEVER_NEGATIVE
        or op.name in ("relu", "square", "sqrt", "exp", "abs")
    )
    return uint8 if unsigned else int8


def _output_dtypes(attributes: Attributes, first: DType) -> Sequence[DType]:
    usual, *ends = q.result_dtypes(attributes, first)
    return _byte_dtype(attributes) if usual == int8 else usual, *ends


def _follow(x: Value, links: Sequence[Link], given: Mapping[str, Value]) -> Value:
    for op, attributes in links:
        others = {"BatchNorm": _STATISTICS, "elemwise_add": ("sum",)}.get(op.name, ())
        x = op.apply([x, *[given[name] for name in others]], attributes, PREDICTING).outputs[0]
    return x


def _folded(norm: Attributes, given: Mapping[str, Value]) -> tuple[Value, Value]:
    """The weight and the bias, with batch norm moved into them."""
    weight, gain = given["weight"], 1 if norm["fix_gamma"] else given["gamma"]
    factor = e.div(gain, e.sqrt(e.add(given["moving_var"], norm["eps"])))
    bias = e.add(given["beta"], e.mul(factor, e.sub(given.get("bias", 0), given["moving_mean"])))
    return e.mul(weight, reshape(factor, (factor.size,) + (1,) * (weight.ndim - 1))), bias


def _integer_weights(weight: Value, per_channel: bool) -> tuple[Value, Value]:
    """The weights as int8, and their steps."""
    axes = tuple(range(per_channel, weight.ndim))
    reach = e.maximum(reduce("the range", Max, e.absolute(weight), axes, True), q.LEAST_REACH)
    scale = e.div(q.LEVELS[int8], reach)
    return q.rounded(e.mul(weight, scale), int8), e.div(1, scale)


def _fused(
    *inputs: Value, chain: Any = (), quantized: bool = False, dedup_sum: bool = False,
    channel_wise_quantize: bool = False, enable_float_output: bool = False,
    min_calib_range: float | None = None, max_calib_range: float | None = None, **described: Any,
) -> Ranged | Value:  # fmt: skip
    """Attributes such as `with_bn` only describe the chain."""
    attributes = {"chain": chain, "quantized": quantized, "dedup_sum": dedup_sum}
    attributes["channel_wise_quantize"] = channel_wise_quantize
    given = dict(zip(_inputs(attributes), inputs, strict=True))
    (op, own), *rest = chain
    if not quantized:
        found = op.call([given[name] for name in op.input_names(own)], own)
        return _follow(found, rest, {"sum": given["data"], **given})
    ranged = {
        name: Ranged(x, given[f"{name}_min"], given[f"{name}_max"])
        for name, x in given.items()
        if f"{name}_min" in given
    }
    data = ranged["data"]
    if _has_integer_weights(attributes):
        weight, steps = given["weight"], ranged["weight"].step
        bias = ranged["bias"].real() if "bias" in ranged else None
    else:
        weight, bias = given["weight"], given.get("bias")
        if rest and rest[0].op.name == "BatchNorm":
            weight, bias = _folded(rest.pop(0).attributes, given)
        weight, steps = _integer_weights(weight, min_calib_range is not None or enable_float_output)
    steps = e.mul(q.along_channels(own, steps), data.step)
    real = e.mul(cast(q.product_sums(op, own, data.integers, weight), float32), steps)
    if bias is not None:
        real = e.add(real, q.along_channels(own, bias))
    if _has(attributes, "elemwise_add"):
        given["sum"] = ranged.get("sum", data).real()
    return q.result(
        _follow(real, rest, given),
        steps,
        _byte_dtype(attributes),
        enable_float_output,
        min_calib_range,
        max_calib_range,
    )


for _name in "_sg_mkldnn_conv", "_sg_mkldnn_fully_connected":
    define(
        _name, _fused, inputs=_inputs, outputs=q.result_names, updates=_states, shapes=_shapes,
        dtypes=_input_dtypes, output_dtypes=_output_dtypes,
    )  # fmt: skip


def _define_attention(name: str) -> None:
    plain = lookup(f"_contrib_interleaved_matmul_{name}")

    def inputs(attributes: Attributes) -> list[str]:
        own = plain.declared_inputs
        return [*own, *[f"{end}_{x}" for x in own * attributes["quantized"] for end in ("min", "max")]]

    def attend(
        *data: Value, heads: int, quantized: bool = False, enable_float_output: bool = False,
        min_calib_range: float | None = None, max_calib_range: float | None = None,
    ) -> Ranged | Value:  # fmt: skip
        if not quantized:
            return plain.call(data, {"heads": heads})  # type: ignore[no-any-return]
        count = len(plain.declared_inputs)
        parts = [Ranged(x, *data[count + 2 * at :][:2]) for at, x in enumerate(data[:count])]
        real = plain.call([part.real() for part in parts], {"heads": heads})
        step = e.mul(parts[0].step, parts[-1].step)
        return q.result(real, step, int8, enable_float_output, min_calib_range, max_calib_range)

    define(f"_sg_mkldnn_{name}", attend, inputs=inputs, outputs=q.result_names, output_dtypes=q.result_dtypes)


_define_attention("selfatt_qk")
_define_attention("selfatt_valatt")
