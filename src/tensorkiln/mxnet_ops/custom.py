"""The operator `Custom`, which runs classes that a program has registered."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from ..core.dtypes import DType
from ..core.errors import ArgumentError
from ..core.interpreter import top_level
from ..core.primitive import Derivatives
from ..core.values import Array, Shape, Spec, Value, spec_of
from .attributes import as_text
from .host_calls import HostCall, no_higher_derivative
from .table import Attributes, Run, Shapes, operator


class Definition(Protocol):
    """One registered operator with its arguments. Inputs are the arguments, then the auxiliary states."""

    arguments: Sequence[str]
    states: Sequence[str]
    outputs: Sequence[str]

    def shapes(self, given: Shapes) -> tuple[Sequence[Shape], Sequence[Shape]]:
        """Those of the inputs and of the outputs, from those of the arguments."""

    def dtypes(self, given: Sequence[DType]) -> Sequence[DType]:
        """Those of the outputs, from those of the arguments."""

    def instance(self, inputs: Sequence[Spec], outputs: Sequence[Spec], training: bool) -> "Instance": ...


class Instance(Protocol):
    """It may remember things from a forward pass for the backward pass."""

    def forward(self, inputs: Sequence[Array]) -> Sequence[Value]:
        """The outputs, then the new states."""

    def backward(
        self, grads: Sequence[Array], inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Sequence[Value]:
        """The gradients of the arguments."""


# By `op_type`. Each takes its arguments as text.
REGISTERED: dict[str, Callable[..., Definition]] = {}


@functools.lru_cache(maxsize=1024)
def _made(factory: Callable[..., Definition], arguments: tuple[tuple[str, str], ...]) -> Definition:
    return factory(**dict(arguments))


def _definition(attributes: Attributes) -> Definition:
    if (factory := REGISTERED.get(name := attributes["op_type"])) is None:
        raise ArgumentError(f"Custom: no operator is registered as {name!r}; see mx.operator.register")
    return _made(factory, tuple((key, as_text(x)) for key, x in attributes.items() if key != "op_type"))


def _input_names(attributes: Attributes) -> list[str]:
    definition = _definition(attributes)
    return [*definition.arguments, *definition.states]


def _state_positions(attributes: Attributes) -> range:
    return range(len(_definition(attributes).arguments), len(_input_names(attributes)))


def _input_shapes(attributes: Attributes, shapes: Shapes) -> Mapping[str, Shape]:
    if shapes[0] is None:
        return {}
    definition = _definition(attributes)
    found = definition.shapes(shapes[: len(definition.arguments)])[0]
    return {name: shape for name, shape in zip(_input_names(attributes), found, strict=False) if shape}


def _custom_forward(*args: Any) -> Sequence[Value]:
    *inputs, instance, _, _, _ = args
    return instance.forward(inputs)  # type: ignore[no-any-return]


def _custom_backward(*args: Any) -> Sequence[Value]:
    *values, instance, count, again = args
    if again:
        instance.forward(values[count:-count])
    return instance.backward(values[:count], values[count:-count], values[-count:])  # type: ignore[no-any-return]


def _gradient(
    grads: Sequence[Value],
    args: Sequence[Value],
    out: Sequence[Value],
    instance: Instance,
    arguments: int,
    count: int,
    again: bool,
) -> Derivatives:
    specs = tuple(map(spec_of, args[:arguments]))
    call = type.__call__(HostCall, _custom_backward, specs, (instance, count, again), no_higher_derivative)
    return [
        *call(*grads[:count], *args[:arguments], *out[count:], *out[:count]),
        *[None] * (len(args) - arguments),
    ]


@operator(
    "Custom",
    inputs=_input_names,
    outputs=lambda a: _definition(a).outputs,
    updates=_state_positions,
    shapes=_input_shapes,
)
def custom(*data: Value, op_type: str, run: Run, **arguments: Any) -> tuple[Value, ...]:
    definition, inputs = _definition({"op_type": op_type, **arguments}), list(map(spec_of, data))
    count = len(definition.arguments)
    shapes = definition.shapes([x.shape for x in inputs[:count]])[1]
    outputs = list(map(Spec, shapes, definition.dtypes([x.dtype for x in inputs[:count]])))
    # Under a transform the instance may see other examples before its backward, and forget what it saved.
    settings = definition.instance(inputs, outputs, run.training), count, len(outputs), top_level() > 0
    # Not interned: the table of primitives would keep alive whatever the instance remembers.
    call: HostCall = type.__call__(
        HostCall, _custom_forward, (*outputs, *inputs[count:]), settings, _gradient
    )
    return call(*data)
