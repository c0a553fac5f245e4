"""A module of one symbol."""

import logging
import os
import warnings
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.locations import reading, writing

from .. import kvstore as stores
from .. import ndarray as nd
from .. import optimizer as optimizers
from .._host_arrays import as_list
from ..context import cpu
from ..initializer import InitDesc
from ..io import DataBatch, DataDesc
from ..model import DEFAULT_INITIALIZER, load_checkpoint, save_checkpoint
from .base_module import DEFAULT_SETTINGS, BaseModule, _check_input_names, _parse_data_desc
from .executor_group import DataParallelExecutorGroup, assign, total


class Module(BaseModule):
    """Runs `symbol`, whose arguments are parameters unless they are named as data, labels or states.

    With several contexts, each takes a part of the batch in proportion to `work_load_list`.
    """

    def __init__(
        self,
        symbol: Any,
        data_names: Any = ("data",),
        label_names: Any = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Any = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        self._symbol, self._context = symbol, as_list(context) or [cpu()]
        self._work_load_list = work_load_list or [1] * len(self._context)
        if len(self._work_load_list) != len(self._context):
            raise ArgumentError("work_load_list needs one number for each context")
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._fixed_param_names, self._state_names = list(fixed_param_names or ()), list(state_names or ())
        _check_input_names(symbol, self._data_names, "data", True)
        _check_input_names(symbol, self._state_names, "state", True)
        _check_input_names(symbol, self._fixed_param_names, "fixed_param", True)
        _check_input_names(symbol, self._label_names, "label", False)
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [name for name in symbol.list_arguments() if name not in inputs]
        self._aux_names, self._compression_params = symbol.list_auxiliary_states(), compression_params
        self._arg_params: Any = None
        self._aux_params: Any = None
        # Whether the devices may be ahead of those copies. Another module can change shared weights unseen.
        self._params_dirty = self._shares_params = False
        self._exec_group: Any = None
        self._optimizer: Any = None
        self._updater: Any = None
        self._kvstore: Any = None
        self._indices: dict[str, int] = {}
        self._stored: set[str] = set()
        self._preload_opt_states: str | None = None

    @classmethod
    def load(cls, prefix: Any, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """A module from a checkpoint. It still needs `bind`."""
        symbol, args, aux = load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module._arg_params, module._aux_params, module.params_initialized = args, aux, True
        module._preload_opt_states = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    def save_checkpoint(
        self, prefix: Any, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        args, aux = self.get_params()
        save_checkpoint(prefix, epoch, self._symbol, args, aux, remove_amp_cast)
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    @property
    def _group(self) -> Any:
        self._require("binded")
        return self._exec_group

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> Any:
        return self._symbol.list_outputs()

    @property
    def data_shapes(self) -> Any:
        return self._group.data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._group.label_shapes or None

    _data_shapes, _label_shapes, _output_names = data_shapes, label_shapes, output_names

    @property
    def output_shapes(self) -> Any:
        return self._group.get_output_shapes()

    def _requests(self, grad_req: Any) -> dict[str, str]:
        names = self._symbol.list_arguments()
        learning = {*self._param_names} - {*self._fixed_param_names} | {
            *self._data_names * self.inputs_need_grad
        }
        requests = {name: "write" if name in learning and self.for_training else "null" for name in names}
        if isinstance(grad_req, str) or not self.for_training:
            return {name: grad_req if request == "write" else request for name, request in requests.items()}
        return requests | dict(grad_req if isinstance(grad_req, dict) else zip(names, grad_req, strict=True))

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        if inputs_need_grad and not for_training:
            raise ArgumentError("inputs_need_grad needs for_training")
        if self.binded and self.params_initialized:
            self.get_params()
        self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, False
        pools: list[dict[str, Any]] = [{} for _ in self._context]
        if shared_module is not None:
            shared_module._require("params_initialized")
            pools = shared_module._exec_group.pools
            self._shares_params = shared_module._shares_params = True
        self._exec_group = DataParallelExecutorGroup(
            self._symbol,
            self._context,
            self._work_load_list,
            self._param_names,
            self._requests(grad_req),
            pools,
        )
        self._bind_group(data_shapes, label_shapes)
        self.binded = True
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self.set_params(self._arg_params, self._aux_params, allow_missing=True, allow_extra=True)

    def _bind_group(self, data_shapes: Any, label_shapes: Any) -> None:
        data, labels = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        self._exec_group.bind(data, labels or [])

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Bind to other input shapes, with the same parameters."""
        self._require("binded")
        self._bind_group(data_shapes, label_shapes)

    def get_params(self) -> Any:
        """The module's own copies on the host, which a later call brings up to date in place."""
        if self.binded or not self.params_initialized:
            self._require("params_initialized")
            if self._params_dirty or self._shares_params:
                self._sync_params_from_devices()
        return self._arg_params, self._aux_params

    def _sync_params_from_devices(self) -> None:
        if self._arg_params is None:
            self._arg_params, self._aux_params = {}, {}
        for held, names in ((self._arg_params, self._param_names), (self._aux_params, self._aux_names)):
            for name in held.keys() - names:  # A checkpoint may hold more than the symbol uses.
                del held[name]
        self._exec_group.get_params(self._arg_params, self._aux_params)
        self._params_dirty = False

    def _reset_bind(self) -> None:
        if self.binded and self.params_initialized:
            self.get_params()
        self.binded, self._exec_group = False, None

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            warnings.warn(
                "Parameters already initialized and force_init=False. init_params call ignored.", stacklevel=2
            )
            return
        group, attributes = self._group, self._symbol.attr_dict()
        for names, arrays, given, known in (
            (self._param_names, group.param_arrays, arg_params, group.grad_req),
            (self._aux_names, group.aux_arrays, aux_params, self._aux_names),
        ):
            # As in MXNet, only `set_params` with `allow_missing` looks for names that the symbol lacks.
            extra = [name for name in given or () if name not in known]
            if extra and allow_missing and initializer is None and not allow_extra:
                raise ArgumentError(f"the symbol has no {extra[0]}; pass allow_extra=True to skip it")
            for name, (first, *others) in sorted(zip(names, arrays, strict=True), key=lambda pair: pair[0]):
                if given is not None and name in given:
                    assign(first, given[name], name)
                elif given is not None and not allow_missing:
                    raise ArgumentError(f"{name} is not presented; pass allow_missing=True to do without")
                elif initializer is not None:
                    dense = nd.zeros(first.shape, dtype=first.dtype)
                    initializer(InitDesc(name, attributes.get(name)), dense)
                    assign(first, dense, name)
                for other in others:
                    assign(other, first, name)
        self.params_initialized = True
        self._sync_params_from_devices()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        self._require("params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        if isinstance(kvstore, str):
            # In one process, a store only matters if it compresses what several devices send.
            wanted = "dist" in kvstore or (self._compression_params and len(self._context) > 1)
            kvstore = stores.create(kvstore) if wanted else None
        workers = kvstore.num_workers if kvstore is not None and "_async" not in kvstore.type else 1
        names = dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            settings = {"rescale_grad": 1 / (self._group.batch_size * workers), **dict(optimizer_params)}
            optimizer = optimizers.create(optimizer, sym=self._symbol, param_idx2name=names, **settings)
        elif not optimizer.idx2name:
            optimizer.idx2name = names
        self._optimizer, self._kvstore, self._stored = optimizer, kvstore, set()
        self._indices, self._updater = (
            {name: at for at, name in names.items()},
            optimizers.get_updater(optimizer),
        )
        if kvstore is not None:
            if self._compression_params:
                kvstore.set_gradient_compression(self._compression_params)
            self._store_params()
            if os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0":
                kvstore.set_optimizer(optimizer)
                self._updater = None
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def _store_params(self) -> None:
        for name, arrays in zip(self._param_names, self._group.param_arrays, strict=True):
            if name not in self._stored:
                self._kvstore.init(name, arrays[0])
                self._kvstore.pull(name, arrays, ignore_sparse=False)
                self._stored.add(name)
                self._params_dirty = True

    def borrow_optimizer(self, shared_module: "Module") -> None:
        """Use another module's optimizer and its states."""
        shared_module._require("optimizer_initialized")
        for attribute in ("_optimizer", "_kvstore", "_updater", "_indices", "_stored"):
            setattr(self, attribute, getattr(shared_module, attribute))
        for name in self._param_names:  # Modules that share weights may list them in other orders.
            self._optimizer.idx2name.setdefault(self._indices.setdefault(name, len(self._indices)), name)
        if self._kvstore is not None:
            self._store_params()
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("params_initialized")
        group, parts = self._exec_group, data_batch if isinstance(data_batch, list) else [data_batch]
        data, labels = parts[0].data, getattr(parts[0], "label", None) or []
        if len(data) != len(group.data_shapes):
            raise ArgumentError(f"the batch has {len(data)} arrays, but the module takes {self._data_names}")
        if len(parts) > 1:
            data, labels = (
                [list(xs) for xs in zip(*[getattr(p, k) or () for p in parts], strict=True)]
                for k in ("data", "label")
            )
        elif any(x.shape != tuple(old.shape) for x, old in zip(data, group.data_shapes, strict=True)):
            self.reshape(
                *(
                    getattr(parts[0], provided, None)
                    or [
                        DataDesc(old.name, x.shape, old.dtype, old.layout)
                        for old, x in zip(olds, arrays, strict=False)
                    ]
                    for provided, olds, arrays in (
                        ("provide_data", group.data_shapes, data),
                        ("provide_label", group.label_shapes, labels),
                    )
                )
            )
        is_train = self.for_training if is_train is None else is_train
        self._params_dirty |= bool(is_train)
        group.forward(DataBatch(list(data), list(labels)), is_train)

    def backward(self, out_grads: Any = None) -> None:
        if not self.for_training:
            raise ArgumentError("bind with for_training=True to run backward")
        self._group.backward(out_grads)

    def update(self) -> None:
        self._require("optimizer_initialized")
        group, self._params_dirty = self._exec_group, True
        for name, weights, grads in zip(
            self._param_names, group.param_arrays, group.grad_arrays, strict=True
        ):
            if grads[0] is None:
                continue
            if self._kvstore is not None:
                self._kvstore.push(name, grads)
                self._kvstore.pull(name, grads if self._updater else weights, ignore_sparse=False)
            if self._updater is not None:
                self._updater(
                    self._indices[name], total(grads) if self._kvstore is None else grads[0], weights[0]
                )
                for other in weights[1:]:
                    assign(other, weights[0], name)

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        if not self.inputs_need_grad:
            raise ArgumentError("bind with inputs_need_grad=True to get the gradients of inputs")
        return self._group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> Any:
        parts = self._group.arrays("arg_dict", self._state_names)
        return self._group.merged(parts, [0] * len(parts)) if merge_multi_context else parts

    def set_states(self, states: Any = None, value: Any = None) -> None:
        if (states is None) == (value is None):
            raise ArgumentError("set_states takes either states or value")
        for at, arrays in enumerate(self.get_states(False)):
            for device, array in enumerate(arrays):
                array[:] = value if states is None else self._group._share(states[at], 0, device)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._group.update_metric(eval_metric, labels, pre_sliced)

    def save_optimizer_states(self, fname: str) -> None:
        self._require("optimizer_initialized")
        if self._updater is None:
            self._kvstore.save_optimizer_states(fname)
            return
        with writing(fname) as file:
            file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: str) -> None:
        self._require("optimizer_initialized")
        if self._updater is None:
            self._kvstore.load_optimizer_states(fname)
            return
        with reading(fname) as file:
            self._updater.set_states(file.read())
        # A store, which MXNet uses for several devices, keeps states by name.
        self._updater.states = {self._indices.get(key, key): x for key, x in self._updater.states.items()}
        self._updater.states_synced = dict.fromkeys(self._updater.states, False)

    def install_monitor(self, mon: Any) -> None:
        self._group.install_monitor(mon)
