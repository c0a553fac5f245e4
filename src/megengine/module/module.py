"""The base class of layers and models."""

from __future__ import annotations

import operator
import textwrap
import warnings
from abc import ABCMeta, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from tensorkiln.core import host_state
from tensorkiln.core.encoding import QuantizationError
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.interpreter import stack

from ..logger import get_logger
from ..tensor import Parameter, Tensor, wrap
from ..utils.hook import HookHandler
from .init import zeros_

logger = get_logger(__name__)


def _expand_structure(prefix: str, obj: Any) -> list[tuple[str, Any]]:
    """The tensors and modules in nested lists, tuples and dicts, with their dotted paths."""
    if isinstance(obj, list | tuple):
        return [
            pair for index, item in enumerate(obj) for pair in _expand_structure(f"{prefix}.{index}", item)
        ]
    if isinstance(obj, dict):
        found = []
        for key in sorted(obj, key=str):
            inside = _expand_structure(f"{prefix}.{key}", obj[key])
            if inside and not isinstance(key, str):
                raise ArgumentError(
                    f"Module: tensors and modules in {prefix!r} need string keys, not {key!r}"
                )
            found += inside
        return found
    return [(prefix, obj)] if isinstance(obj, Tensor | Module) else []


def _is_parameter(obj: object) -> bool:
    return isinstance(obj, Parameter)


def _is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def _is_buffer(obj: object) -> bool:
    return isinstance(obj, Tensor) and not isinstance(obj, Parameter)


def _is_module(obj: object) -> bool:
    return isinstance(obj, Module)


_mode = operator.attrgetter("training")
_interpreters, _listener = stack.get, host_state.listener.get
# The layers in these files depend only on their attributes and their input, so a replay may skip them.
_PURE_LAYERS = {
    f"{__package__}.{name}"
    for name in ("activation", "adaptive_pooling", "batchnorm", "conv", "linear", "normalization", "pooling")
}


class Module(metaclass=ABCMeta):
    """A layer or a model. Subclasses store tensors and other modules as attributes, and define `forward`.

    Attributes may be nested in lists, tuples and dicts. They are visited sorted by name, and
    checkpoints of optimizers depend on that order.
    """

    # True for norms whose tensors are vectors in a state dict, and which load any shape of the right size.
    _flattens_state: ClassVar[bool] = False

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ArgumentError(f"Module: the name must be a non-empty string, not {name!r}")
        # The attributes that hold a module or any container, in the order they were set.
        vars(self)["_modules"] = []
        self._modules: list[str]
        self.name = name
        self.training = True
        self.quantize_disabled = False
        self._forward_pre_hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self._forward_hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        # The path from the outermost module, and its last part.
        self._name: str | None = None
        self._short_name: str | None = None

    @abstractmethod
    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the result. Call the module itself instead, so that hooks run."""

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks:
            for hook in list(self._forward_pre_hooks.values()):
                if (changed := hook(self, inputs)) is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
        replay: Any = _interpreters()
        if replay and (listener := _listener()) is not None:
            listener.depend_on(self, _mode)
        try:
            if (
                replay
                and type(self).__module__ in _PURE_LAYERS
                and len(inputs) == 1
                and type(inputs[0]) is Tensor
                and not (kwargs or inputs[0].__dict__)
                and hasattr(replay[-1], "apply_layer")
            ):
                outputs = replay[-1].apply_layer(self, inputs[0], wrap)
            else:
                outputs = self.forward(*inputs, **kwargs)
        except QuantizationError as error:
            error.where = error.where or self._label()
            raise
        if self._forward_hooks:
            for hook in list(self._forward_hooks.values()):
                if (changed := hook(self, inputs, outputs)) is not None:
                    outputs = changed
        return outputs

    def _label(self) -> str:
        """The class and the path, for error messages."""
        path = self._name or self.name
        return f"{type(self).__name__} {path!r}" if path else type(self).__name__

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandler:
        """Call `hook(module, inputs)` before `forward`. A result other than None replaces the inputs."""
        return HookHandler(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandler:
        """Call `hook(module, inputs, outputs)` after `forward`. A result but None replaces the outputs."""
        return HookHandler(self._forward_hooks, hook)

    def _flatten(
        self,
        *,
        recursive: bool = True,
        with_key: bool = False,
        with_parent: bool = False,
        prefix: str | None = None,
        predicate: Callable[[Any], bool] = lambda _: True,
        seen: set[int] | None = None,
    ) -> Iterator[Any]:
        """Each tensor and module inside that meets `predicate`, once, as ([key,] member[, parent])."""
        seen = {id(self)} if seen is None else seen
        attributes = vars(self)
        for name in sorted(attributes):
            for path, member in _expand_structure(name, attributes.get(name)):
                if id(member) in seen:
                    continue
                seen.add(id(member))
                key = path if prefix is None else f"{prefix}.{path}"
                if predicate(member):
                    yield _entry(key, member, self, with_key, with_parent)
                if recursive and isinstance(member, Module):
                    yield from member._flatten(
                        with_key=with_key, with_parent=with_parent, prefix=key, predicate=predicate, seen=seen
                    )

    def parameters(self, recursive: bool = True, **kwargs: Any) -> Iterator[Parameter]:
        """The trainable tensors."""
        return self._flatten(
            with_key=False, predicate=_is_parameter, recursive=recursive, **_no_filter(kwargs)
        )

    def named_parameters(
        self, prefix: str | None = None, recursive: bool = True, **kwargs: Any
    ) -> Iterator[tuple[str, Parameter]]:
        """The trainable tensors, with their paths."""
        return self._flatten(
            with_key=True, prefix=prefix, predicate=_is_parameter, recursive=recursive, **_no_filter(kwargs)
        )

    def buffers(self, recursive: bool = True, **kwargs: Any) -> Iterator[Tensor]:
        """The tensors that are not parameters."""
        return self._flatten(with_key=False, predicate=_is_buffer, recursive=recursive, **kwargs)

    def named_buffers(
        self, prefix: str | None = None, recursive: bool = True, **kwargs: Any
    ) -> Iterator[tuple[str, Tensor]]:
        """The tensors that are not parameters, with their paths."""
        return self._flatten(
            with_key=True, prefix=prefix, predicate=_is_buffer, recursive=recursive, **kwargs
        )

    def tensors(self, recursive: bool = True, **kwargs: Any) -> Iterator[Tensor]:
        """Parameters and buffers."""
        return self._flatten(with_key=False, predicate=_is_tensor, recursive=recursive, **kwargs)

    def named_tensors(
        self, prefix: str | None = None, recursive: bool = True, **kwargs: Any
    ) -> Iterator[tuple[str, Tensor]]:
        """Parameters and buffers, with their paths."""
        return self._flatten(
            with_key=True, prefix=prefix, predicate=_is_tensor, recursive=recursive, **kwargs
        )

    def children(self, **kwargs: Any) -> Iterator[Module]:
        """The modules directly inside."""
        return self._flatten(with_key=False, predicate=_is_module, recursive=False, **kwargs)

    def named_children(self, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """The modules directly inside, with their paths."""
        return self._flatten(with_key=True, predicate=_is_module, recursive=False, **kwargs)

    def modules(self, **kwargs: Any) -> Iterator[Module]:
        """This module and all inside it."""
        yield _entry("", self, None, False, kwargs.get("with_parent", False))
        yield from self._flatten(with_key=False, predicate=_is_module, **kwargs)

    def named_modules(self, prefix: str | None = None, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, with their paths."""
        yield _entry(prefix or "", self, None, True, kwargs.get("with_parent", False))
        yield from self._flatten(with_key=True, prefix=prefix, predicate=_is_module, **kwargs)

    def apply(self, fn: Callable[[Module], Any]) -> None:
        """Call `fn` on each of `modules()`."""
        for module in self.modules():
            fn(module)

    def train(self, mode: bool = True, recursive: bool = True) -> None:
        """Switch to training, or with `mode` False to evaluation."""
        if recursive:
            self.apply(lambda module: module.train(mode, recursive=False))
        else:
            self.training = mode

    def eval(self) -> None:
        """Switch this module and all inside it to evaluation."""
        self.train(False)

    def disable_quantize(self, value: bool = True) -> None:
        """Exempt this module and all inside it from quantization."""
        for module in self.modules():
            module.quantize_disabled = value

    def zero_grad(self) -> None:
        """Fill existing gradients with zeros. Deprecated in favour of `Optimizer.clear_grad`."""
        warnings.warn(
            "Module.zero_grad is deprecated; use Optimizer.clear_grad", DeprecationWarning, stacklevel=2
        )
        for parameter in self.parameters():
            if parameter.grad is not None:
                zeros_(parameter.grad)

    def replace_param(
        self, params: Mapping[int, Parameter], start_pos: int, seen: set[int] | None = None
    ) -> int:
        """Deprecated. Count the parameters, and swap in `params`, numbered from `start_pos`."""
        warnings.warn("Module.replace_param is deprecated", DeprecationWarning, stacklevel=2)
        found = list(self._flatten(with_parent=True, predicate=_is_parameter, seen=seen))
        for position, (old, parent) in enumerate(found, start_pos):
            if (new := params.get(position)) is None:
                continue
            if new.shape != old.shape:
                raise ShapeError(
                    f"replace_param: parameter {position} has shape {old.shape}, not {new.shape}"
                )
            vars(parent).update({name: new for name, value in vars(parent).items() if value is old})
        return len(found)

    def state_dict(self, rst: dict[str, Any] | None = None, prefix: str = "", keep_var: bool = False) -> Any:
        """Map the path of each tensor to a copy as an array, or with `keep_var` to the tensor."""
        state = OrderedDict() if rst is None else rst
        for key, tensor in self.named_tensors(recursive=False):
            if self._flattens_state and tensor.ndim != 1:
                tensor = tensor.reshape(-1)
            state[prefix + key] = tensor if keep_var else tensor.numpy()
        for key, child in self.named_children():
            child.state_dict(state, f"{prefix}{key}.", keep_var)
        return state

    def _state_entries(self, prefix: str = "") -> Iterator[tuple[str, Tensor, Module]]:
        """(key, tensor, its module), with a module's own tensors first. Shared ones come once per module."""
        for key, tensor in self.named_tensors(recursive=False):
            yield prefix + key, tensor, self
        for key, child in self.named_children():
            yield from child._state_entries(f"{prefix}{key}.")

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | Callable[[str, Tensor], Any], strict: bool = True
    ) -> None:
        """Set the tensors from a state dict, or from `state_dict(key, tensor)`, where None leaves one alone.

        Missing and unused keys raise a KeyError if `strict`, and otherwise give a warning.
        """
        if isinstance(state_dict, Mapping):
            loaded, missing = self._load_state_dict_with_closure(lambda key, _: state_dict.get(key))
            unused = set(state_dict) - loaded
        elif callable(state_dict):
            unused, missing = set(), self._load_state_dict_with_closure(state_dict)[1]
        else:
            raise ArgumentError(
                f"load_state_dict: expected a dict or a function, not {type(state_dict).__name__}"
            )
        faults = [
            f"{kind} params: {sorted(keys, key=str)}"
            for kind, keys in (("Unused", unused), ("Missing", missing))
            if keys
        ]
        if faults and strict:
            raise KeyError(f"load_state_dict with strict=True. {'; '.join(faults)}")
        for fault in faults:
            logger.warning("load_state_dict with strict=False. %s", fault)

    def _load_state_dict_with_closure(
        self, closure: Callable[[str, Tensor], Any]
    ) -> tuple[set[str], set[str]]:
        """The keys loaded and those skipped. A wrong shape raises before anything is changed."""
        changes, skipped = {}, set()
        for key, tensor, owner in self._state_entries():
            new = closure(key, tensor)
            if new is None:
                skipped.add(key)
                continue
            if not isinstance(new, np.ndarray | np.generic | Tensor):
                raise ArgumentError(f"load_state_dict: {key!r} must be an array, not {type(new).__name__}")
            array = new.numpy() if isinstance(new, Tensor) else np.asarray(new)
            if owner._flattens_state and array.size == tensor.size:
                array = array.reshape(tensor.shape)
            if array.shape != tensor.shape:
                raise ShapeError(
                    f"load_state_dict: {key!r} must have shape {tensor.shape}, not {array.shape}"
                )
            changes[key] = tensor, array
        for tensor, array in changes.values():
            tensor._reset(Tensor(array))
        return set(changes), skipped

    def __setattr__(self, name: str, value: Any) -> None:
        listed = vars(self).get("_modules")
        if name != "_modules" and isinstance(value, list | tuple | dict | Module):
            members = [pair for pair in _expand_structure(name, value) if isinstance(pair[1], Module)]
            if listed is None and members:
                raise AttributeError(f"call Module.__init__() before storing the module {name!r}")
            if listed is not None and name not in listed:
                listed.append(name)
            for path, member in members:
                self._adopt(path, member)
        elif listed is not None and name in listed:
            listed.remove(name)
        super().__setattr__(name, value)

    def _adopt(self, path: str, child: Module) -> None:
        """Name `child` after the first attribute that it is stored in."""
        if getattr(child, "_name", None) is not None:
            return
        own_name = getattr(self, "_name", None)
        child._short_name, child._name = path, f"{own_name}.{path}" if own_name else path
        for inner in child._flatten(predicate=_is_module, seen={id(self), id(child)}):
            inner._name = f"{child._name}.{getattr(inner, '_name', None)}"

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in vars(self).get("_modules", ()):
            self._modules.remove(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Files from older releases lack the attributes that came later.
        Module.__init__(self)
        vars(self).update(state)

    def _module_info_string(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        settings = self._module_info_string().splitlines()
        children = [
            f"({path}): {member!r}"
            for name in self._modules
            for path, member in _expand_structure(name, vars(self).get(name))
            if isinstance(member, Module)
        ]
        if len(settings) <= 1 and not children:
            return f"{type(self).__name__}({''.join(settings)})"
        body = textwrap.indent("\n".join(settings + children), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def _entry(key: str, member: Any, parent: Module | None, with_key: bool, with_parent: bool) -> Any:
    parts = (key,) * with_key + (member,) + (parent,) * with_parent
    return parts if len(parts) > 1 else member


def _no_filter(options: dict[str, Any]) -> dict[str, Any]:
    """`options` without the filter of version 0.x, which MegEngine 1.x warns about and drops."""
    if options.pop("requires_grad", None) is not None:
        logger.warning("tensors have no requires_grad attribute, so all parameters are listed")
    return options
