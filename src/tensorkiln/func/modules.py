"""Modules as pure functions of their parameters and buffers."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.values import spec_of
from ..prims.shape import reshape, stop_gradient
from ..prims.slicing import Concat
from .frontends import Slot, front_end, front_end_of_module, values_of


def _merged(given: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in given if isinstance(given, tuple | list) else [given]:
        if not isinstance(part, Mapping):
            raise DTypeError(
                f"functional_call: expected dicts from names to tensors, not {type(part).__name__}"
            )
        if twice := merged.keys() & part.keys():
            raise ArgumentError(f"functional_call: {sorted(twice)} are in more than one dict")
        merged.update(part)
    return merged


def _tie(slots: Sequence[Slot], tensors: dict[str, Any]) -> None:
    """Give all names of a shared tensor the replacement that one of them has."""
    named: dict[int, str] = {}
    for slot in slots:
        if slot.name in tensors:
            first = named.setdefault(id(slot.tensor), slot.name)
            if tensors[first] is not tensors[slot.name]:
                raise ArgumentError(
                    f"functional_call: {first!r} and {slot.name!r} are tied, but were given different "
                    "tensors; give only one, or use tie_weights=False"
                )
    tensors.update({slot.name: tensors[named[id(slot.tensor)]] for slot in slots if id(slot.tensor) in named})


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the named tensors in place of its own. What it writes goes to those tensors.

    `args` is a tuple, or the only argument. With `strict`, every tensor of the module must be replaced.
    A name that the module lacks is always an error.
    """
    owner, given = front_end_of_module("functional_call", module), _merged(parameter_and_buffer_dicts)
    slots = owner.slots(module)
    names = {slot.alias: slot.name for slot in slots if slot.alias} | {slot.name: slot.name for slot in slots}
    if unknown := [name for name in given if name not in names]:
        raise ArgumentError(
            f"functional_call: the module has no tensors {unknown}; it has {[slot.name for slot in slots]}"
        )
    for name, tensor in given.items():
        if not isinstance(tensor, owner.TENSOR):
            raise DTypeError(
                f"functional_call: {name!r} must be a {owner.TENSOR.__name__}, not {type(tensor).__name__}"
            )
    tensors = {names[name]: tensor for name, tensor in given.items()}
    if tie_weights:
        _tie(slots, tensors)
    if strict and (missing := [slot.name for slot in slots if slot.name not in tensors]):
        raise ArgumentError(f"functional_call: strict=True, but nothing was given for {missing}")
    with owner.substituted(slots, tensors):
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})


def _state(op: str, module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parameters and buffers by name. A shared one goes by its first name."""
    firsts: dict[int, Slot] = {}
    for slot in front_end_of_module(op, module).slots(module):
        firsts.setdefault(id(slot.tensor), slot)
    return (
        {slot.name: slot.tensor for slot in firsts.values() if slot.trainable},
        {slot.name: slot.tensor for slot in firsts.values() if not slot.trainable},
    )


def _stack(op: str, name: str, tensors: Sequence[Any]) -> Any:
    values = values_of(f"{op}: {name!r}", tensors)
    if len(set(map(spec_of, values))) > 1:
        raise ShapeError(f"{op}: the models differ in {name!r}: {list(map(spec_of, values))}")
    stack = Concat(0)(*[reshape(stop_gradient(value), (1, *value.shape)) for value in values])
    return front_end(tensors[0]).make(stack, tensors[0], ())


def _stacked_state(op: str, models: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    if not models:
        raise ArgumentError(f"{op}: at least one model is needed")
    states = [_state(op, model) for model in models]
    if len(set(map(type, models))) > 1 or len({tuple(map(frozenset, state)) for state in states}) > 1:
        raise ArgumentError(f"{op}: the models must have one class, and tensors of the same names")
    if len({getattr(model, "training", None) for model in models}) > 1:
        raise ArgumentError(
            f"{op}: some models are training and others are not; call train() or eval() on all"
        )
    parameters, buffers = (
        {name: _stack(op, name, [part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*states, strict=True)
    )
    return parameters, buffers


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and the buffers of like models, by name, copied and stacked along a new first axis."""
    return _stacked_state("stack_module_state", list(models))


class FunctionalModule:
    """A copy of a model that takes tuples of tensors, named by `names`, before its own arguments."""

    def __init__(self, model: Any, *names: Sequence[str]) -> None:
        self.stateless_model, self.names = model, names

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        count = len(self.names)
        state: dict[str, Any] = {}
        lengths = [len(part) if isinstance(part, tuple | list) else None for part in args[:count]]
        if lengths != (expected := list(map(len, self.names))):
            raise ArgumentError(
                f"a functional module first takes tuples of {expected} tensors, not {lengths}"
            )
        for names, tensors in zip(self.names, args, strict=False):
            state.update(zip(names, tensors, strict=True))
        return functional_call(self.stateless_model, state, args[count:], kwargs)

    def train(self, mode: bool = True) -> None:
        """For a megengine model. Gluon takes the mode from `autograd`."""
        self.stateless_model.train(mode)

    def eval(self) -> None:
        self.train(False)


def _split(op: str, model: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A copy of `model`, and tensors of their own with its parameters and buffers."""
    parameters, buffers = (
        {name: _detached(tensor) for name, tensor in part.items()} for part in _state(op, model)
    )
    return copy.deepcopy(model), parameters, buffers


def _detached(tensor: Any) -> Any:
    owner = front_end(tensor)
    return owner.make(stop_gradient(owner.read(tensor)), tensor, ())


def make_functional(model: Any) -> tuple[FunctionalModule, tuple[Any, ...]]:
    """(function, parameters), where `function(parameters, *args)` is `model(*args)`."""
    twin, parameters, buffers = _split("make_functional", model)
    if buffers:
        raise ArgumentError(
            f"make_functional: the model has the buffers {list(buffers)}; use make_functional_with_buffers"
        )
    return FunctionalModule(twin, list(parameters)), tuple(parameters.values())


def make_functional_with_buffers(model: Any) -> tuple[FunctionalModule, tuple[Any, ...], tuple[Any, ...]]:
    """(function, parameters, buffers), where `function(parameters, buffers, *args)` is `model(*args)`."""
    twin, parameters, buffers = _split("make_functional_with_buffers", model)
    function = FunctionalModule(twin, list(parameters), list(buffers))
    return function, tuple(parameters.values()), tuple(buffers.values())


def combine_state_for_ensemble(
    models: Sequence[Any],
) -> tuple[FunctionalModule, tuple[Any, ...], tuple[Any, ...]]:
    """Like `make_functional_with_buffers`, with the tensors of all `models` stacked, for `vmap`."""
    models = list(models)
    parameters, buffers = _stacked_state("combine_state_for_ensemble", models)
    function = FunctionalModule(copy.deepcopy(models[0]), list(parameters), list(buffers))
    return function, tuple(parameters.values()), tuple(buffers.values())
