"""Checkpoints, and `FeedForward`, the interface that came before modules."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.errors import FileFormatError

from . import io, metric
from . import ndarray as nd
from . import symbol as sym
from ._host_arrays import as_list, to_host
from ._updates import (  # noqa: F401
    _create_kvstore,
    _initialize_kvstore,
    _update_params,
    _update_params_on_kvstore,
)
from .initializer import Uniform

Params = dict[str, Any]
DEFAULT_INITIALIZER = Uniform(0.01)


class BatchEndParams(NamedTuple):
    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


BatchEndParam = BatchEndParams


def write_params(path: str, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> None:
    nd.save(
        path, {f"arg:{k}": x for k, x in arg_params.items()} | {f"aux:{k}": x for k, x in aux_params.items()}
    )


def read_params(path: str) -> tuple[Params, Params]:
    stored = nd.load(path) or {}
    if not isinstance(stored, dict) or not all(name.startswith(("arg:", "aux:")) for name in stored):
        raise FileFormatError(f"{path} is not a checkpoint: its arrays are not all named arg:... or aux:...")
    args, aux = ({k[4:]: x for k, x in stored.items() if k.startswith(kind)} for kind in ("arg:", "aux:"))
    return args, aux


def save_checkpoint(
    prefix: Any, epoch: int, symbol: Any, arg_params: Params, aux_params: Params, remove_amp_cast: bool = True
) -> None:
    """Write `prefix-symbol.json` and `prefix-0001.params`, for epoch 1."""
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json", remove_amp_cast=remove_amp_cast)
    write_params(path := f"{prefix}-{epoch:04d}.params", arg_params, aux_params)
    logging.info('Saved checkpoint to "%s"', path)


def load_params(prefix: Any, epoch: int) -> tuple[Params, Params]:
    return read_params(f"{prefix}-{epoch:04d}.params")


def load_checkpoint(prefix: Any, epoch: int) -> tuple[Any, Params, Params]:
    """The symbol, its arguments and its auxiliary states."""
    return sym.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


class FeedForward:
    """Trains and runs a symbol through a `Module`. Other keywords go to the optimizer."""

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol, self.ctx, self.num_epoch, self.epoch_size = symbol, ctx, num_epoch, epoch_size
        self.optimizer, self.initializer, self.numpy_batch_size = optimizer, initializer, numpy_batch_size
        self.arg_params, self.aux_params, self.allow_extra_params = arg_params, aux_params, allow_extra_params
        self.begin_epoch, self.kwargs = begin_epoch, kwargs
        self._generator = None if isinstance(symbol, sym.Symbol) else symbol

    def _iterator(self, data: Any, labels: Any, training: bool) -> Any:
        if isinstance(data, tuple | list):
            data, labels = data
        if not isinstance(data, np.ndarray | nd.NDArray):
            return data
        if labels is None and training:
            raise ArgumentError("y must be given when X is an array")
        labels = np.zeros(len(data)) if labels is None else to_host(labels)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        size = min(len(data), self.numpy_batch_size)
        return io.NDArrayIter(data, labels, size, training, "roll_over" if training else "pad")

    def _module(self, data: Any, training: bool, **settings: Any) -> Any:
        from .module import BucketingModule, Module

        names = [[x[0] for x in described or ()] for described in (data.provide_data, data.provide_label)]
        module: Any
        if (generate := self._generator) is not None:
            module = BucketingModule(
                lambda key: (generate(key), *names), data.default_bucket_key, context=self.ctx, **settings
            )
        else:
            labels = [name for name in names[1] if name in self.symbol.list_arguments()]
            module = Module(self.symbol, names[0], labels, context=self.ctx, **settings)
        module.bind(data.provide_data, data.provide_label, training)
        module.init_params(
            self.initializer, self.arg_params, self.aux_params, training, allow_extra=self.allow_extra_params
        )
        self.symbol = module.symbol
        return module

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        data = self._iterator(X, y, True)
        data = io.ResizeIter(data, self.epoch_size, False) if self.epoch_size else data
        module = self._module(data, True, logger=logger or logging, work_load_list=work_load_list)
        module.fit(
            data, self._iterator(eval_data, None, False), eval_metric, epoch_end_callback, batch_end_callback,
            kvstore, self.optimizer, self.kwargs, eval_end_callback, eval_batch_end_callback,
            begin_epoch=self.begin_epoch, num_epoch=self.num_epoch, monitor=monitor,
        )  # fmt: skip
        self.arg_params, self.aux_params = module.get_params()

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """The outputs as NumPy arrays; with `return_data`, also the data and the labels."""
        data, rows = self._iterator(X, None, False), []
        for outputs, _, batch in self._module(data, False).iter_predict(data, num_batch, reset):
            given = [
                [x.asnumpy()[: len(x) - (batch.pad or 0)] for x in xs or ()]
                for xs in (batch.data, batch.label)
            ]
            rows.append([[x.asnumpy() for x in outputs], *given])
        joined = [
            [np.concatenate(parts) for parts in zip(*kind, strict=True)] for kind in zip(*rows, strict=True)
        ]
        found = tuple(arrays[0] if len(arrays) == 1 else arrays for arrays in joined)
        return found if return_data else found[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        data, measure = self._iterator(X, None, False), metric.create(eval_metric)
        self._module(data, False).score(data, measure, num_batch, as_list(batch_end_callback), reset=reset)
        return measure.get()[1]

    def save(self, prefix: Any, epoch: Any = None, remove_amp_cast: bool = True) -> None:
        if (epoch := self.num_epoch if epoch is None else epoch) is None:
            raise ArgumentError("save needs an epoch, since the model has no num_epoch")
        save_checkpoint(
            prefix,
            epoch,
            self.symbol,
            self.arg_params,
            self.aux_params,
            remove_amp_cast,
        )

    @classmethod
    def load(cls, prefix: Any, epoch: int, ctx: Any = None, **kwargs: Any) -> Self:
        symbol, args, aux = load_checkpoint(prefix, epoch)
        return cls(symbol, ctx, arg_params=args, aux_params=aux, begin_epoch=epoch, **kwargs)

    @classmethod
    def create(
        cls,
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Make a model and fit it."""
        model = cls(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        model.fit(
            X,
            y,
            eval_data,
            eval_metric,
            epoch_end_callback,
            batch_end_callback,
            kvstore,
            logger,
            work_load_list,
            None,
            eval_end_callback,
            eval_batch_end_callback,
        )
        return model
