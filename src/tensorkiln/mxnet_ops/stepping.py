"""Operators from an optimizer's rule: for one weight or many, in plain or mixed precision.

A rule maps `(weight, grad, *states)` to `(weight, *states)`. Its `Operand` attributes arrive as values, so
that a schedule needs no new plan.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite
from ..core.shapes import common_dtype
from ..core.values import Handle, Operand, Spec, Value, scalar
from ..optim.updates import update
from ..prims.pointwise import cast
from ..prims.shape import reshape
from ..prims.slicing import slice_axis
from .attributes import Floats
from .table import Attributes, define

Values: TypeAlias = tuple[Value, ...]
Rule = TypeVar("Rule", bound=Callable[..., Values])
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Advance(Composite[Values]):
    """`(weight, *states, grad, *numbers)` to `(weight, *states)`, in at least float32.

    With `master`, the last state is a float32 copy of the weight, to which the rule applies.
    """

    multiple_results = True
    rule: Callable[..., Values]
    numbers: tuple[str, ...]
    flags: tuple[tuple[str, Any], ...]
    master: bool

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        weight, *states, grad = args[: -len(self.numbers)]
        common_dtype(self.rule.__name__.strip("_"), [weight], dtypes.FLOATS)
        shapes = (
            weight.shape,
            weight.shape[:1],
            (*weight.shape[:1], 1),
        )  # A state may have one number per row.
        if grad.shape != weight.shape or any(state.shape not in shapes for state in states):
            raise ShapeError(f"a gradient {grad} and states {states} do not fit the weight {weight}")
        return weight, *states

    def decompose(self, *args: Value) -> Values:
        dtype, count = args[-1].dtype, len(self.numbers)
        weight, *states, grad = [cast(arg, dtype) for arg in args[:-count]]
        settings = dict(zip(self.numbers, args[-count:], strict=True), **dict(self.flags))
        found = self.rule(states.pop() if self.master else weight, grad, *states, **settings)
        return tuple(
            cast(new, old.dtype) for new, old in zip(found + found[: self.master], args, strict=False)
        )


def _stepper(rule: Callable[..., Values], master: bool) -> Callable[..., None]:
    """The rule as a function that overwrites handles. A number may also be a value with one element."""
    numbers = tuple(name for name, kind in rule.__annotations__.items() if kind == Operand)

    def advance(weight: Handle, grad: Handle, *states: Handle, **attributes: Any) -> None:
        dtype = dtypes.widened(weight.value.dtype)
        given = [attributes.pop(name) for name in numbers]
        settings = [
            scalar(x, dtype) if isinstance(x, int | float) else cast(reshape(x, ()), dtype) for x in given
        ]
        step: Any = Advance(rule, numbers, tuple(attributes.items()), master)
        update(step, (weight, *states), grad.value, settings)

    return advance


def _define_step(
    names: str, advance: Callable[..., None], parameters: Sequence[Parameter], width: int, count: str = ""
) -> None:
    """The inputs are groups of `width`: a weight, its gradient and its states. `count` says how many."""

    def weights(attributes: Attributes) -> range:
        return range(0, width * attributes.get(count, 1), width)

    def states(attributes: Attributes) -> list[int]:
        return [first + at for first in weights(attributes) for at in range(2, width)]

    def pure(*inputs: Value, **attributes: Any) -> Values:
        handles = list(map(Handle, inputs))
        advance(*handles, **attributes)
        return tuple(handles[at].value for at in (*weights(attributes), *states(attributes)))

    pure.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    define(names, pure, outputs=lambda a: len(weights(a)), updates=states, in_place=advance)


def _split(rule: Callable[..., Values]) -> tuple[list[Parameter], list[Parameter]]:
    parameters = inspect.signature(rule).parameters.values()
    return [p for p in parameters if p.kind != p.KEYWORD_ONLY], [
        p for p in parameters if p.kind == p.KEYWORD_ONLY
    ]


def _input(name: str) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD)


def _attribute(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def step(names: str, mixed: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        inputs, attributes = _split(rule)
        _define_step(names, _stepper(rule, False), inputs + attributes, len(inputs))
        if mixed:
            parameters = [*inputs, _input("weight32"), *attributes]
            _define_step(f"mp_{names.split()[0]}", _stepper(rule, True), parameters, len(inputs) + 1)
        return rule

    return register


def define_direction(name: str, rule: Callable[..., Values], master: bool) -> None:
    """An operator that updates two moments and gives, instead of a new weight, a direction to move in."""
    advance, (inputs, attributes) = _stepper(rule, False), _split(rule)

    def direction(*values: Value, **given: Any) -> Values:
        weight, grad, mean, var = map(Handle, (values[-1 if master else 0], *values[1:4]))
        advance(weight, grad, mean, var, **given)
        return weight.value, mean.value, var.value

    direction.__signature__ = inspect.Signature(inputs + [_input("weight32")] * master + attributes)  # type: ignore[attr-defined]
    define(name, direction, updates=(2, 3))


def define_group(
    name: str,
    rule: Callable[..., Values],
    master: bool,
    lists: dict[str, str],
    loaded: tuple[str, ...] = (),
    count: str = "num_weights",
) -> None:
    """A step of several weights, or with no `count` of one.

    `lists` maps the rule's attributes that differ per weight to the names of their lists. Those that are
    `loaded` come from the last inputs, which hold one number per weight or one for all.
    """
    advance, (inputs, attributes) = _stepper(rule, master), _split(rule)
    width, fixed = (
        len(inputs) + master,
        {"lazy_update": True} if "lazy_update" in rule.__annotations__ else {},
    )

    def advance_all(*handles: Handle, **given: Any) -> None:
        weights = given.pop(count, 1)
        listed = {own: given.pop(plural) for own, plural in lists.items()}
        if len(handles) != weights * width + len(loaded) or any(len(x) != weights for x in listed.values()):
            raise ArgumentError(
                f"{len(handles)} inputs and the lists {listed} do not describe {weights} weights"
            )
        for at in range(weights):
            own = {key: numbers[at] for key, numbers in listed.items()}
            for key, source in zip(loaded, handles[weights * width :], strict=True):
                value = source.value
                own[key] = value if value.size == 1 else slice_axis(value, 0, range(at, at + 1))
            advance(*handles[at * width : (at + 1) * width], **own, **given, **fixed)

    kept = [p for p in attributes if p.name not in (*loaded, *fixed)]
    parameters = [_attribute(lists[p.name], Floats) if p.name in lists else p for p in kept]
    if count:
        parameters = [Parameter("data", Parameter.VAR_POSITIONAL), *parameters, _attribute(count, int, 1)]
    else:
        parameters = [*inputs, *map(_input, ["weight32"] * master + list(loaded)), *parameters]
    _define_step(name, advance_all, parameters, width, count)
