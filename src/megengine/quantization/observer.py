"""Modules that watch tensors go by, and choose a scale for them."""

import copy
from abc import abstractmethod
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops.histogram import Histogram

from ..core.tensor.dtype import QuantDtypeMeta, dtype_meta_of
from ..functional import distributed
from ..functional.elemwise import maximum, minimum
from ..module.module import Module
from ..tensor import Tensor
from .fake_quant import check_dtype, is_enabled, without_narrow_range
from .utils import QParams, QParamsModuleMixin, QuantMode, create_qparams

_LARGEST = float(np.finfo(np.float32).max)


class Observer(Module, QParamsModuleMixin):
    """The base of observers, which return their input as it is. They are enabled in training only."""

    def __init__(self, dtype: str | QuantDtypeMeta, **kwargs: Any) -> None:
        super().__init__(**without_narrow_range(kwargs))
        self.dtype = dtype_meta_of(dtype)
        self.qmin = self.dtype.qmin
        self.qmax = self.dtype.qmax
        self.enabled = True

    def enable(self) -> None:
        """Learn from inputs."""
        self.enabled = True

    def disable(self) -> None:
        """Keep what has been learnt."""
        self.enabled = False

    def train(self, mode: bool = True, recursive: bool = True) -> None:
        super().train(mode, recursive)
        self.enable() if mode else self.disable()

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    def _has_seen_data(self) -> bool:
        return True


class MinMaxObserver(Observer):
    """Covers the smallest and the largest value seen. The scale is at least `eps`."""

    def __init__(
        self,
        mode: QuantMode = QuantMode.SYMMERTIC,
        eps: float = 1e-5,
        dtype: str | QuantDtypeMeta = "qint8",
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype, **kwargs)
        self.mode = mode
        self.min_val = Tensor(_LARGEST)
        self.max_val = Tensor(-_LARGEST)
        self.scale_limit = eps

    def _calculate_qparams(self, inp_min_val: Tensor, inp_max_val: Tensor) -> QParams:
        low, high, steps = minimum(inp_min_val, 0.0), maximum(inp_max_val, 0.0), self.qmax - self.qmin
        if self.mode == QuantMode.SYMMERTIC:
            return create_qparams(
                self.mode, self.dtype, maximum(maximum(-low, high) / (steps / 2), self.scale_limit)
            )
        scale = maximum((high - low) / steps, self.scale_limit)
        return create_qparams(self.mode, self.dtype, scale, self.qmin - round(low / scale))

    def get_qparams(self) -> QParams:
        return self._calculate_qparams(self.min_val, self.max_val)

    def _has_seen_data(self) -> bool:
        return not float(self.min_val) > float(self.max_val)

    def _extremes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.min().astype("float32"), x.max().astype("float32")

    def _include(self, low: Tensor, high: Tensor) -> None:
        self.min_val._reset(minimum(self.min_val, low))
        self.max_val._reset(maximum(self.max_val, high))

    def forward(self, x_orig: Tensor) -> Tensor:
        if is_enabled(self) and x_orig.size:
            self._include(*self._extremes(x_orig.detach()))
        return x_orig


class ExponentialMovingAverageObserver(MinMaxObserver):
    """Covers a moving average of each input's extremes."""

    def __init__(
        self,
        momentum: float = 0.9,
        mode: QuantMode = QuantMode.SYMMERTIC,
        eps: float = 1e-5,
        dtype: str | QuantDtypeMeta = "qint8",
        **kwargs: Any,
    ) -> None:
        super().__init__(mode, eps, dtype, **kwargs)
        self.momentum = Tensor(momentum, "float32")
        # It is 0 for the first input, which so replaces the initial range.
        self.runtime_momentum = Tensor(0.0)

    def set_momentum(self, momentum: float) -> None:
        """The weight of the past, from the input after next."""
        self.momentum = Tensor(momentum, "float32")

    def _include(self, low: Tensor, high: Tensor) -> None:
        past = self.runtime_momentum
        self.min_val._reset(self.min_val * past + (1 - past) * low)
        self.max_val._reset(self.max_val * past + (1 - past) * high)
        past._reset(self.momentum)


class _Synchronized(MinMaxObserver):
    def _extremes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = super()._extremes(x)
        return distributed.all_reduce_min(low), distributed.all_reduce_max(high)


class SyncMinMaxObserver(_Synchronized):
    """`MinMaxObserver` over the inputs of all processes."""


class SyncExponentialMovingAverageObserver(ExponentialMovingAverageObserver, _Synchronized):
    """`ExponentialMovingAverageObserver` over the inputs of all processes."""


class HistogramObserver(MinMaxObserver):
    """Covers the range with the least squared error, which may leave outliers out."""

    def __init__(
        self,
        bins: int = 2048,
        upsample_rate: int = 128,
        mode: QuantMode = QuantMode.SYMMERTIC,
        eps: float = 1e-5,
        dtype: str | QuantDtypeMeta = "qint8",
        **kwargs: Any,
    ) -> None:
        super().__init__(mode, eps, dtype, **kwargs)
        if min(bins, upsample_rate) < 1:
            raise ArgumentError(
                f"HistogramObserver: bins {bins} and upsample_rate {upsample_rate} must be positive"
            )
        self.bins = bins
        self.upsample_rate = upsample_rate
        self.dst_nbins = self.qmax - self.qmin + 1
        # A negative count marks a histogram that is not started.
        self.histogram = Tensor([-1.0] + [0.0] * (bins - 1))

    def _counted(self) -> Histogram | None:
        counts = self.histogram.numpy()
        return None if counts[0] < 0 else Histogram(counts, float(self.min_val), float(self.max_val))

    def get_qparams(self) -> QParams:
        if (counted := self._counted()) is None:
            return super().get_qparams()
        return self._calculate_qparams(*map(Tensor, counted.best_range(self.dst_nbins)))

    def sideeffect_forward(self, x_orig: Tensor) -> None:
        """Count the elements of `x_orig`."""
        x, before = x_orig.numpy(), self._counted()
        after = Histogram.of(x, self.bins) if before is None else before.including(x, self.upsample_rate)
        for tensor, new in zip((self.histogram, self.min_val, self.max_val), after, strict=True):
            tensor._reset(Tensor(new, "float32"))

    def forward(self, x_orig: Tensor) -> Tensor:
        if is_enabled(self) and x_orig.size:
            self.sideeffect_forward(x_orig)
        return x_orig


class PassiveObserver(Observer):
    """Learns nothing, and keeps the `qparams` that it is given."""

    def __init__(self, dtype: str | QuantDtypeMeta, **kwargs: Any) -> None:
        super().__init__(dtype, **kwargs)
        self.qparams: Any = None
        self.orig_scale: Any = None

    @property
    def scale(self) -> Tensor:
        """The scale in `qparams`."""
        scale: Tensor = self.qparams.scale
        return scale

    @scale.setter
    def scale(self, value: Any) -> None:
        if not np.all(np.asarray(value) > 0):
            raise ArgumentError(f"PassiveObserver: the scale must be positive, not {value}")
        self.qparams.scale = Tensor(value, "float32")

    def get_qparams(self) -> Any:
        return self.qparams

    def set_qparams(self, qparams: QParams) -> None:
        """Keep a copy of `qparams`, and their scale as `orig_scale`."""
        if qparams.scale is None:
            raise ArgumentError("PassiveObserver.set_qparams: the qparams have no scale")
        kept = copy.copy(qparams)
        kept.dtype_meta, kept.scale = kept.dtype_meta or self.dtype, Tensor(qparams.scale).detach()
        self.qparams, self.orig_scale = check_dtype(self, kept), kept.scale.numpy()

    def _has_seen_data(self) -> bool:
        return self.qparams is not None

    def forward(self, x: Tensor) -> Tensor:
        return x
