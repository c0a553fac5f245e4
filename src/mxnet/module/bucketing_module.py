"""A module with a symbol for each kind of batch, such as each length of sentence."""

import logging
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from .. import symbol as sym
from ..model import DEFAULT_INITIALIZER, load_params
from ..name import NameManager
from .base_module import DEFAULT_SETTINGS, BaseModule
from .module import Module


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives a symbol, its data names and its label names. The symbols share their parameters,
    all of which the one for `default_bucket_key` must have."""

    def __init__(
        self,
        sym_gen: Any,
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Any = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if sym_gen is None or default_bucket_key is None:
            raise ArgumentError("BucketingModule needs a sym_gen and a default_bucket_key")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._settings = (
            logger,
            context,
            work_load_list,
            fixed_param_names,
            state_names,
            group2ctxs,
            compression_params,
        )
        self._curr_bucket_key = default_bucket_key
        self._curr_module = self._default = self._module(default_bucket_key)
        self._buckets = {default_bucket_key: self._default}
        self._monitor: Any = None

    def _module(self, key: Any) -> Module:
        with NameManager():  # So that unnamed layers get the same names in every bucket.
            symbol, data_names, label_names = self._sym_gen(key)
        return Module(symbol, data_names, label_names, *self._settings)

    @classmethod
    def load(
        cls, prefix: Any, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> Self:
        """A module from a checkpoint. It still needs `bind`."""
        keys = nd.load(f"{prefix}.buckets")[0].asnumpy().tolist()
        symbols = {key: sym.load(f"{prefix}-{key}-symbol.json") for key in keys}
        return cls.load_dict(symbols, sym_gen, default_bucket_key, *load_params(prefix, epoch), **kwargs)

    @classmethod
    def load_dict(
        cls,
        sym_dict: Any = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        **kwargs: Any,
    ) -> Self:
        """A module with these parameters, whose symbols come from `sym_dict` where that has the key."""
        if sym_dict is None or sym_gen is None or arg_params is None:
            raise ArgumentError("load_dict needs sym_dict, sym_gen and arg_params")

        def generate(key: Any) -> tuple[Any, ...]:
            symbol, *names = sym_gen(key)
            return sym_dict.get(key, symbol), *names

        module = cls(generate, default_bucket_key, **kwargs)
        module._default._arg_params, module._default._aux_params = dict(arg_params), dict(aux_params or {})
        module.params_initialized = module._default.params_initialized = True
        return module

    def save_checkpoint(self, prefix: Any, epoch: int, remove_amp_cast: bool = False) -> None:
        """Write the parameters, a symbol for each bucket so far, and the list of those."""
        self.save_params(f"{prefix}-{epoch:04d}.params")
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json", remove_amp_cast)
        nd.save(f"{prefix}.buckets", nd.array(list(self._buckets), dtype="int32"))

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
        if shared_module is not None:
            raise ArgumentError("a BucketingModule cannot take a shared_module")
        self._default.bind(
            data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, None, grad_req
        )
        if force_rebind or not self.binded:
            self.for_training, self.inputs_need_grad, self._grad_req = (
                for_training,
                inputs_need_grad,
                grad_req,
            )
            self.binded, self._buckets = True, {self._default_bucket_key: self._default}
            self.switch_bucket(self._default_bucket_key, data_shapes)

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        if bucket_key not in self._buckets:
            module = self._module(bucket_key)
            if extra := sorted({*module._param_names} - {*self._default._param_names}):
                raise ArgumentError(f"bucket {bucket_key} has parameters that the default one lacks: {extra}")
            module.bind(
                data_shapes,
                label_shapes,
                self.for_training,
                self.inputs_need_grad,
                False,
                self._default,
                self._grad_req,
            )
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[bucket_key] = module
        self._curr_module, self._curr_bucket_key = self._buckets[bucket_key], bucket_key

    def get_params(self) -> Any:
        return self._default.get_params()

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if force_init or not self.params_initialized:
            self._default.init_params(
                initializer, arg_params, aux_params, allow_missing, force_init, allow_extra
            )
            self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("params_initialized")
        key = self._default_bucket_key if data_batch.bucket_key is None else data_batch.bucket_key
        self.switch_bucket(key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward(data_batch, is_train)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def backward(self, out_grads: Any = None) -> None:
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._curr_module.update()

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._curr_module.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._curr_module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> Any:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: Any = None) -> None:
        self._curr_module.set_states(states, value)

    @property
    def symbol(self) -> Any:
        return self._curr_module.symbol

    @property
    def data_names(self) -> Any:
        return self._curr_module.data_names

    @property
    def output_names(self) -> Any:
        return self._curr_module.output_names

    @property
    def data_shapes(self) -> Any:
        return self._curr_module.data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._curr_module.label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._curr_module.output_shapes
