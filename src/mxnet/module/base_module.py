"""The loops of training, scoring and predicting, on top of the steps that each kind of module defines."""

import itertools
import logging
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError

from .. import metric
from .. import ndarray as nd
from .._host_arrays import as_list
from ..base import _as_list  # noqa: F401
from ..io import DataBatch, DataDesc
from ..model import DEFAULT_INITIALIZER, BatchEndParam, read_params, write_params

DEFAULT_SETTINGS = (("learning_rate", 0.01),)
_STEPS = {"binded": "bind", "params_initialized": "init_params", "optimizer_initialized": "init_optimizer"}


def described(shapes: Any) -> list[DataDesc]:
    return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]


def _check_input_names(symbol: Any, names: Any, typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments()
    for name in names:
        if name not in arguments:
            message = f"the symbol has no input {name!r}, which {typename}_names lists; it has {arguments}"
            if throw:
                raise ArgumentError(message)
            warnings.warn(message, stacklevel=3)


def _parse_data_desc(data_names: Any, label_names: Any, data_shapes: Any, label_shapes: Any) -> Any:
    """Both lists of shapes as descriptions. Labels may be missing, so only the data's names are checked."""
    data = described(data_shapes)
    if sorted(x.name for x in data) != sorted(data_names):
        raise ArgumentError(f"data_shapes has {[x.name for x in data]}, but data_names is {data_names}")
    return data, None if label_shapes is None else described(label_shapes)


def _notify(callbacks: Any, *args: Any) -> None:
    for callback in as_list(callbacks):
        callback(*args)


class BaseModule:
    """A computation with parameters. Call `bind`, `init_params` and `init_optimizer`, or just `fit`."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    def _require(self, state: str) -> None:
        for flag, step in _STEPS.items():
            if not getattr(self, flag):
                raise ArgumentError(f"call {step} on this {type(self).__name__} first")
            if flag == state:
                return

    def _undefined(self, name: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define {name}")

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _run_over(
        self, eval_data: Any, num_batch: int | None, reset: bool, row_ids: Any
    ) -> Iterator[tuple[int, Any]]:
        self._require("params_initialized")
        if reset:
            eval_data.reset()
        for nbatch, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.prepare(batch, sparse_row_id_fn=row_ids)
            self.forward(batch, is_train=False)
            yield nbatch, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The metric's names and values over `eval_data`."""
        eval_metric, nbatch = metric.create(eval_metric), -1
        eval_metric.reset()
        for nbatch, eval_batch in self._run_over(eval_data, num_batch, reset, sparse_row_id_fn):
            self._measure(eval_metric, eval_batch)
            _notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _notify(score_end_callback, BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[Any], int, Any]]:
        """Yield each batch's outputs without the padding, its number, and the batch."""
        for nbatch, batch in self._run_over(eval_data, num_batch, reset, sparse_row_id_fn):
            yield [x[: len(x) - (batch.pad or 0)].copy() for x in self.get_outputs()], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator, or for one array."""
        if isinstance(eval_data, nd.NDArray | np.ndarray):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [found[0] for found in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if not merge_batches:
            return batches
        merged = [
            nd.array(np.concatenate([x.asnumpy() for x in xs]), dtype=xs[0].dtype)
            for xs in zip(*batches, strict=True)
        ]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Set the module up as far as need be, and train it from `begin_epoch` until `num_epoch`."""
        if num_epoch is None:
            raise ArgumentError("fit needs num_epoch")
        if force_rebind or not self.binded:
            self.bind(
                data_shapes=train_data.provide_data,
                label_shapes=train_data.provide_label,
                for_training=True,
                force_rebind=force_rebind,
            )
        if monitor is not None:
            self.install_monitor(monitor)
        self.init_params(
            initializer=initializer,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
        )
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric, eval_metric = validation_metric or eval_metric, metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            start = time.time()
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                if monitor is not None:
                    monitor.tic()
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
                self.forward_backward(data_batch)
                self.update()
                self._measure(eval_metric, data_batch)
                if monitor is not None:
                    monitor.toc_print()
                _notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - start)
            params = self.get_params()
            self.set_params(*params)  # Devices now agree on their running statistics.
            _notify(epoch_end_callback, epoch, self.symbol, *params)
            if eval_data is not None:
                for name, value in self.score(
                    eval_data,
                    validation_metric,
                    None,
                    eval_batch_end_callback,
                    eval_end_callback,
                    epoch=epoch,
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: str) -> None:
        write_params(fname, *self.get_params())

    def load_params(self, fname: str) -> None:
        self.set_params(*read_params(fname))

    def get_states(self, merge_multi_context: bool = True) -> Any:
        """The arrays of the inputs that `state_names` named."""
        return []

    def set_states(self, states: Any = None, value: Any = None) -> None:
        if states or value:
            raise ArgumentError(f"this {type(self).__name__} has no states")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Get ready for a batch. Every row of a sparse weight is always at hand, so none is fetched."""

    @property
    def symbol(self) -> Any:
        return self._symbol

    @property
    def data_names(self) -> Any:
        return self._undefined("data_names")

    @property
    def output_names(self) -> Any:
        return self._undefined("output_names")

    @property
    def data_shapes(self) -> Any:
        return self._undefined("data_shapes")

    @property
    def label_shapes(self) -> Any:
        return self._undefined("label_shapes")

    @property
    def output_shapes(self) -> Any:
        return self._undefined("output_shapes")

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
        """Allocate arrays for inputs with these names and shapes."""
        self._undefined("bind")

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take the given values, and draw the others from `initializer`."""
        self._undefined("init_params")

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        """An optimizer given by name divides gradients by the batch size, unless told otherwise."""
        self._undefined("init_optimizer")

    def get_params(self) -> Any:
        """The arguments and the auxiliary states, as two dicts."""
        return self._undefined("get_params")

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._undefined("forward")

    def backward(self, out_grads: Any = None) -> None:
        self._undefined("backward")

    def update(self) -> None:
        """Take one step of the optimizer."""
        self._undefined("update")

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        """A list of arrays; if not merged, of lists with an array for each device."""
        return self._undefined("get_outputs")

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._undefined("get_input_grads")

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._undefined("update_metric")

    def install_monitor(self, mon: Any) -> None:
        self._undefined("install_monitor")
