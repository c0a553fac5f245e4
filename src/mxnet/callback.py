"""Callbacks for `fit`: after a batch they get a `BatchEndParam`, and after an epoch the model."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from .model import save_checkpoint


def every(period: int, action: Callable[..., None]) -> Callable[..., None]:
    """An epoch callback that passes on the count of finished epochs, and the model, once a period."""

    def callback(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(int(period), 1) == 0:
            action(iter_no + 1, sym, arg, aux)

    return callback


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    return every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    return every(period, lambda *state: save_checkpoint(prefix, *state))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[Any], None]:
    def callback(param: Any) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """Logs the speed and the metrics every `frequent` batches, in the form that MXNet's log parsers read."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: Any) -> None:
        count, restarted = param.nbatch, not self.init or param.nbatch < self.last_count
        self.init, self.last_count = True, count
        if not restarted:
            if count % self.frequent:
                return
            rate = self.frequent * self.batch_size / max(time.time() - self.tic, 1e-9)
            speed = f"Speed: {rate:.2f} samples/sec"
            if param.eval_metric is None:
                logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, count, speed)
            else:
                values = "".join(f"\t{name}={value:f}" for name, value in param.eval_metric.get_name_value())
                first = count - self.frequent if self.auto_reset else 0
                logging.info("Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, first, count, speed, values)
                if self.auto_reset:
                    param.eval_metric.reset_local()
        self.tic = time.time()


class ProgressBar:
    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: Any) -> None:
        done = param.nbatch / self.total
        logging.info(
            "[%s] %d%%\r", ("=" * round(self.bar_len * done)).ljust(self.bar_len, "-"), math.ceil(100 * done)
        )


class LogValidationMetricsCallback:
    def __call__(self, param: Any) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
