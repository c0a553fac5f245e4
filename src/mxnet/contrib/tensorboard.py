"""Metrics in TensorBoard."""

import importlib
from typing import Any


def _writer(folder: str) -> Any:
    for package in ("mxboard", "tensorboardX"):
        try:
            return importlib.import_module(package).SummaryWriter(folder)
        except ImportError:
            continue
    raise ImportError("LogMetricsCallback needs the package mxboard or tensorboardX")


class LogMetricsCallback:
    """A callback for `Module.fit` that writes each metric against the epoch."""

    def __init__(self, logging_dir: str, prefix: str | None = None) -> None:
        self.prefix, self.summary_writer = prefix, _writer(logging_dir)

    def __call__(self, param: Any) -> None:
        for name, value in () if param.eval_metric is None else param.eval_metric.get_name_value():
            tag = name if self.prefix is None else f"{self.prefix}-{name}"
            self.summary_writer.add_scalar(tag, value, global_step=param.epoch)
