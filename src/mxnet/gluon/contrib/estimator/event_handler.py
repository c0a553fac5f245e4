"""Handlers of an estimator's events. They run in order of `priority`, and return True to stop training."""

import contextlib
import math
import os
import re
import time
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .... import metric
from ...._host_arrays import as_list

__all__ = [
    "BatchBegin", "BatchEnd", "CheckpointHandler", "EarlyStoppingHandler", "EpochBegin", "EpochEnd",
    "GradientUpdateHandler", "LoggingHandler", "MetricHandler", "StoppingHandler", "TrainBegin", "TrainEnd",
    "ValidationHandler",
]  # fmt: skip


class EventHandler:
    """The base of handlers."""


class TrainBegin(EventHandler):
    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Before the first epoch."""


class TrainEnd(EventHandler):
    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """After the last epoch."""


class EpochBegin(EventHandler):
    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Before each epoch."""


class EpochEnd(EventHandler):
    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        return False


class BatchBegin(EventHandler):
    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Before each batch, which is the keyword `batch`."""


class BatchEnd(EventHandler):
    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """After each batch, with the keywords `batch`, `pred`, `label` and `loss`."""
        return False


class _Counting(TrainBegin, BatchEnd, EpochEnd):
    """Counts batches and epochs, and acts at the end of each period of them."""

    current_batch = current_epoch = 0
    batch_period: int | None = None
    epoch_period: int | None = None

    def _act(self, estimator: Any) -> Any:
        raise NotImplementedError

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch = self.current_epoch = 0

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch += 1
        return self.batch_period and self.current_batch % self.batch_period == 0 and self._act(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_epoch += 1
        return self.epoch_period and self.current_epoch % self.epoch_period == 0 and self._act(estimator)


class StoppingHandler(_Counting):
    """Stops after a number of epochs or batches; by default the estimator's."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch = max_epoch, max_batch

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        super().train_begin(estimator)
        self.epoch_period = min(filter(None, (self.max_epoch, estimator.max_epoch)), default=None)
        self.batch_period = min(filter(None, (self.max_batch, estimator.max_batch)), default=None)

    def _act(self, estimator: Any) -> Any:
        return True


class ValidationHandler(_Counting):
    def __init__(
        self,
        val_data: Any,
        eval_fn: Any,
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.event_handlers = val_data, eval_fn, event_handlers
        self.epoch_period, self.batch_period, self.priority = epoch_period, batch_period, priority

    def _act(self, estimator: Any) -> Any:
        self.eval_fn(
            val_data=self.val_data, batch_axis=estimator.batch_axis, event_handlers=self.event_handlers
        )


class MetricHandler(EpochBegin, BatchEnd):
    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = as_list(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        for measure in self.metrics:
            measure.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        for measure in self.metrics:
            measure.update(kwargs["label"], kwargs["loss" if isinstance(measure, metric.Loss) else "pred"])


class GradientUpdateHandler(BatchEnd):
    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        estimator.trainer.step(sum(len(loss) for loss in as_list(kwargs["loss"])))


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchBegin, BatchEnd):
    """Logs the metrics after each epoch, and if `log_interval` is a number, after so many batches."""

    def __init__(self, log_interval: Any = "epoch", metrics: Any = None, priority: float = math.inf) -> None:
        if log_interval != "epoch" and not isinstance(log_interval, int):
            raise ArgumentError(f"log_interval must be an integer or 'epoch', not {log_interval!r}")
        self.log_interval, self.metrics, self.priority = log_interval, as_list(metrics), priority
        self.current_epoch = self.batch_index = self.processed_samples = 0

    def _log(self, estimator: Any, text: str, start: float) -> None:
        values = "".join(f", {name}: {x:.4f}" for m in self.metrics for name, x in m.get_name_value())
        estimator.logger.info("%s %.3fs%s", text, time.time() - start, values)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.train_start, self.current_epoch, self.processed_samples = time.time(), 0, 0

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._log(estimator, f"Trained for {self.current_epoch} epochs in", self.train_start)

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.epoch_start, self.batch_index = time.time(), 0

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._log(estimator, f"[Epoch {self.current_epoch}] Finished in", self.epoch_start)
        self.current_epoch += 1

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.processed_samples += len(kwargs["batch"][0])
        if self.log_interval != "epoch" and self.batch_index % self.log_interval == 0:
            self._log(
                estimator,
                f"[Epoch {self.current_epoch}][Batch {self.batch_index}][Samples {self.processed_samples}]",
                self.epoch_start,
            )
        self.batch_index += 1


def _direction(monitor: Any, mode: str) -> int:
    """1 if higher values of the metric are better, and otherwise -1."""
    if not isinstance(monitor, metric.EvalMetric) or mode not in ("auto", "min", "max"):
        raise ArgumentError("give a metric to monitor, and a mode of 'auto', 'min' or 'max'")
    return 1 if mode == "max" or (mode == "auto" and re.search("acc|f1", monitor.name.lower())) else -1


class CheckpointHandler(_Counting):
    """Saves the parameters and the trainer's states; with `save_best`, also those with the best `monitor`."""

    priority = -500  # After validation, and before the handler that stops reads what is left to do.

    def __init__(
        self,
        model_dir: Any,
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        os.makedirs(model_dir, exist_ok=True)
        self.model_dir, self.model_prefix, self.monitor, self.verbose = (
            model_dir,
            model_prefix,
            monitor,
            verbose,
        )
        self.epoch_period, self.batch_period, self.max_checkpoints = (
            epoch_period,
            batch_period,
            max_checkpoints,
        )
        self.save_best, self.resume_from_checkpoint = save_best, resume_from_checkpoint
        self._sign = _direction(monitor, mode) if save_best else 1
        self.saved_checkpoints: list[str] = []

    def _path(self, ending: str) -> str:
        return os.path.join(self.model_dir, f"{self.model_prefix}-{ending}")

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        super().train_begin(estimator)
        self.best, pattern = (
            -self._sign * math.inf,
            re.escape(self.model_prefix) + r"-epoch(\d+)batch(\d+)\.params",
        )
        found = [
            (int(m[1]), int(m[2]))
            for name in os.listdir(self.model_dir)
            if (m := re.fullmatch(pattern, name))
        ]
        if self.resume_from_checkpoint and found:
            epoch, batch = max(found)
            estimator.net.load_parameters(
                self._path(f"epoch{epoch}batch{batch}.params"), ctx=estimator.context
            )
            estimator.trainer.load_states(self._path(f"epoch{epoch}batch{batch}.states"))
            self.current_epoch, self.current_batch = epoch + 1, batch
            estimator.max_epoch = estimator.max_epoch and max(estimator.max_epoch - self.current_epoch, 0)
            estimator.max_batch = estimator.max_batch and max(estimator.max_batch - batch, 0)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._name = f"epoch{self.current_epoch}batch{self.current_batch}"
        super().batch_end(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._name = f"epoch{self.current_epoch}batch{self.current_batch}"
        super().epoch_end(estimator)

    def _save(self, estimator: Any, name: str) -> None:
        estimator.trainer.save_states(self._path(f"{name}.states"))
        estimator.net.save_parameters(self._path(f"{name}.params"))
        if self.verbose:
            estimator.logger.info("Saved %s", self._path(name))

    def _act(self, estimator: Any) -> Any:
        if not self.saved_checkpoints and getattr(estimator.net, "_cached_graph", None):
            estimator.net._cached_graph[1].save(self._path("symbol.json"))
        self._save(estimator, self._name)
        self.saved_checkpoints.append(self._name)
        if len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for suffix in ("params", "states"):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(self._path(f"{oldest}.{suffix}"))
        if self.save_best and self._sign * (value := self.monitor.get()[1]) > self._sign * self.best:
            self.best = value
            self._save(estimator, "best")


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd):
    """Stops once `monitor` has not improved by `min_delta` for `patience` epochs."""

    def __init__(
        self,
        monitor: Any,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self.monitor, self.min_delta, self.patience, self.baseline = monitor, min_delta, patience, baseline
        self._sign = _direction(monitor, mode)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.wait, self.current_epoch, self.stopped_epoch, self.stop_training = 0, 0, 0, False
        self.best = -self._sign * math.inf if self.baseline is None else self.baseline

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if self._sign * ((value := self.monitor.get()[1]) - self.best) > self.min_delta:
            self.best, self.wait = value, 0
        elif not math.isnan(value):
            self.wait += 1
            self.stop_training, self.stopped_epoch = self.wait >= self.patience, self.current_epoch
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if self.stop_training:
            estimator.logger.info(
                "[Epoch %d] Stopped early: %s is not improving", self.stopped_epoch, self.monitor.name
            )
