"""Batch, group, layer and local response normalisation. Channels are axis 1."""

from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite, overwrite
from ..core.values import Handle, Shape, Value, scalar
from ..prims.broadcast import full
from ..prims.elementwise import add, mul, power, sub
from ..prims.norm import Normalize, Standardize
from ..prims.pointwise import cast, widen
from ..prims.shape import move_axis, reshape, stop_gradient
from ..prims.window import SumPool
from .convolution import symmetric_window
from .whole import exported_whole


def _gain_and_offset(x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    dtype = dtypes.widened(x.dtype)
    shape = weight.shape if weight is not None else bias.shape if bias is not None else ()
    return (
        full(shape, 1, dtype) if weight is None else cast(weight, dtype),
        full(shape, 0, dtype) if bias is None else cast(bias, dtype),
    )


def normalize(
    x: Value, axes: tuple[int, ...], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, ...]:
    """(normalised x, mean, biased variance) over sorted `axes`. Weight and bias broadcast against `x`."""
    return Normalize(axes, eps)(x, *_gain_and_offset(x, weight, bias))


def standardize(
    x: Value, mean: Value, variance: Value, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    """Normalise with given statistics, which broadcast against `x`."""
    dtype = dtypes.widened(x.dtype)
    return Standardize(eps)(x, cast(mean, dtype), cast(variance, dtype), *_gain_and_offset(x, weight, bias))


def per_channel(op: str, name: str, parameter: Value, shape: Shape) -> Value:
    """`parameter`, which has one number per channel, in the shape that broadcasts against `shape`."""
    wanted = (1, shape[1]) + (1,) * (len(shape) - 2)
    if parameter.shape == wanted:
        return parameter
    if parameter.size != shape[1] or max(parameter.shape, default=1) != max(shape[1], 1):
        raise ShapeError(
            f"{op}: input {shape} has {shape[1]} channels, but {name} has shape {parameter.shape}"
        )
    return reshape(parameter, wanted)


@dataclass(frozen=True)
class RunningStatistics(Composite[tuple[Value, ...]]):
    """`(running mean, running variance, mean, variance, momentum, correction)` to the new running pair."""

    multiple_results = True

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        old_mean, old_variance, mean, variance, momentum, correction = args

        def blend(old: Value, new: Value) -> Value:
            kept = mul(cast(old, new.dtype), momentum)
            return cast(add(kept, mul(reshape(new, old.shape), sub(1, momentum))), old.dtype)

        return blend(old_mean, mean), blend(old_variance, mul(variance, correction))


def track_statistics(
    running: tuple[Handle, Handle], mean: Value, variance: Value, momentum: float, correction: float
) -> None:
    """Keep a share `momentum` of the running mean and variance. `correction` scales the new variance."""
    rates = scalar(momentum, mean.dtype), scalar(correction, mean.dtype)
    overwrite(RunningStatistics(), running, stop_gradient(mean), stop_gradient(variance), *rates)


@exported_whole
def group_norm(op: str, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float) -> Value:
    """Normalise each example over each of `groups` runs of channels. Weight and bias are per channel."""
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"{op}: the channels of input {x.shape} cannot form {groups} groups")
    # The spatial axes stay apart, so that the reshapes are views in any layout.
    channels = groups, x.shape[1] // groups

    def split(name: str, parameter: Value | None) -> Value | None:
        if parameter is None:
            return None
        return reshape(per_channel(op, name, parameter, x.shape), channels + (1,) * (x.ndim - 2))

    grouped = reshape(x, (x.shape[0], *channels, *x.shape[2:]))
    axes = tuple(range(2, grouped.ndim))
    return reshape(normalize(grouped, axes, split("weight", weight), split("bias", bias), eps)[0], x.shape)


@exported_whole
def local_response_norm(x: Value, size: int, offset: float, scale: float, exponent: float) -> Value:
    """`x / (offset + scale * S) ** exponent`, with S the sum of squares over `size` channels around each."""
    if size < 1 or size % 2 == 0:
        raise ArgumentError(f"local_response_norm: the kernel size must be positive and odd, not {size}")
    wide, last = widen(x), x.ndim - 1
    sums = SumPool(symmetric_window((size,), (1,), (size // 2,)))(move_axis(mul(wide, wide), 1, last))
    return cast(mul(wide, power(add(mul(move_axis(sums, last, 1), scale), offset), -exponent)), x.dtype)
