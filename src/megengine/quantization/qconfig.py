"""Choices of observers and simulators."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensorkiln.core.errors import ArgumentError

from ..module.module import Module
from .fake_quant import TQT, FakeQuantize
from .observer import (
    ExponentialMovingAverageObserver,
    HistogramObserver,
    MinMaxObserver,
    PassiveObserver,
    SyncExponentialMovingAverageObserver,
    SyncMinMaxObserver,
)

_Factory: TypeAlias = Callable[..., Any] | None


class _Fields(NamedTuple):
    weight_observer: _Factory
    act_observer: _Factory
    weight_fake_quant: _Factory
    act_fake_quant: _Factory


class QConfig(_Fields):
    """What each layer gets for its weight and its result: classes, partials of them, or None."""

    __slots__ = ()

    def __new__(
        cls,
        weight_observer: _Factory,
        act_observer: _Factory,
        weight_fake_quant: _Factory,
        act_fake_quant: _Factory,
    ) -> "QConfig":
        factories = weight_observer, act_observer, weight_fake_quant, act_fake_quant
        for name, factory in zip(cls._fields, factories, strict=True):
            if isinstance(factory, Module):
                raise ArgumentError(
                    f"QConfig: each layer needs its own {name}, so give a class or a partial, not an instance"
                )
        return super().__new__(cls, *factories)


def _stock(*classes: _Factory, weights: str = "qint8_narrow", results: str = "qint8") -> QConfig:
    dtypes = (weights, results) * 2
    return QConfig(*[cls and partial(cls, dtype=dtype) for cls, dtype in zip(classes, dtypes, strict=True)])


min_max_fakequant_qconfig = _stock(MinMaxObserver, MinMaxObserver, FakeQuantize, FakeQuantize)
ema_fakequant_qconfig = _stock(MinMaxObserver, ExponentialMovingAverageObserver, FakeQuantize, FakeQuantize)
sync_ema_fakequant_qconfig = _stock(
    SyncMinMaxObserver, SyncExponentialMovingAverageObserver, FakeQuantize, FakeQuantize
)
ema_lowbit_fakequant_qconfig = _stock(
    MinMaxObserver,
    ExponentialMovingAverageObserver,
    FakeQuantize,
    FakeQuantize,
    weights="qint4",
    results="qint4",
)
calibration_qconfig = _stock(MinMaxObserver, HistogramObserver, None, None)
tqt_qconfig = _stock(None, None, TQT, TQT)
passive_qconfig = _stock(PassiveObserver, PassiveObserver, FakeQuantize, FakeQuantize)
easyquant_qconfig = passive_qconfig
