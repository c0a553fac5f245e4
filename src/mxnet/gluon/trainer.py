"""Applying an optimizer to parameters."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.atomic import atomic_write

from .. import autograd
from ..context import Context
from ..kvstore import KVStore, KVStoreBase, create
from ..optimizer.base import Optimizer, Updater
from ..optimizer.optimizer import SGLD
from .parameter import Parameter, ParameterDict

__all__ = ["Trainer"]


class Trainer:
    """Updates `params` from their gradients, which it first sums over contexts.

    Unless `update_on_kvstore` is False, `step` updates one copy of a parameter, and the others follow.
    """

    # Set by `contrib.amp.init_trainer`.
    _amp_loss_scaler: Any = None
    _amp_original_scale = 1.0
    # Packages that save states themselves ask these. The store is made at once, so nothing is left to do.
    _kv_initialized = True
    _params_to_init = ()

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
        kind = self._kvstore.type if isinstance(self._kvstore, KVStore) else ""
        self._distributed = kind.startswith("dist")
        if "async" in kind and update_on_kvstore is False:
            raise ValueError(
                "an asynchronous kvstore runs the optimizer, so update_on_kvstore cannot be False"
            )
        # Otherwise every worker takes the same step by itself, which needs no noise to be shared.
        self._store_updates = "async" in kind or (self._distributed and isinstance(optimizer, SGLD))
        self._store_has_optimizer = False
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
        if self._store_updates:
            self._step_in_store(ignore_stale_grad)
            return
        if self._distributed and ignore_stale_grad:
            self._zero_stale_grads()
        self._allreduce_grads()
        self._update(
            ignore_stale_grad, once=self._kvstore is not None and self._update_on_kvstore is not False
        )

    def allreduce_grads(self) -> None:
        """Replace each context's gradients by their sum."""
        self._refuse_if_store_updates("allreduce_grads")
        self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take one step, with gradients divided by `batch_size`.

        A gradient that no backward pass has written since the last step is an error, or with
        `ignore_stale_grad` leaves its parameter alone.
        """
        self._refuse_if_store_updates("update")
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def _refuse_if_store_updates(self, op: str) -> None:
        if self._store_updates:
            raise ArgumentError(f"Trainer.{op}: this kvstore runs the optimizer itself; call step instead")

    def _shared(self) -> dict[int, Parameter]:
        """The parameters with gradients, by index. Those that are new to the store get worker 0's values."""
        store: Any = self._kvstore
        ready: dict[int, Any] = {i: param for i, param in enumerate(self._params) if param._data is not None}
        if new := [index for index in ready if index not in self._stored]:
            store.broadcast(new, [ready[i]._data[0] for i in new], [ready[i]._data for i in new])
            self._stored.update(new)
        if self._store_updates and not self._store_has_optimizer:
            store.set_optimizer(self._optimizer)
            self._store_has_optimizer = True
        return {index: param for index, param in ready.items() if param.grad_req != "null"}

    def _zero_stale_grads(self) -> None:
        """Another worker may have used a parameter that this one has not, and all must step alike."""
        for param in self._shared().values():
            for weight, grad in zip(param._check_and_get(param._data, list), param.list_grad(), strict=True):
                if not weight._fresh_grad:
                    grad[:], weight._fresh_grad = 0, True

    def _step_in_store(self, ignore_stale_grad: bool) -> None:
        store: Any = self._kvstore
        if ignore_stale_grad and "async" not in store.type:
            self._zero_stale_grads()
        due, shared = dict(self._due(ignore_stale_grad)), self._shared()
        weights = [param._check_and_get(param._data, list) for param in shared.values()]
        if self._amp_loss_scaler is not None:
            skipped = self._amp_loss_scaler.has_overflow(self._params)
            if skipped if "async" in store.type else any(store._group.all_gather_objects(skipped)):
                due = {}
        store.push(list(due), [param.list_grad() for param in due.values()])
        store.pull(list(shared), weights, ignore_sparse=False)
        for weight in itertools.chain(*weights):
            weight._fresh_grad = False

    def _allreduce_grads(self) -> None:
        store = self._kvstore
        if store is not None and self._distributed:
            shared = self._shared()
            store.pushpull(list(shared), [param.list_grad() for param in shared.values()])
            return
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

    def _due(self, ignore_stale_grad: bool) -> list[tuple[int, Parameter]]:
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
        return due

    def _update(self, ignore_stale_grad: bool = False, once: bool = False) -> None:
        if self._amp_loss_scaler is not None and self._amp_loss_scaler.has_overflow(self._params):
            return
        with autograd.pause():
            for index, param in self._due(ignore_stale_grad):
                weights, grads = param._check_and_get(param._data, list), param.list_grad()
                for position, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
                    if once and position:
                        weights[0].copyto(weight)
                    else:
                        self._updaters[position](index, grad, weight)
                    weight._fresh_grad = False

    def save_states(self, fname: Any) -> None:
        """Write the optimizer and its state, such as momentum."""
        if self._kvstore is not None and self._store_has_optimizer:
            self._kvstore.save_optimizer_states(fname, dump_optimizer=True)
            return
        states = self._updaters[0].get_states(dump_optimizer=True)
        with atomic_write(fname) as file:
            file.write(states)

    def load_states(self, fname: Any) -> None:
        """Read what `save_states` wrote."""
        if self._store_updates:
            store: Any = self._kvstore
            self._shared()
            store.load_optimizer_states(fname)
            self._adopt(store._optimizer_updater().optimizer)
            return
        states = Path(fname).read_bytes()
        for updater in self._updaters:
            updater.set_states(states)
            updater.optimizer = self._updaters[0].optimizer
        self._adopt(self._updaters[0].optimizer)
