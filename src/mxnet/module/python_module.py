"""Modules written in Python."""

import logging
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from ..model import DEFAULT_INITIALIZER
from .base_module import DEFAULT_SETTINGS, BaseModule


class PythonModule(BaseModule):
    """The base of modules without parameters. A subclass defines `_compute_output_shapes` and the passes."""

    def __init__(self, data_names: Any, label_names: Any, output_names: Any, logger: Any = logging) -> None:
        super().__init__(logger)
        self._data_names, self._label_names, self._output_names = list(data_names), label_names, output_names
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    @property
    def data_names(self) -> Any:
        return self._data_names

    @property
    def output_names(self) -> Any:
        return self._output_names

    @property
    def data_shapes(self) -> Any:
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._output_shapes

    def _compute_output_shapes(self) -> Any:
        return self._undefined("_compute_output_shapes")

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
        if grad_req != "write" or [x[0] for x in data_shapes] != self._data_names:
            raise ArgumentError(f"this module takes only grad_req='write' and data named {self._data_names}")
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes = self._compute_output_shapes()

    def get_params(self) -> Any:
        return {}, {}

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There are no parameters to update."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if self._label_shapes is not None:
            eval_metric.update(labels[0] if pre_sliced else labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """Passes its scores on, and gives `grad_func(scores, labels)` as their gradient."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Any = ("data",),
        label_names: Any = ("softmax_label",),
        logger: Any = logging,
        grad_func: Any = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores, self._labels = data_batch.data[0], data_batch.label[0] if data_batch.label else None

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None:
            raise ArgumentError("a loss takes no out_grads")
        self._backward_impl()

    def _backward_impl(self) -> None:
        self._scores_grad = nd.array(
            (self._grad_func or self._undefined("a grad_func"))(self._scores, self._labels)
        )

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]

    def install_monitor(self, mon: Any) -> None:
        """It runs no operator that a monitor could watch."""
