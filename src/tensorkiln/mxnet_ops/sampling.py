"""Random draws and their densities. Each distribution gives its `random_`, `_like` and `sample_` forms."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType, float32, float64, int32
from ..core.errors import ArgumentError, ShapeError
from ..core.shapes import broadcast_shapes
from ..core.values import Array, Shape, Spec, Value, concrete, scalar
from ..ops import distributions
from ..ops.indexing import along_axis
from ..ops.random import RandomBits, Stream
from ..ops.special import log_gamma
from ..prims import elementwise as e
from ..prims.broadcast import Sum, full
from ..prims.gather import gather, positions
from ..prims.pointwise import cast, widen
from ..prims.reduce import ArgSort, CumSum
from ..prims.shape import reshape, stop_gradient
from .host_calls import HostCall
from .table import KeyedStream, Run, define, operator

Parameter = inspect.Parameter
Draw = Callable[..., Value]


def uniform(stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    return e.add(low, e.mul(e.sub(high, low), cast(distributions.uniform(stream, shape), low.dtype)))


def normal(stream: Stream, shape: Shape, loc: Value, scale: Value) -> Value:
    return e.add(loc, e.mul(scale, cast(distributions.normal(stream, shape), loc.dtype)))


def exponential(stream: Stream, shape: Shape, lam: Value) -> Value:
    return e.div(cast(e.neg(e.log(distributions.uniform(stream, shape))), lam.dtype), lam)


def _by_rejection(key0: Value, key1: Value, parameter: Value, draw: Draw, shape: Shape) -> Sequence[Value]:
    if not (np.isfinite(numbers := concrete(parameter)) & (numbers >= 0)).all():
        raise ArgumentError(f"a {draw.__name__} distribution needs finite parameters that are not negative")
    return (draw(KeyedStream((key0, key1)), parameter, shape),)


def _rejecting(draw: Draw, stream: Stream, parameter: Value, shape: Shape) -> Value:
    """A draw that loops until every element is accepted."""
    call = HostCall(_by_rejection, (Spec(shape, float32),), (draw, shape), takes_placed=True)
    return cast(call(*stream.next_key(), cast(parameter, float32))[0], parameter.dtype)


def gamma(stream: Stream, shape: Shape, alpha: Value, beta: Value) -> Value:
    return e.mul(_rejecting(distributions.gamma, stream, alpha, shape), beta)


def poisson(stream: Stream, shape: Shape, lam: Value) -> Value:
    return _rejecting(distributions.poisson, stream, lam, shape)


def negative_binomial(stream: Stream, shape: Shape, k: Value, p: Value) -> Value:
    return poisson(stream, shape, gamma(stream, shape, k, e.div(e.sub(1, p), p)))


def generalized_negative_binomial(stream: Stream, shape: Shape, mu: Value, alpha: Value) -> Value:
    plain = e.equal(alpha, 0)
    spread = e.where(plain, 1, alpha)
    return poisson(
        stream, shape, e.where(plain, mu, gamma(stream, shape, e.div(1, spread), e.mul(mu, spread)))
    )


def _failures_density(x: Value, k: Value, p: Value) -> Value:
    ways = e.sub(e.sub(log_gamma(e.add(x, k)), log_gamma(e.add(x, 1))), log_gamma(k))
    return e.add(ways, e.add(e.mul(k, e.log(p)), e.mul(x, e.log1p(e.neg(p)))))


def _normal_density(x: Value, mu: Value, sigma: Value) -> Value:
    distance = e.div(e.sub(x, mu), sigma)
    return e.sub(e.mul(e.mul(distance, distance), -0.5), e.log(e.mul(sigma, math.sqrt(2 * math.pi))))


def _gamma_density(x: Value, alpha: Value, beta: Value) -> Value:
    """Here `beta` is a rate, though in a draw it is a scale."""
    return e.sub(
        e.add(e.mul(alpha, e.log(beta)), e.mul(e.sub(alpha, 1), e.log(x))),
        e.add(e.mul(beta, x), log_gamma(alpha)),
    )


_LOG_DENSITIES: dict[Draw, Draw] = {
    uniform: lambda x, low, high: e.sub(full(x.shape, 0, x.dtype), e.log(e.sub(high, low))),
    normal: _normal_density,
    gamma: _gamma_density,
    exponential: lambda x, lam: e.sub(e.log(lam), e.mul(lam, x)),
    poisson: lambda x, lam: e.sub(e.sub(e.mul(x, e.log(lam)), lam), log_gamma(e.add(x, 1))),
    negative_binomial: _failures_density,
    generalized_negative_binomial: lambda x, mu, alpha: _failures_density(
        x, e.div(1, alpha), e.div(1, e.add(e.mul(mu, alpha), 1))
    ),
}


def _signed(function: Draw, inputs: Sequence[str], **attributes: tuple[Any, Any]) -> Draw:
    """Give `function` these inputs, and attributes from (annotation, default) pairs."""
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
    for name, (annotation, default) in attributes.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _trailing(x: Value, count: int) -> Value:
    return reshape(x, x.shape + (1,) * count)


def _define_distribution(draw: Draw, array_names: str = "", **defaults: float) -> None:
    name, inputs = draw.__name__, array_names.split() or list(defaults)

    def of_numbers(*, shape: Shape, dtype: DType | None, run: Run, ctx: str = "", **numbers: float) -> Value:
        dtype = float32 if dtype is None else dtype
        if draw is not uniform and min([x for key, x in numbers.items() if key != "loc"]) < 0:
            raise ArgumentError(f"the parameters {numbers} must not be negative")
        parameters = [scalar(numbers[key], float64 if dtype == float64 else float32) for key in defaults]
        return cast(draw(run.stream, shape, *parameters), dtype)

    def like(data: Value, **attributes: Any) -> Value:
        return of_numbers(shape=data.shape, dtype=data.dtype, **attributes)

    def of_arrays(*arrays: Value, shape: Shape, dtype: DType | None, run: Run) -> Value:
        first = arrays[0]
        if arrays[-1].shape != first.shape:
            raise ShapeError(f"the parameters must have one shape, not {first.shape} and {arrays[-1].shape}")
        dtype = (first.dtype if first.dtype in dtypes.FLOATS else float32) if dtype is None else dtype
        parameters = [_trailing(cast(stop_gradient(x), dtypes.widened(dtype)), len(shape)) for x in arrays]
        return cast(draw(run.stream, first.shape + shape, *parameters), dtype)

    def density(sample: Value, *arrays: Value, is_log: bool) -> Value:
        found = _LOG_DENSITIES[draw](sample, *[_trailing(x, sample.ndim - x.ndim) for x in arrays])
        return found if is_log else e.exp(found)

    numbers, run, dtype = {key: (float, x) for key, x in defaults.items()}, (Run, None), (DType | None, None)
    short = f" {name}" if draw in (uniform, normal) else ""
    plain = _signed(of_numbers, (), **numbers, shape=(Shape, (1,)), ctx=(str, ""), dtype=dtype, run=run)
    define(f"_random_{name} random_{name}{short}", plain)
    define(f"_random_{name}_like", _signed(like, ("data",), **numbers, run=run))
    define(
        f"_sample_{name} sample_{name}", _signed(of_arrays, inputs, shape=(Shape, ()), dtype=dtype, run=run)
    )
    define(
        f"_random_pdf_{name} random_pdf_{name}", _signed(density, ("sample", *inputs), is_log=(bool, False))
    )


_define_distribution(uniform, low=0.0, high=1.0)
_define_distribution(normal, "mu sigma", loc=0.0, scale=1.0)
_define_distribution(gamma, alpha=1.0, beta=1.0)
_define_distribution(exponential, lam=1.0)
_define_distribution(poisson, lam=1.0)
_define_distribution(negative_binomial, k=1.0, p=1.0)
_define_distribution(generalized_negative_binomial, mu=1.0, alpha=1.0)


def _define_numpy_draw(draw: Draw, *names: str) -> None:
    """The form of `mx.np`: a parameter that is None as an attribute is an input, and gets a gradient."""

    def apply(
        *arrays: Value, size: Shape | None, ctx: str, dtype: DType, run: Run, **numbers: float | None
    ) -> Value:
        given, wide = iter(arrays), float64 if dtype == float64 else float32
        parameters = [
            cast(next(given), wide) if (x := numbers[name]) is None else scalar(x, wide) for name in names
        ]
        shape = broadcast_shapes(draw.__name__, size or (), *[x.shape for x in parameters])
        if size is not None and shape != size:
            raise ShapeError(f"parameters of shapes {[x.shape for x in parameters]} do not fit size {size}")
        return cast(draw(run.stream, shape, *parameters), dtype)

    options = {"size": (Shape | None, None), "ctx": (str, ""), "dtype": (DType, float32), "run": (Run, None)}
    function = _signed(
        apply, ("input1", "input2"), **dict.fromkeys(names, (float | None, Parameter.empty)), **options
    )
    define(
        f"_npi_{draw.__name__}",
        function,
        inputs=lambda a: ("input1", "input2")[: [a[name] for name in names].count(None)],
    )


_define_numpy_draw(uniform, "low", "high")
_define_numpy_draw(normal, "loc", "scale")


@operator("_random_pdf_dirichlet random_pdf_dirichlet")
def dirichlet_density(sample: Value, alpha: Value, *, is_log: bool = False) -> Value:
    alpha = reshape(alpha, alpha.shape[:-1] + (1,) * (sample.ndim - alpha.ndim) + alpha.shape[-1:])
    add_up = Sum((sample.ndim - 1,))
    found = e.add(
        add_up(e.sub(e.mul(e.sub(alpha, 1), e.log(sample)), log_gamma(alpha))), log_gamma(add_up(alpha))
    )
    return reshape(found if is_log else e.exp(found), sample.shape[:-1] or (1,))


@operator("_random_randint random_randint _npi_random_randint")
def random_integers(
    *, low: int, high: int, shape: Shape = (1,), ctx: str = "", dtype: DType = int32, run: Run
) -> Value:
    if low >= high:
        raise ArgumentError(f"low ({low}) must be below high ({high})")
    upper, lower = (cast(RandomBits(shape)(*run.stream.next_key()), dtypes.uint64) for _ in range(2))
    offsets = e.mod(e.bitwise_or(e.shift_left(upper, 32), lower), high - low)
    return cast(e.add(cast(offsets, dtypes.int64), low), dtype)


@operator("_shuffle shuffle")
def shuffle(data: Value, *, run: Run) -> Value:
    if not data.ndim:
        raise ShapeError("an array with no axes cannot be shuffled")
    return gather(data, ArgSort(0)(RandomBits(data.shape[:1])(*run.stream.next_key())))


def categories(stream: Stream, weights: Value, count: int) -> Value:
    """`count` positions for each row of `weights`, by bisection of its running sum."""
    rows, classes = weights.shape
    sums, row = CumSum(1)(cast(stop_gradient(weights), float64)), positions(weights.shape, 0)
    target = e.mul(
        cast(distributions.uniform(stream, (rows, count)), float64), gather(sums, row, scalar(-1, int32))
    )
    found = full((rows, count), 0, int32)
    for power in reversed(range((classes - 1).bit_length())):
        further = e.minimum(e.add(found, 1 << power), classes - 1)
        found = e.where(e.less_equal(gather(sums, row, e.sub(further, 1)), target), further, found)
    return found


@operator("_sample_multinomial sample_multinomial", outputs=lambda a: 1 + a["get_prob"])
def multinomial(
    data: Value, *, shape: Shape = (), get_prob: bool = False, dtype: DType = int32, run: Run
) -> tuple[Value, ...]:
    if not data.ndim or not data.shape[-1]:
        raise ShapeError(f"probabilities of shape {data.shape} have no classes")
    rows, wanted = (
        reshape(data, (math.prod(data.shape[:-1]), data.shape[-1])),
        data.shape[:-1] + shape or (1,),
    )
    found = categories(run.stream, widen(rows), math.prod(shape))
    draws = cast(reshape(found, wanted), dtype)
    return (draws, reshape(e.log(gather(rows, *along_axis(found, 1))), wanted)) if get_prob else (draws,)


def _distinct_zipfian(key0: Array, key1: Array, limit: int, shape: Shape) -> Sequence[Any]:
    generator, rows, tries = np.random.default_rng([int(key0), int(key1)]), [], []
    for _ in range(shape[0]):
        draws = np.empty(0, np.int64)
        while len(firsts := np.unique(draws, return_index=True)[1]) < shape[1]:
            fresh = np.rint(np.exp(generator.random(shape[1] + len(draws)) * math.log(limit))) - 1
            draws = np.concatenate([draws, fresh.astype(np.int64)])
        kept = np.sort(firsts)[: shape[1]]
        rows.append(draws[kept])
        tries.append(kept.max(initial=-1) + 1)
    return rows, tries


@operator("_sample_unique_zipfian", outputs=2)
def unique_zipfian(*, range_max: int, shape: Shape, run: Run) -> tuple[Value, ...]:
    """Rows of distinct classes from a log-uniform distribution, and the number of tries that each took."""
    if len(shape) != 2 or shape[1] > range_max:
        raise ArgumentError(f"cannot draw shape {shape} of distinct classes from {range_max}")
    specs = Spec(shape, dtypes.int64), Spec(shape[:1], dtypes.int64)
    return HostCall(_distinct_zipfian, specs, (range_max, shape))(*run.stream.next_key())
