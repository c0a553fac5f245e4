"""Converting whole models: from floats to simulated quantization, and from there to integers."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError

from .. import module as layers
from ..functional.math import norm
from ..functional.tensor import concat
from ..logger import get_logger
from ..module.module import Module
from ..tensor import Tensor
from ..utils.hook import HookHandler
from .observer import PassiveObserver
from .qconfig import QConfig, ema_fakequant_qconfig

logger = get_logger(__name__)


def _by_name(sources: Any, targets: Any) -> dict[type, Any]:
    """Each layer's float, QAT and quantized forms have the same name."""
    names = [name for name in layers.qat.__all__ if name != "QATModule"]
    return {getattr(sources, name): getattr(targets, name) for name in names}


def _places(owner: Module, seen: set[int]) -> Iterator[tuple[Module, Callable[[Module], None]]]:
    """Every place in which a module is held, outer ones first: (module, how to put another there).

    Modules whose ids are in `seen` are not entered, and the caller may add to it on the way.
    """
    for name in sorted(vars(owner)):
        for member, put in _within(vars(owner)[name], functools.partial(setattr, owner, name)):
            yield member, put
            if id(member) not in seen:
                seen.add(id(member))
                yield from _places(member, seen)


def _within(held: Any, put: Callable[[Any], None]) -> Iterator[tuple[Module, Callable[[Module], None]]]:
    if isinstance(held, Module):
        yield held, put
    elif isinstance(held, list | dict | tuple):
        items: Any = list(held) if isinstance(held, tuple) else held

        def put_item(key: Any, new: Any) -> None:
            items[key] = new
            if isinstance(held, tuple):
                put(getattr(held, "_make", type(held))(items))

        for key in list(items) if isinstance(items, dict) else range(len(items)):
            yield from _within(items[key], functools.partial(put_item, key))


def _convert(module: Module, classes: Mapping[type, Any], convert: Callable[[Any, Any], Module]) -> None:
    """Replace the instances of `classes`: all of them, or none if one cannot be converted."""
    seen, made, changes = {id(module)}, {}, []
    for member, put in _places(module, seen):
        if member.quantize_disabled or type(member) not in classes:
            continue
        if id(member) not in made:
            seen.add(id(member))
            made[id(member)] = new = convert(classes[type(member)], member)
            new._name, new._short_name = member._name, member._short_name
        changes.append((put, made[id(member)]))
    for put, new in changes:
        put(new)


def quantize_qat(
    module: Module,
    inplace: bool = True,
    qconfig: QConfig = ema_fakequant_qconfig,
    mapping: Mapping[type, type] | None = None,
) -> Module:
    """Replace the float layers inside `module` by ones that simulate quantization, and give those `qconfig`.

    `mapping` adds pairs of a float class and a `QATModule` class.
    """
    module = module if inplace else copy.deepcopy(module)
    classes = {**_by_name(layers, layers.qat), **(mapping or {})}
    _convert(module, classes, lambda cls, member: cls.from_float_module(member))
    propagate_qconfig(module, qconfig)
    return module


def quantize(module: Module, inplace: bool = True, mapping: Mapping[type, type] | None = None) -> Module:
    """Replace the `QATModule`s inside `module` by layers that compute with integers.

    `mapping` adds pairs of a `QATModule` class and a `QuantizedModule` class.
    """

    def convert(cls: Any, member: Any) -> Module:
        new: Module = cls.from_qat_module(member)
        new.train(member.training)
        return new

    module = module if inplace else copy.deepcopy(module)
    _convert(module, {**_by_name(layers.qat, layers.quantized), **(mapping or {})}, convert)
    return module


def _qat_modules(module: Module) -> list[Any]:
    return [member for member in module.modules() if isinstance(member, layers.qat.QATModule)]


def propagate_qconfig(module: Module, qconfig: QConfig) -> None:
    """Give every `QATModule` new observers and simulators."""
    for member in _qat_modules(module):
        member.set_qconfig(qconfig)


def reset_qconfig(module: Module, qconfig: QConfig, inplace: bool = True) -> Module:
    """Like `propagate_qconfig`, but those that have `set_qparams` start from the scales found so far."""
    module = module if inplace else copy.deepcopy(module)
    for member in _qat_modules(module):
        found = {"weight": member.get_weight_qparams(), "act": member.get_activation_qparams()}
        member.set_qconfig(qconfig)
        for role, qparams in found.items():
            for part in getattr(member, f"{role}_observer"), getattr(member, f"{role}_fake_quant"):
                if qparams is not None and hasattr(part, "set_qparams"):
                    part.set_qparams(qparams)
    return module


def hook_qat_module(module: Module, func: Callable[..., Any]) -> list[HookHandler]:
    """Register `func` as a forward hook of every `QATModule`."""
    return [member.register_forward_hook(func) for member in _qat_modules(module)]


def _cosine(x: Tensor, y: Tensor) -> float:
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    return float(((x * y).sum(1) / (norm(x, axis=1) * norm(y, axis=1))).mean())


def _part(inputs: Any, rows: slice) -> Any:
    if isinstance(inputs, list | tuple):
        return [_part(item, rows) for item in inputs]
    return inputs[rows] if isinstance(inputs, Tensor) and inputs.ndim else inputs


def apply_easy_quant(
    module: Module, data: Tensor, start: float = 0.8, stop: float = 1.2, num: int = 40
) -> Module:
    """Tune the scale of each `PassiveObserver`, so that its layer's result points the way the float one does.

    `num` multiples of the scale are tried, from `start` to `stop`; first for weights, and then for results.
    """
    exact, rounded = slice(len(data)), slice(len(data), None)

    def search(role: str, layer: Any, inputs: Any, outputs: Tensor) -> Tensor | None:
        observer = getattr(layer, role)
        if observer is None:
            return None
        if not isinstance(observer, PassiveObserver) or observer.qparams is None:
            raise ArgumentError("apply_easy_quant: first call reset_qconfig(module, easyquant_qconfig)")
        layer.set_fake_quant(False)
        wanted = layer.forward(*_part(inputs, exact))
        layer.set_fake_quant(True)
        best, chosen = 0.0, observer.orig_scale
        for scale in np.linspace(start * observer.orig_scale, stop * observer.orig_scale, num):
            observer.scale = scale
            if (score := _cosine(wanted, layer.forward(*_part(inputs, rounded)))) > best:
                best, chosen = score, scale
        if not best:
            logger.warning("apply_easy_quant found no better scale for %s", layer._name)
        observer.scale = chosen
        return concat([wanted, outputs[rounded]])

    for role in "weight_observer", "act_observer":
        hooks = hook_qat_module(module, functools.partial(search, role))
        try:
            # One half of the batch goes through the float layers, and the other through the rounding ones.
            module(concat([data, data]))
        finally:
            for hook in hooks:
                hook.remove()
    return module


def _propagate(module: Module, method: str, enable: bool) -> None:
    for member in _qat_modules(module):
        getattr(member, method)(enable)


def enable_fake_quant(module: Module) -> None:
    """Let every `QATModule` round."""
    _propagate(module, "set_fake_quant", True)


def disable_fake_quant(module: Module) -> None:
    """Let every `QATModule` compute as its float form does."""
    _propagate(module, "set_fake_quant", False)


def enable_observer(module: Module) -> None:
    """Let the observers of every `QATModule` learn."""
    _propagate(module, "set_observer", True)


def disable_observer(module: Module) -> None:
    """Freeze the observers of every `QATModule`."""
    _propagate(module, "set_observer", False)
