"""Gradients, and products with the Jacobian from either side."""

from collections.abc import Sequence
from typing import Any

from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.values import Value, spec_of
from ..prims.broadcast import full, or_zeros
from ..transforms.forward import ForwardMode
from ..transforms.tape import Recorder, Tape, Tracked, settled
from .calls import Argnums, Call, Function, entered, named_after
from .frontends import front_end, values_of
from .trees import Tree


class _Reverse(Tape):
    """A tape for one call, at a level of its own, so that it nests strictly and its values expire."""

    def __init__(self, name: str) -> None:
        self.name = name  # type: ignore[misc]


class Recorded:
    """The forward pass of a call, ready to be pulled back."""

    def __init__(self, call: Call) -> None:
        self._recorder, tape = Recorder(), _Reverse(call.op)
        self._recorder.tape = tape
        try:
            with entered(tape):
                self._sources = list(map(self._recorder.watch, call.primals))
                self._ends, aux = ([settled(x, tape) for x in part] for part in call(*self._sources))
        finally:
            self._recorder.end()
        self.outputs, self.aux = (
            [x.value if type(x) is Tracked and x.interpreter is tape else x for x in part]
            for part in (self._ends, aux)
        )

    def pull(self, cotangents: Sequence[Value], retain: bool) -> list[Value]:
        grads = self._recorder.gradients(self._ends, cotangents, self._sources, retain)
        return list(map(or_zeros, grads, self._sources))


def pushed(call: Call, tangents: Sequence[Value]) -> tuple[list[Value], list[Value | None], list[Value]]:
    """The outputs of a call, their tangents, and its auxiliary values."""
    mode = ForwardMode()
    with entered(mode):
        parts = call(*map(mode.pair, call.primals, tangents))
        outputs, aux = ([mode.unpair(settled(x, mode)) for x in part] for part in parts)
    return [x for x, _ in outputs], [tangent for _, tangent in outputs], [x for x, _ in aux]


def _directions(what: str, nest: Any, tree: Tree, points: Sequence[Value], call: Call) -> list[Value]:
    """The values in `nest`, which must have the form, shapes and dtypes of `points`."""
    tensors = tree.match(what, nest)
    values = values_of(what, tensors)
    for value, point in zip(values, points, strict=True):
        if spec_of(value) != spec_of(point):
            error = ShapeError if value.shape != point.shape else DTypeError
            raise error(f"{what} hold a {spec_of(value)} tensor where a {spec_of(point)} one is needed")
    call.sources = call.sources + tensors
    return values


def _gradient(call: Call) -> tuple[Any, Recorded]:
    recorded = Recorded(call)
    if call.output_tree.kind is not None:
        raise ShapeError(
            f"{call.op}: the function must return one scalar, not {call.output_tree}; "
            "return (scalar, others) with has_aux=True, or use vjp or jacrev"
        )
    (output,), (tensor,) = recorded.outputs, call.outputs
    if not front_end(tensor).is_scalar(tensor):
        raise ShapeError(
            f"{call.op}: the function must return a scalar, not a tensor of shape {output.shape}; "
            "reduce it with sum() or mean(), or use jacrev or vjp"
        )
    call.require_floats([output])
    return call.like_inputs(recorded.pull([full(output.shape, 1, output.dtype)], retain=False)), recorded


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of the scalar `func` by its arguments `argnums`.

    With `has_aux`, `func` returns (scalar, aux), and the new function (gradient, aux).
    """

    @named_after("grad", func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = Call("grad", func, args, kwargs, argnums, has_aux)
        grads, recorded = _gradient(call)
        return (grads, call.like_aux(recorded.aux)) if has_aux else grads

    return gradient


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns (gradient, whatever `func` returned)."""

    @named_after("grad_and_value", func)
    def both(*args: Any, **kwargs: Any) -> Any:
        call = Call("grad_and_value", func, args, kwargs, argnums, has_aux)
        grads, recorded = _gradient(call)
        value = call.like_outputs(recorded.outputs)
        return grads, (value, call.like_aux(recorded.aux)) if has_aux else value

    return both


def _call_on(op: str, func: Function, primals: Sequence[Any], has_aux: bool) -> Call:
    if not primals:
        raise ArgumentError(f"{op}: at least one primal is needed")
    return Call(op, func, primals, {}, tuple(range(len(primals))), has_aux)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """(`func(*primals)`, pullback[, aux]). The pullback maps cotangents to a tuple, one entry per primal."""
    call = _call_on("vjp", func, primals, has_aux)
    recorded = Recorded(call)
    call.require_floats(recorded.outputs)
    sources, freed = call.sources, False

    def pullback(cotangents: Any, retain_graph: bool = True) -> Any:
        """With `retain_graph` false this frees what the forward pass saved, and cannot be called again."""
        nonlocal freed
        if freed:
            raise ArgumentError("vjp: the pullback was already called with retain_graph=False")
        call.sources = sources
        given = _directions("vjp: the cotangents", cotangents, call.output_tree, recorded.outputs, call)
        freed = not retain_graph
        return call.like_inputs(recorded.pull(given, retain_graph))

    results = call.like_outputs(recorded.outputs), pullback
    return (*results, call.like_aux(recorded.aux)) if has_aux else results


def jvp(
    func: Function, primals: Sequence[Any], tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """(`func(*primals)`, its derivative along `tangents`[, aux]).

    With `strict`, an output that does not depend on the primals is an error, and otherwise gets zeros.
    """
    if not isinstance(primals, tuple | list):
        raise DTypeError(f"jvp: primals must be a tuple, such as (x,), not {type(primals).__name__}")
    call = _call_on("jvp", func, primals, has_aux)
    given = _directions("jvp: the tangents", tangents, call.input_tree, call.primals, call)
    outputs, found, aux = pushed(call, given)
    if strict and any(tangent is None for tangent in found):
        raise ArgumentError("jvp: an output does not depend on the primals; strict=False gives it zeros")
    results = call.like_outputs(outputs), call.like_outputs(list(map(or_zeros, found, outputs)))
    return (*results, call.like_aux(aux)) if has_aux else results
