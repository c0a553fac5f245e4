"""Steps that must see their operands' numbers, as primitives, so that graphs can hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.dtypes import FLOATS
from ..core.errors import TransformError
from ..core.interpreter import no_transforms
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.values import Array, Placed, Spec, Value, spec_of
from ..prims.broadcast import or_zeros, zeros_like
from ..prims.shape import reshape
from ..prims.slicing import Concat, slice_axis
from ..transforms.tape import vjp


@dataclass(frozen=True)
class HostCall(Primitive[tuple[Value, ...]]):
    """`function(*operands, *settings)`, which gives one array for each of `specs`.

    `gradient(cotangents, operands, results, *settings)` is written with primitives. Without it the
    results count as constants.
    """

    multiple_results = True
    function: Callable[..., Sequence[Any]]
    specs: tuple[Spec, ...]
    settings: tuple[Any, ...] = ()
    gradient: Callable[..., Derivatives] | None = None
    # True if the function computes with primitives, and so takes and gives values on a device.
    takes_placed: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return self.specs

    def evaluate(self, args: Sequence[Any]) -> tuple[Value, ...]:
        # A plan would gain nothing, and the cache of plans would keep the settings alive.
        return self.reference(*args)

    def reference(self, *args: Array) -> tuple[Value, ...]:
        with no_transforms():
            found = self.function(*args, *self.settings)
        return tuple(
            x if isinstance(x, Placed) else np.array(x, dtype).reshape(shape)
            for x, (shape, dtype) in zip(found, self.specs, strict=True)
        )

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept() if self.gradient is None else Kept(range(len(needed)), range(len(self.specs)))

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        if self.gradient is None:
            return [None] * len(args)
        return self.gradient(list(map(or_zeros, grad, out)), args, out, *self.settings)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        if self.gradient is None:
            return [None] * len(out)
        given = list(map(or_zeros, tangents, args))
        if self.gradient is not _opaque_gradient:
            push: HostCall = type.__call__(HostCall, _push_forward, self.specs, (self,), no_higher_derivative)
            return push(*given, *args, *out)

        # A pullback is linear, so its own pullback is the forward derivative.
        def pull(*grads: Value) -> list[Value]:
            return list(map(or_zeros, self.vjp(grads, args, out, [True] * len(args)), args))

        return vjp(pull, *map(zeros_like, out))[1](given)

    def batch(self, size: int, *args: Value) -> tuple[Value, ...]:
        def example(stack: Value, index: int) -> Value:
            at = index % stack.shape[0]
            return reshape(slice_axis(stack, 0, range(at, at + 1)), stack.shape[1:])

        if size == 0:
            return tuple(np.zeros((0, *shape), dtype) for shape, dtype in self.specs)
        each = [self(*[example(arg, index) for arg in args]) for index in range(size)]
        return tuple(
            Concat(0)(*[reshape(x, (1, *x.shape)) for x in parts]) for parts in zip(*each, strict=True)
        )


def no_higher_derivative(*unused: Any) -> Derivatives:
    """The `gradient` of a call that is itself a derivative."""
    raise TransformError(
        "an operator that runs on the host, such as a CustomOp, has no second derivative; "
        "write it as an autograd.Function of array operators"
    )


def _push_forward(*values: Any) -> Sequence[Value]:
    """The forward derivative of a host call, from one row of its Jacobian at a time."""
    *arrays, call = values
    count = (len(arrays) - len(call.specs)) // 2
    tangents, args, out = arrays[:count], arrays[count : 2 * count], tuple(arrays[2 * count :])
    found = [np.zeros(*spec) for spec in call.specs]
    for result in (x for x in found if x.dtype in FLOATS):
        for position in range(result.size):
            unit = np.eye(1, result.size, position, result.dtype).reshape(result.shape)
            row = call.vjp([unit if x is result else None for x in found], args, out, [True] * count)
            result.flat[position] = sum(
                np.vdot(x, t) for x, t in zip(row, tangents, strict=True) if x is not None
            )
    return found


def opaque(function: Callable[..., Sequence[Value]], specs: Sequence[Spec], *settings: Any) -> HostCall:
    """A function written with primitives, which may read numbers. Its gradient runs it once more."""
    return HostCall(_run_opaque, tuple(specs), (function, settings), _opaque_gradient)


def _run_opaque(*args: Any) -> Sequence[Value]:
    *operands, function, settings = args
    return function(*operands, *settings)  # type: ignore[no-any-return]


def _pull_back(*args: Any) -> Sequence[Value]:
    *values, function, settings, count = args
    operands = values[:count]
    floats = [at for at, operand in enumerate(operands) if operand.dtype in FLOATS]

    def of_floats(*varied: Value) -> Sequence[Value]:
        given = dict(zip(floats, varied, strict=True))
        return function(*[given.get(at, x) for at, x in enumerate(operands)], *settings)  # type: ignore[no-any-return]

    return vjp(of_floats, *[operands[at] for at in floats])[1](values[count:])


def _opaque_gradient(
    grads: Sequence[Value], args: Sequence[Value], out: Sequence[Value], function: Any, settings: Any
) -> Derivatives:
    specs = [spec_of(arg) for arg in args if arg.dtype in FLOATS]
    found = iter(opaque(_pull_back, specs, function, settings, len(args))(*args, *grads))
    return [next(found) if arg.dtype in FLOATS else None for arg in args]
