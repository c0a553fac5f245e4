"""Forward mode."""

from collections.abc import Callable, Sequence
from typing import Any

from ..core.dtypes import FLOATS
from ..core.errors import ShapeError
from ..core.interpreter import Interpreter, check_alive
from ..core.primitive import Composite, Primitive
from ..core.values import Array, Tracer, Value, concrete, spec_of
from ..prims.broadcast import or_zeros
from .tape import settled


class Dual(Tracer):
    """A value together with its tangent."""

    __slots__ = ("primal", "tangent")

    def __init__(self, interpreter: Interpreter, primal: Value, tangent: Value) -> None:
        self.interpreter, self.primal, self.tangent = interpreter, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype

    def concrete(self) -> Array:
        check_alive(self)
        return concrete(self.primal)


class ForwardMode(Interpreter):
    name = "jvp"

    def pair(self, primal: Value, tangent: Value | None) -> Value:
        return primal if tangent is None or primal.dtype not in FLOATS else Dual(self, primal, tangent)

    def unpair(self, value: Value) -> tuple[Value, Value | None]:
        if type(value) is Dual and value.interpreter is self:
            return value.primal, value.tangent
        return value, None

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        if isinstance(prim, Composite) and not prim.has_rule("jvp"):
            return prim.expand(args)
        primals, tangents = zip(*map(self.unpair, args), strict=True)
        out = prim(*primals)
        if prim.multiple_results:
            return tuple(map(self.pair, out, prim.jvp(tangents, primals, out)))
        return self.pair(out, prim.jvp(tangents, primals, out)) if out.dtype in FLOATS else out


def jvp(
    function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The results of `function(*primals)`, and their derivatives in the direction of `tangents`."""
    for primal, tangent in zip(primals, tangents, strict=True):
        if spec_of(primal) != spec_of(tangent):
            raise ShapeError(f"jvp: a tangent {spec_of(tangent)} was given for {spec_of(primal)}")
    mode = ForwardMode()
    with mode.active():
        pairs = [mode.unpair(settled(out, mode)) for out in function(*map(mode.pair, primals, tangents))]
    return [primal for primal, _ in pairs], [or_zeros(tangent, primal) for primal, tangent in pairs]
