"""Running measures of how well predictions fit labels.

Each keeps local totals, which `reset_local` clears, and global ones, which only `reset` does.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from tensorkiln.core.errors import ArgumentError, BoundsError, ShapeError
from tensorkiln.core.values import Array

from . import ndarray as ndarray
from . import registry
from ._host_arrays import to_host

Names = Sequence[str] | None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Require equal lengths, or equal shapes. With `wrap`, lone arrays come back in lists."""
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if wrap and isinstance(labels, ndarray.NDArray) != isinstance(preds, ndarray.NDArray) and not shape:
        listed = [len(x) if isinstance(x, list | tuple) else 1 for x in (labels, preds)]
        sizes = sizes if listed != [1, 1] else (1, 1)
    if sizes[0] != sizes[1]:
        raise ShapeError(f"Shape of labels {sizes[0]} does not match shape of predictions {sizes[1]}")
    if wrap:
        labels, preds = ([x] if isinstance(x, ndarray.NDArray) else x for x in (labels, preds))
    return labels, preds


def _pairs(labels: Any, preds: Any) -> Iterator[tuple[Array, Array]]:
    for label, pred in zip(*check_label_shapes(labels, preds, True), strict=True):
        yield to_host(label), to_host(pred)


def _zipped(name: Any, value: Any) -> list[tuple[Any, Any]]:
    return list(zip(*(x if isinstance(x, list) else [x] for x in (name, value)), strict=False))


class EvalMetric:
    """The base of metrics. `update` adds to `sum_metric` and `num_inst`, whose ratio is the result."""

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `create` makes a like metric."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with the arrays that `label_names` and `output_names` choose, or with all."""
        self.update(
            [label[name] for name in (label if self.label_names is None else self.label_names)],
            [pred[name] for name in (pred if self.output_names is None else self.output_names)],
        )

    def update(self, labels: Any, preds: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _add(self, total: Any, count: int) -> None:
        self.sum_metric += float(total)
        self.global_sum_metric += float(total)
        self.num_inst += count
        self.global_num_inst += count

    def reset(self) -> None:
        self.num_inst: Any = 0
        self.sum_metric: Any = 0.0
        self.global_num_inst: Any = 0
        self.global_sum_metric: Any = 0.0

    def reset_local(self) -> None:
        self.num_inst, self.sum_metric = 0, 0.0

    def _result(self, total: Any, count: Any) -> Any:
        return total / count

    def get(self) -> tuple[Any, Any]:
        """The name and the value."""
        return self.name, self._result(self.sum_metric, self.num_inst) if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        if not self._has_global_stats:
            return self.get()
        count = self.global_num_inst
        return self.name, self._result(self.global_sum_metric, count) if count else math.nan

    def get_name_value(self) -> list[tuple[Any, Any]]:
        return _zipped(*self.get())

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        return _zipped(*self.get_global()) if self._has_global_stats else self.get_name_value()


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """A metric from a name, a function of NumPy labels and predictions, a metric, or a list of those."""
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    if isinstance(metric, list):
        return CompositeEvalMetric([create(child, *args, **kwargs) for child in metric])
    return _create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics as one."""

    def __init__(
        self,
        metrics: Any = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> Any:
        if not -len(self.metrics) <= index < len(self.metrics):
            raise BoundsError(f"there is no metric {index} among {len(self.metrics)}")
        return self.metrics[index]

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        labels = {k: x for k, x in labels.items() if self.label_names is None or k in self.label_names}
        preds = {k: x for k, x in preds.items() if self.output_names is None or k in self.output_names}
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in _zipped(*metric.get())]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_global(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in _zipped(*metric.get_global())]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


@register
@alias("acc")
class Accuracy(EvalMetric):
    """The share of right classes. Predictions are classes, or scores along `axis`."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis, has_global_stats=True)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            chosen = pred if pred.shape == label.shape else pred.argmax(self.axis)
            wanted, chosen = check_label_shapes(label.astype("int32").ravel(), chosen.astype("int32").ravel())
            self._add((wanted == chosen).sum(), wanted.size)


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of samples whose class has one of the `top_k` highest scores."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k, has_global_stats=True)
        if top_k < 1:
            raise ArgumentError(f"top_k must be positive, not {top_k}")
        self.top_k = top_k

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            if pred.ndim != 2 or label.size != len(pred):
                raise ShapeError(f"labels of shape {label.shape} need a row of scores each, not {pred.shape}")
            k = min(self.top_k, pred.shape[1])
            best = numpy.argpartition(pred.astype("float32"), -k)[:, -k:]
            self._add((best == label.astype("int32").reshape(-1, 1)).sum(), len(pred))


def _correlation(confusion: Array) -> float:
    """Matthews' coefficient, for any number of classes. It is NaN where either side is constant."""
    total, rows, columns = confusion.sum(), confusion.sum(1), confusion.sum(0)
    spread = (total**2 - rows @ rows) * (total**2 - columns @ columns)
    return float((total * confusion.trace() - rows @ columns) / spread**0.5) if spread else math.nan


class _BinaryMetric(EvalMetric):
    """A score of the confusion matrix: averaged over updates ("macro"), or of all samples ("micro")."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _score(self, confusion: Array) -> float:
        raise NotImplementedError

    def reset(self) -> None:
        super().reset()
        self._local, self._global = numpy.zeros((2, 2, 2))

    def reset_local(self) -> None:
        super().reset_local()
        self._local = numpy.zeros((2, 2))

    def update(self, labels: Any, preds: Any) -> None:
        confusion = numpy.zeros((2, 2))
        for label, pred in _pairs(labels, preds):
            wanted, chosen = check_label_shapes(label.astype("int32").ravel(), pred.argmax(1).ravel())
            if len(numpy.unique(wanted)) > 2:
                raise ArgumentError(f"{type(self).__name__} currently only supports binary classification.")
            confusion += numpy.bincount(2 * (wanted == 1) + (chosen == 1), minlength=4).reshape(2, 2)
        if self.average == "macro":
            self._add(self._score(confusion), 1)
            return
        self._local += confusion
        self._global += confusion
        self.num_inst, self.global_num_inst = int(self._local.sum()), int(self._global.sum())
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst


@register
class F1(_BinaryMetric):
    """The harmonic mean of precision and recall, for class 1."""

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, confusion: Array) -> float:
        return float(2 * confusion[1, 1] / max(confusion[1].sum() + confusion[:, 1].sum(), 1))


@register
class MCC(_BinaryMetric):
    """Matthews' correlation coefficient, for two classes."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, confusion: Array) -> float:
        return float(numpy.nan_to_num(_correlation(confusion)))


@register
class PCC(EvalMetric):
    """Matthews' correlation coefficient, for any number of classes."""

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        self.k = 2
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def reset(self) -> None:
        super().reset()
        self.lcm, self.gcm = numpy.zeros((2, self.k, self.k))

    def reset_local(self) -> None:
        super().reset_local()
        self.lcm = numpy.zeros((self.k, self.k))

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            chosen = pred if pred.shape == label.shape else pred.argmax(1)
            wanted, chosen = check_label_shapes(label.astype("int32").ravel(), chosen.astype("int32").ravel())
            self.k = max(self.k, int(wanted.max()) + 1, int(chosen.max()) + 1)
            self.lcm, self.gcm = (numpy.pad(x, (0, self.k - len(x))) for x in (self.lcm, self.gcm))
            for confusion in (self.lcm, self.gcm):
                numpy.add.at(confusion, (chosen, wanted), 1)
        self._add(0, 1)
        self.sum_metric = _correlation(self.lcm) * self.num_inst
        self.global_sum_metric = _correlation(self.gcm) * self.global_num_inst


def _likelihoods(label: Array, pred: Array, axis: int) -> Array:
    """The probability that each sample's own class was given."""
    rows = numpy.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
    if label.size != len(rows):
        raise ShapeError(f"labels of shape {label.shape} do not fit predictions of shape {pred.shape}")
    classes = label.astype("int64").ravel()
    if classes.size and not -rows.shape[1] <= classes.min() <= classes.max() < rows.shape[1]:
        raise BoundsError(f"labels run from {classes.min()} to {classes.max()}, for {rows.shape[1]} classes")
    return numpy.asarray(rows[numpy.arange(len(rows)), classes], "float64")


@register
class Perplexity(EvalMetric):
    """The exponential of the mean cross-entropy, without the samples labelled `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, has_global_stats=True)
        self.ignore_label, self.axis = ignore_label, axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            kept = numpy.not_equal(label, math.nan if self.ignore_label is None else self.ignore_label)
            chances = _likelihoods(numpy.where(kept, label, 0), pred, self.axis)[kept.ravel()]
            self._add(-numpy.log(numpy.maximum(chances, 1e-10)).sum(), chances.size)

    def _result(self, total: Any, count: Any) -> Any:
        return math.exp(total / count)


@register
@alias("ce", "cross-entropy")
class CrossEntropy(EvalMetric):
    """The mean of minus the logarithm of the right class's probability."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            self._add(-numpy.log(_likelihoods(label, pred, 1) + self.eps).sum(), label.size)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` by another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


def _errors(labels: Any, preds: Any) -> Iterator[Array]:
    for pair in _pairs(labels, preds):
        label, pred = (x[:, None] if x.ndim == 1 else x for x in pair)
        yield label.astype("float64") - pred


@register
class MAE(EvalMetric):
    """The mean absolute error, averaged over batches."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for error in _errors(labels, preds):
            self._add(abs(error).mean(), 1)


@register
class MSE(EvalMetric):
    """The mean squared error, averaged over batches."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for error in _errors(labels, preds):
            self._add((error**2).mean(), 1)


@register
class RMSE(EvalMetric):
    """The root of the mean squared error, averaged over batches."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for error in _errors(labels, preds):
            self._add((error**2).mean() ** 0.5, 1)


@register
@alias("pearsonr")
class PearsonCorrelation(EvalMetric):
    """Pearson's coefficient: averaged over batches ("macro"), or of all samples ("micro")."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def reset_micro(self) -> None:
        # The count, the mean and the sum of squared deviations, of each side.
        self._labels = self._preds = (0, 0.0, 0.0)
        self._comoment = 0.0

    def reset(self) -> None:
        super().reset()
        self.reset_micro()

    def update_variance(self, new_values: Array, *aggregate: Any) -> tuple[int, float, float]:
        """Welford's update of a count, a mean and a sum of squared deviations."""
        count, mean, squares = aggregate
        count += len(new_values)
        new_mean = mean + (new_values - mean).sum() / count
        return count, new_mean, squares + (new_values - mean) @ (new_values - new_mean)

    def update_cov(self, label: Array, pred: Array) -> None:
        """Call this once the labels' mean includes the batch, and before the predictions' does."""
        self._comoment += float((label - self._labels[1]) @ (pred - self._preds[1]))

    def update(self, labels: Any, preds: Any) -> None:
        for pair in _pairs(labels, preds):
            label, pred = (x.ravel().astype("float64") for x in check_label_shapes(*pair, shape=True))
            if self.average == "macro":
                self._add(numpy.corrcoef(pred, label)[0, 1], 1)
                continue
            self._add(0, 1)
            self._labels = self.update_variance(label, *self._labels)
            self.update_cov(label, pred)
            self._preds = self.update_variance(pred, *self._preds)

    def _result(self, total: Any, count: Any) -> Any:
        if self.average == "macro":
            return total / count
        return self._comoment / numpy.sqrt(self._labels[2] * self._preds[2])


@register
class Loss(EvalMetric):
    """The mean of the predictions, which are losses."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for pred in [preds] if isinstance(preds, ndarray.NDArray) else preds:
            self._add(to_host(pred).sum(dtype="float64"), pred.size)


@register
class Torch(Loss):
    """`Loss` by another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss` by another name."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class CustomMetric(EvalMetric):
    """Averages `feval(label, pred)`, which takes NumPy arrays and gives a number, or a sum and a count."""

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        if not self._allow_extra_outputs:
            labels, preds = check_label_shapes(labels, preds, True)
        for label, pred in zip(labels, preds, strict=False):
            found = self._feval(to_host(label), to_host(pred))
            total, count = found if isinstance(found, tuple) else (found, 1)
            self._add(numpy.asarray(total).item(), count)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("CustomMetric cannot be serialized")


def np(
    numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """A `CustomMetric` of a function of NumPy labels and predictions."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
