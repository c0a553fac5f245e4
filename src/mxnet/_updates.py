"""The steps of a module's update, for programs that bring a module class of their own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import kvstore as stores

# For each parameter, its array on each device.
Arrays = Sequence[Sequence[Any]]


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Mapping[str, Any]) -> tuple[Any, bool]:
    """The store, which one device does not need, and whether it should run the optimizer."""
    if isinstance(kvstore, str):
        kvstore = stores.create(kvstore) if num_device > 1 or "dist" in kvstore else None
    return kvstore, kvstore is not None


def _initialize_kvstore(
    kvstore: Any, param_arrays: Arrays, arg_params: Mapping[str, Any], param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:  # fmt: skip
    for name, weights in zip(param_names, param_arrays, strict=True):
        kvstore.init(name, arg_params[name])
        if update_on_kvstore:
            kvstore.pull(name, weights)


def _learning(param_arrays: Arrays, grad_arrays: Arrays) -> Iterator[tuple[int, Any, Any]]:
    for index, (weights, grads) in enumerate(zip(param_arrays, grad_arrays, strict=True)):
        if grads[0] is not None:
            yield index, weights, grads


def _update_params_on_kvstore(
    param_arrays: Arrays, grad_arrays: Arrays, kvstore: Any, param_names: Sequence[str]
) -> None:
    for index, weights, grads in _learning(param_arrays, grad_arrays):
        kvstore.push(param_names[index], grads)
        kvstore.pull(param_names[index], weights)


def _update_params(
    param_arrays: Arrays, grad_arrays: Arrays, updater: Any, num_device: int, kvstore: Any = None,
    param_names: Any = None,
) -> None:  # fmt: skip
    """Update each device's weights by itself, from gradients that `kvstore` has summed."""
    for index, weights, grads in _learning(param_arrays, grad_arrays):
        if kvstore is not None:
            kvstore.push(param_names[index], grads)
            kvstore.pull(param_names[index], grads)
        for device, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
            updater(index * num_device + device, grad, weight)
