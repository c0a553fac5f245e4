"""The base class of optimizers."""

import copy
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from tensorkiln.core import host_state
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.optim.updates import hyper_parameters, update_group
from tensorkiln.prims.steps import Step

from ..module.init import zeros_
from ..tensor import Parameter, Tensor

# Hyper-parameters by name, and under "params" the parameters that they apply to.
Group: TypeAlias = dict[str, Any]
Parameters: TypeAlias = Parameter | Group | Iterable[Parameter] | Iterable[Group]


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


# The default of a hyper-parameter that each group must set itself.
required = _RequiredParameter()


class Optimizer(metaclass=ABCMeta):
    """Updates parameters from their `.grad`. Subclasses define `_create_state` and `_updates`.

    `params` are parameters, or dicts that hold some under "params" and override entries of `defaults`.
    """

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        self._state: dict[Parameter, dict[str, Tensor]] = {}
        self._defaults = defaults
        self._disable_type_convert = False
        self.param_groups: list[Group] = []
        if not isinstance(params, Parameter | Iterable):
            raise DTypeError(
                f"{type(self).__name__}: expected parameters or dicts, not {type(params).__name__}"
            )
        items: list[Any] = [params] if isinstance(params, Tensor | dict) else list(params)
        if not items:
            raise ArgumentError(f"{type(self).__name__}: the list of parameters is empty")
        for group in items if all(isinstance(item, dict) for item in items) else [{"params": items}]:
            self._add_group(group)
        for group in self.param_groups:
            self._create_state(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, given under "params" beside their own hyper-parameters."""
        self._add_group(param_group)
        self._create_state(param_group)

    def _add_group(self, group: Group) -> None:
        op = type(self).__name__
        if not isinstance(group, dict):
            raise DTypeError(f"{op}: a parameter group must be a dict, not {type(group).__name__}")
        given = group["params"]
        params = group["params"] = [given] if isinstance(given, Tensor) else list(given)
        for param in params:
            if not isinstance(param, Parameter):
                raise DTypeError(f"{op}: only a Parameter can be optimized, not a {type(param).__name__}")
        for name, default in self._defaults.items():
            if group.setdefault(name, default) is required:
                raise ArgumentError(f"{op}: a parameter group lacks the required setting {name!r}")
        if not set(map(id, params)).isdisjoint(map(id, self._get_params())):
            raise ArgumentError(f"{op}: a parameter appears in more than one parameter group")
        self.param_groups.append(group)

    def _get_params(self) -> list[Parameter]:
        return [param for group in self.param_groups for param in group["params"]]

    def _add_state(self, param: Parameter, state_name: str, initializer: Any = None) -> None:
        """Create `self._state[param][state_name]`: from `initializer`, or as float32 zeros like `param`."""
        state = self._state.setdefault(param, {})
        if state_name in state:
            raise ArgumentError(f"{type(self).__name__}: the parameter already has a state {state_name!r}")
        zeros = np.broadcast_to(np.float32(0), param.shape)
        state[state_name] = Tensor(zeros if initializer is None else initializer)

    @abstractmethod
    def _create_state(self, param_group: Group) -> None:
        """Call `_add_state` for what each parameter of the group needs."""

    @abstractmethod
    def _updates(self, param_group: Group) -> None:
        """Take one step for each parameter of the group that has a gradient."""

    def _create_named_state(self, group: Group, names: Sequence[str]) -> None:
        """Add whichever of `names` are missing. All but the count "step" are shaped like their parameter."""
        for param in group["params"]:
            for name in names:
                if name not in self._state.get(param, ()):
                    self._add_state(param, name, 0.0 if name == "step" else None)

    def _advance(self, group: Group, step: Step, names: Sequence[str], *settings: Any) -> None:
        """Apply `step` to the states `names`. Its hyper-parameters are lr, weight decay and `settings`."""
        rate = host_state.fetch_setting(lambda: hyper_parameters(group["lr"]))
        operands = [*rate, *hyper_parameters(group["weight_decay"], *settings)]
        members, grads = [], []
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            targets = [param]
            if names:
                if param not in self._state:  # It joined the group later, or momentum was turned on.
                    self._create_state(group)
                targets += map(self._state[param].__getitem__, names)
            members.append(targets)
            grads.append(grad.value)
        update_group(step, members, grads, operands)

    def step(self) -> Self:
        """Update every parameter that has a gradient."""
        host_state.depend_on(self, _settings)
        for group in self.param_groups:
            if isinstance(group["params"], set):
                raise DTypeError(
                    f"{type(self).__name__}: parameters need an order, so use a list and not a set"
                )
            self._updates(group)
        return self

    def clear_grad(self) -> None:
        """Set the gradient of every parameter to None."""
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def zero_grad(self) -> None:
        """Fill existing gradients with zeros. Deprecated in favour of `clear_grad`."""
        warnings.warn("Optimizer.zero_grad is deprecated; use clear_grad", DeprecationWarning, stacklevel=2)
        for param in self._get_params():
            if param.grad is not None:
                zeros_(param.grad)

    def backward(self, loss: Tensor) -> None:
        """Raise, as MegEngine has done since 1.0."""
        raise NotImplementedError("Optimizer.backward was removed in MegEngine 1.0; use autodiff.GradManager")

    def bcast_param(self) -> None:
        """Raise, as MegEngine has done since 1.0."""
        raise NotImplementedError(
            "Optimizer.bcast_param was removed in MegEngine 1.0; use distributed.bcast_list_"
        )

    def state_dict(self, keep_var: bool = False) -> dict[str, Any]:
        """The groups and the state, with parameters as their numbers. State is arrays unless `keep_var`."""
        numbers = {param: number for number, param in enumerate(dict.fromkeys(self._get_params()))}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {
            numbers[param]: {name: item if keep_var else item.numpy() for name, item in items.items()}
            for param, items in self._state.items()
            if param in numbers
        }
        return {"param_groups": groups, "state": state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state and the hyper-parameters from `state_dict`. A mismatch changes nothing."""
        op, saved_groups = f"{type(self).__name__}.load_state_dict", state["param_groups"]
        sizes, saved_sizes = (
            [len(g["params"]) for g in groups] for groups in (self.param_groups, saved_groups)
        )
        if sizes != saved_sizes:
            raise ArgumentError(
                f"{op}: the saved groups hold {saved_sizes} parameters, but these hold {sizes}"
            )
        restored = {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            # A scheduler adds "initial_lr", and may be created before or after loading.
            if different := (set(group) ^ set(saved)) - {"initial_lr"}:
                raise ArgumentError(
                    f"{op}: the settings {sorted(different)} are not in both the saved and this group"
                )
            for param, number in zip(group["params"], saved["params"], strict=True):
                if number in state["state"]:
                    restored[param] = self._restored_state(op, param, state["state"][number])
        self._state.update(restored)
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            group.update({key: copy.deepcopy(value) for key, value in saved.items() if key != "params"})

    def _restored_state(self, op: str, param: Parameter, saved: dict[str, Any]) -> dict[str, Tensor]:
        items = {name: Tensor(item) for name, item in saved.items()}
        for name, item in items.items():
            current = self._state.get(param, {}).get(name)
            if current is None or current.shape != param.shape or item.shape == param.shape:
                continue
            if item.size != param.size:
                raise ShapeError(
                    f"{op}: {name!r} has shape {item.shape}, but its parameter has {param.shape}"
                )
            items[name] = item.reshape(param.shape)
        return items


def _settings(optimizer: Optimizer) -> list[object]:
    """What a recorded step takes for granted. The built-in optimizers fetch their rate anew each time."""
    fetched = "lr" if type(optimizer)._updates.__module__.startswith(f"{__package__}.") else None
    found: list[object] = []
    for group in optimizer.param_groups:
        for name, item in group.items():
            if name == "params":
                found += [id(param.grad) for param in item]
            elif isinstance(item, Tensor):
                found.append(id(item))
            elif name != fetched:
                found.append(item if type(item) is float else repr(item))
    return found


def check_not_negative(optimizer: Optimizer, **settings: Any) -> None:
    """Raise unless every setting is a number from zero up."""
    for name, setting in settings.items():
        if not setting >= 0:
            raise ArgumentError(f"{type(optimizer).__name__}: {name} must not be negative, but is {setting}")
