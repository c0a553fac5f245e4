"""The loops of training and evaluating."""

import copy
import logging
import sys
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .... import metric
from ...._host_arrays import as_list
from ....context import cpu
from ...loss import Loss, SoftmaxCrossEntropyLoss
from ...trainer import Trainer
from . import event_handler as events
from .batch_processor import BatchProcessor


def _flattened(metrics: Any) -> list[Any]:
    found = [x for given in as_list(metrics) for x in getattr(given, "metrics", [given])]
    if not all(isinstance(x, metric.EvalMetric) for x in found):
        raise ArgumentError(f"metrics must be a metric or a list of them, not {metrics!r}")
    return found


def _completed(given: Any, defaults: list[Any]) -> list[Any]:
    """The handlers, with each default that has none of its class among them, in order of priority."""
    handlers = as_list(given)
    if not all(isinstance(x, events.EventHandler) for x in handlers):
        raise ArgumentError(f"event_handlers must be EventHandlers, not {given!r}")
    handlers += [x for x in defaults if not any(isinstance(other, type(x)) for other in handlers)]
    return sorted(handlers, key=lambda handler: getattr(handler, "priority", 0))


class Estimator:
    """Trains `net` on `loss`; without a `trainer`, by SGD at a rate of 0.001."""

    logger: Any = None

    def __init__(
        self,
        net: Any,
        loss: Any,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Any = None,
        context: Any = None,
        val_net: Any = None,
        val_loss: Any = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss, self.val_loss = loss, loss if val_loss is None else val_loss
        if not isinstance(self.loss, Loss) or not isinstance(self.val_loss, Loss):
            raise ArgumentError("loss and val_loss must be instances of gluon.loss.Loss")
        self._train_metrics = _flattened(train_metrics) or [metric.Accuracy()] * isinstance(
            loss, SoftmaxCrossEntropyLoss
        )
        if not train_metrics:
            self._train_metrics.append(metric.Loss(loss.name.rstrip("0123456789")))
        self._val_metrics = _flattened(val_metrics) or copy.deepcopy(self._train_metrics)
        for word, metrics in (("training", self._train_metrics), ("validation", self._val_metrics)):
            for measure in metrics:
                measure.name = f"{word} {measure.name}"
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.context, self.batch_processor = as_list(context) or [cpu()], batch_processor or BatchProcessor()
        if any(p._data is None and not p._deferred_init for p in net.collect_params().values()):
            net.initialize(ctx=self.context, **({"init": initializer} if initializer else {}))
        self.trainer = trainer or Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis = 0

    @property
    def train_metrics(self) -> list[Any]:
        return self._train_metrics

    @property
    def val_metrics(self) -> list[Any]:
        return self._val_metrics

    def _raise(self, event: type, name: str, handlers: list[Any], **details: Any) -> bool:
        """Tell every handler of an event, and say whether any wants to stop."""
        answers = [getattr(x, name)(self, **details) for x in handlers if isinstance(x, event)]
        return any(answers)

    def _epoch(self, data: Any, process: Any, handlers: list[Any], batch_axis: int) -> bool:
        self._raise(events.EpochBegin, "epoch_begin", handlers)
        stopped, batch = False, None
        for batch in data:
            self._raise(events.BatchBegin, "batch_begin", handlers, batch=batch)
            _, label, pred, loss = process(self, batch, batch_axis)
            if stopped := self._raise(
                events.BatchEnd, "batch_end", handlers, batch=batch, pred=pred, label=label, loss=loss
            ):
                break
        if batch is None:
            raise ArgumentError("the data has no batches; give a DataLoader, which starts afresh each epoch")
        return self._raise(events.EpochEnd, "epoch_end", handlers) or stopped

    def evaluate(self, val_data: Any, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """Fill `val_metrics`."""
        defaults = [events.MetricHandler(self.val_metrics), events.LoggingHandler(metrics=self.val_metrics)]
        self._epoch(
            val_data, self.batch_processor.evaluate_batch, _completed(event_handlers, defaults), batch_axis
        )

    def fit(
        self,
        train_data: Any,
        val_data: Any = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for a number of `epochs` or of `batches`."""
        if bool(epochs) == bool(batches):
            raise ArgumentError("fit takes exactly one of epochs and batches")
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        defaults = [
            events.GradientUpdateHandler(),
            events.MetricHandler(self.train_metrics),
            events.LoggingHandler(metrics=self.train_metrics),
        ]
        defaults += [events.ValidationHandler(val_data, self.evaluate)] if val_data is not None else []
        handlers = _completed([*as_list(event_handlers), events.StoppingHandler(epochs, batches)], defaults)
        self._raise(events.TrainBegin, "train_begin", handlers)
        # A resumed run may have nothing left to do.
        while 0 not in (self.max_epoch, self.max_batch) and not self._epoch(
            train_data, self.batch_processor.fit_batch, handlers, batch_axis
        ):
            pass
        self._raise(events.TrainEnd, "train_end", handlers)
