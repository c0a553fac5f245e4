"""A chain of modules."""

import copy
import logging
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError

from ..io import DataDesc
from ..model import DEFAULT_INITIALIZER
from .base_module import DEFAULT_SETTINGS, BaseModule


class SequentialModule(BaseModule):
    """Each module's outputs are the next one's data."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._metas: list[dict[str, Any]] = []
        self._label_shapes: Any = None

    def add(self, module: Any, **kwargs: Any) -> Self:
        """With `take_labels` it gets the labels, and with `auto_wiring` its data is matched by position."""
        if unknown := set(kwargs) - {self.META_TAKE_LABELS, self.META_AUTO_WIRING}:
            raise ArgumentError(f"add has no argument {', '.join(sorted(unknown))}")
        self._modules.append(module)
        self._metas.append(kwargs)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def data_names(self) -> Any:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> Any:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> Any:
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._modules[-1].output_shapes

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
        if shared_module is not None or not self._modules:
            raise ArgumentError("a SequentialModule needs modules, and cannot take a shared_module")
        for at, (module, meta) in enumerate(zip(self._modules, self._metas, strict=True)):
            if meta.get(self.META_AUTO_WIRING):
                data_shapes = [(name, x[1]) for name, x in zip(module.data_names, data_shapes, strict=True)]
            labels = label_shapes if meta.get(self.META_TAKE_LABELS) else None
            module.bind(
                data_shapes,
                labels,
                for_training,
                inputs_need_grad or (for_training and at > 0),
                force_rebind,
                None,
                grad_req,
            )
            data_shapes, self._label_shapes = module.output_shapes, labels or self._label_shapes
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> Any:
        found = [module.get_params() for module in self._modules]
        return tuple({name: x for pair in found for name, x in pair[kind].items()} for kind in (0, 1))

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
            return
        self._require("binded")
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, True)
        names = [name for module in self._modules for params in module.get_params() for name in params]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ArgumentError(f"several modules have parameters named {repeated}")
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("params_initialized")
        batch = copy.copy(data_batch)
        for module, following in zip(self._modules, self._modules[1:], strict=False):
            module.forward(batch, is_train)
            batch.data = module.get_outputs()
            batch.provide_data = [
                DataDesc(k, x.shape) for k, x in zip(following.data_names, batch.data, strict=True)
            ]
        self._modules[-1].forward(batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        for module in self._modules[:0:-1]:
            module.backward(out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads)

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for module, meta in zip(self._modules, self._metas, strict=True):
            if meta.get(self.META_TAKE_LABELS):
                module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
