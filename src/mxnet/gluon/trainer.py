"""Applying an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.atomic import atomic_write

from .. import autograd
from ..context import Context
from ..kvstore import KVStore, KVStoreBase, create
from ..optimizer.base import Optimizer, Updater
from .parameter import Parameter, ParameterDict

__all__ = ["Trainer"]


class Trainer:
    """Updates `params` from their gradients, which it first sums over contexts.

    Unless `update_on_kvstore` is False, `step` updates one copy of a parameter, and the others follow.
    """

    # Set by `contrib.amp.init_trainer`.
    _amp_loss_scaler: Any = None
    _amp_original_scale = 1.0

    def __init__(
        self, params: Any, optimizer: str | Optimizer, optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device", compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:  # fmt: skip
        if isinstance(params, dict | ParameterDict):
            params = [params[key] for key in sorted(params.keys())]
        if not isinstance(params, list | tuple) or not all(isinstance(param, Parameter) for param in params):
            raise ValueError(f"Trainer takes a list or dict of Parameters, not {params!r}")
        self._params: list[Parameter] = list(dict.fromkeys(params))
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        for param in self._params:
            param._set_trainer(self)
        self._contexts = self._check_contexts()
        if not isinstance(optimizer, Optimizer):
            optimizer = Optimizer.create_optimizer(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise ArgumentError("optimizer_params must be None when the optimizer is already made")
        self._adopt(optimizer)
        self._updaters = [Updater(optimizer) for _ in range(len(self._contexts) or 1)]
        self._scale = optimizer.rescale_grad
        self._kvstore: KVStoreBase | None = (
            create(kvstore) if kvstore and isinstance(kvstore, str) else kvstore or None
        )
        if compression_params and isinstance(self._kvstore, KVStore):
            self._kvstore.set_gradient_compression(compression_params)
        if update_on_kvstore and self._kvstore is None:
            raise ValueError("update_on_kvstore=True needs a kvstore")
        self._update_on_kvstore = update_on_kvstore
        self._stored: set[int] = set()

    def _adopt(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        optimizer.param_dict = dict(enumerate(self._params))

    def _check_contexts(self) -> list[Context]:
        contexts = self._params[0].list_ctx() if self._params else []
        for param in self._params:
            if param.list_ctx() != contexts:
                raise ArgumentError(
                    f"all parameters must be on the same contexts, but {param.name} is on {param.list_ctx()} "
                    f"and earlier ones are on {contexts}"
                )
        return contexts

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """`allreduce_grads`, and then `update`."""
        self._optimizer.rescale_grad = self._scale / batch_size
        self._allreduce_grads()
        self._update(
            ignore_stale_grad, once=self._kvstore is not None and self._update_on_kvstore is not False
        )

    def allreduce_grads(self) -> None:
        """Replace each context's gradients by their sum."""
        self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take one step, with gradients divided by `batch_size`.

        A gradient that no backward pass has written since the last step is an error, or with
        `ignore_stale_grad` leaves its parameter alone.
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def _allreduce_grads(self) -> None:
        store = self._kvstore
        if store is None or (len(self._contexts) == 1 and isinstance(store, KVStore)):
            return
        for index, param in enumerate(self._params):
            if param._data is None:
                continue
            if index not in self._stored:
                store.broadcast(index, param._data[0], param._data)
                self._stored.add(index)
            if param.grad_req != "null":
                store.pushpull(index, param.list_grad(), priority=-index)

    def _update(self, ignore_stale_grad: bool = False, once: bool = False) -> None:
        if self._amp_loss_scaler is not None and self._amp_loss_scaler.has_overflow(self._params):
            return
        due = []
        for index, param in enumerate(self._params):
            if param.grad_req == "null" or (param._deferred_init and ignore_stale_grad):
                continue
            fresh = [array._fresh_grad for array in param._check_and_get(param._data, list)]
            if not ignore_stale_grad and not all(fresh):
                raise UserWarning(
                    f"Gradient of Parameter `{param.name}` on context {param.list_ctx()[fresh.index(False)]} "
                    "has not been updated by backward since the last step. If the model leaves some "
                    "parameters unused on purpose, call step with ignore_stale_grad=True"
                )
            if any(fresh):
                due.append((index, param))
        with autograd.pause():
            for index, param in due:
                weights, grads = param._check_and_get(param._data, list), param.list_grad()
                for position, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
                    if once and position:
                        weights[0].copyto(weight)
                    else:
                        self._updaters[position](index, grad, weight)
                    weight._fresh_grad = False

    def save_states(self, fname: Any) -> None:
        """Write the optimizer and its state, such as momentum."""
        states = self._updaters[0].get_states(dump_optimizer=True)
        with atomic_write(fname) as file:
            file.write(states)

    def load_states(self, fname: Any) -> None:
        """Read what `save_states` wrote."""
        states = Path(fname).read_bytes()
        for updater in self._updaters:
            updater.set_states(states)
            updater.optimizer = self._updaters[0].optimizer
        self._adopt(self._updaters[0].optimizer)
