"""The names that programs import from this path."""

from .fake_quant import _FakeQuantize
from .observer import MinMaxObserver
from .qconfig import QConfig
from .utils import QParams

__all__ = ["MinMaxObserver", "QConfig", "QParams", "_FakeQuantize"]
