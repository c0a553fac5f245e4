"""What all optimizers share: rates, decays, counts of updates, and the state of each parameter."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..ndarray import NDArray
from ..util import is_np_array

# A parameter's number, or its name.
Index = Any
# Whatever `create_state` returned: None, an array, or nested tuples of them.
State = Any
Class = TypeVar("Class", bound=type)


class Optimizer:
    """Base of optimizers. A subclass defines `create_state` and `update`."""

    opt_registry: ClassVar[dict[str, type]] = {}

    def __init__(
        self, rescale_grad: float = 1.0, param_idx2name: Mapping[Index, str] | None = None, wd: float = 0.0,
        clip_gradient: float | None = None, learning_rate: float | None = None, lr_scheduler: Any = None,
        sym: Any = None, begin_num_update: int = 0, multi_precision: bool = False,
        param_dict: Mapping[Index, Any] | None = None,
    ) -> None:  # fmt: skip
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        self.rescale_grad, self.lr_scheduler, self.wd = rescale_grad, lr_scheduler, wd
        self.clip_gradient, self.multi_precision = clip_gradient, multi_precision
        self.begin_num_update = self.num_update = begin_num_update
        self._all_index_update_counts: dict[int, dict[Index, int]] = {0: {}}
        self._index_update_count = self._all_index_update_counts[0]
        self.aggregate_num = 0
        self.idx2name = dict(param_idx2name or {})
        self.sym_info: Any = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.param_dict = param_dict or {}
        self.allow_np_array = is_np_array()
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Class) -> Class:
        """Let `create` make this class by its name, in any letter case."""
        Optimizer.opt_registry[klass.__name__.lower()] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """The registered optimizer called `name`."""
        if name.lower() not in Optimizer.opt_registry:
            raise ValueError(f"Cannot find optimizer {name}; there are {', '.join(Optimizer.opt_registry)}")
        optimizer: Optimizer = Optimizer.opt_registry[name.lower()](**kwargs)
        return optimizer

    @property
    def learning_rate(self) -> float:
        rate: float = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        return rate

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning("the learning rate cannot be set, because the optimizer's lr_scheduler sets it")
        self.lr = lr

    def create_state(self, index: Index, weight: NDArray) -> State:
        """What `update` keeps between steps for this weight."""
        return None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        """Take one step, changing `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _keeps_master(self, weight: NDArray) -> bool:
        return bool(self.multi_precision and weight.dtype == np.float16)

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> State:
        """As `create_state`, with a float32 copy of a float16 weight if `multi_precision` is set."""
        if not self._keeps_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(np.float32)
        return master, self.create_state(index, master)

    def update_multi_precision(self, index: Index, weight: Any, grad: Any, state: State) -> None:
        """As `update`, for a state from `create_state_multi_precision`."""
        if not self._keeps_master(weight):
            self.update(index, weight, grad, state)
            return
        master, inner = state
        self.update(index, master, grad.astype(np.float32), inner)
        master.astype(weight.dtype).copyto(weight)

    def set_lr_scale(self, args_lrscale: Any) -> None:
        raise DeprecationWarning("set_lr_scale was replaced by set_lr_mult")

    def _annotated(self, key: str) -> dict[Index, float]:
        attrs, names = self.sym_info or ({}, ())
        return {name: float(attrs[name][key]) for name in names if key in attrs.get(name, ())}

    def _decays(self, name: str) -> bool:
        return name.endswith(("_weight", "_gamma"))

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """Set factors on the learning rate, by name or index."""
        self.lr_mult = {**self._annotated("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Set factors on the weight decay. Named parameters other than weights and gammas default to 0."""
        exempt = {name: 0.0 for name in self.idx2name.values() if not self._decays(name)}
        self.wd_mult = {**exempt, **self._annotated("__wd_mult__"), **args_wd_mult}

    def _set_current_context(self, device_id: int) -> None:
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Index) -> None:
        counts = self._index_update_count
        for key in index if isinstance(index, list | tuple) else (index,):
            counts[key] = counts.get(key, self.begin_num_update) + 1
            self.num_update = max(self.num_update, counts[key])

    def _factor(self, index: Index, kind: str) -> float:
        if index in self.param_dict:
            factor: float = getattr(self.param_dict[index], kind)
            return factor
        factors: dict[Index, float] = getattr(self, kind)
        return factors.get(index, factors.get(self.idx2name.get(index), 1.0))

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        rate = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        return [rate * self._factor(index, "lr_mult") for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self.wd * self._factor(index, "wd_mult") for index in indices]

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _begin_step(self, index: Index) -> dict[str, Any]:
        """Count an update, and return the arguments that every update operator takes."""
        self._update_count(index)
        settings = {"lr": self._get_lr(index), "wd": self._get_wd(index), "rescale_grad": self.rescale_grad}
        if self.clip_gradient:
            settings["clip_gradient"] = self.clip_gradient
        return settings

    def _clipped(self, grad: NDArray) -> Any:
        return grad if self.clip_gradient is None else grad.clip(-self.clip_gradient, self.clip_gradient)

    def __getstate__(self) -> dict[str, Any]:
        # The parameters belong to the network, and are saved with it.
        return {key: value for key, value in vars(self).items() if key != "param_dict"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, param_dict={})


class Updater:
    """Applies an optimizer, and holds its state for each parameter."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, State] = {}
        self.states_synced: dict[Index, bool] = {}
        self.aggregate_updates = optimizer.aggregate_num > 0

    def __call__(self, index: Index, grad: Any, weight: Any) -> None:
        """Update one weight, or each of a list."""
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        if not index:
            return
        optimizer = self.optimizer
        optimizer._set_current_context(weight[0].context.device_id)
        for key, gradient, array in zip(index, grad, weight, strict=True):
            if type(array) is not NDArray and array.stype == "default":
                gradient, array = gradient.as_nd_ndarray(), array.as_nd_ndarray()
            if key not in self.states:
                self.states[key] = optimizer.create_state_multi_precision(key, array)
            elif not self.states_synced.get(key):
                self.states[key] = self.sync_state_context(self.states[key], array.context)
            self.states_synced[key] = True
            if optimizer.aggregate_num > 0:
                optimizer.update_multi_precision([key], [array], [gradient], [self.states[key]])
            else:
                optimizer.update_multi_precision(key, array, gradient, self.states[key])

    def sync_state_context(self, state: State, context: Any) -> State:
        """`state` with its arrays on `context`."""
        if isinstance(state, list | tuple):
            return type(state)(self.sync_state_context(part, context) for part in state)
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states as bytes, with the optimizer and its schedule if `dump_optimizer` is set."""
        from ._state_files import write_states

        file = io.BytesIO()
        write_states((self.states, self.optimizer) if dump_optimizer else self.states, file)
        return file.getvalue()

    def set_states(self, states: bytes) -> None:
        """Restore what `get_states` returned."""
        from ._state_files import read_states

        loaded = read_states(io.BytesIO(states))
        if isinstance(loaded, tuple):
            self.states, self.optimizer = loaded
        else:
            self.states = loaded
        self.states_synced = dict.fromkeys(self.states, False)
