"""Lite's log, and the devices that it runs on."""

import logging

from tensorkiln.core.errors import ArgumentError

from .struct import LiteDeviceType, LiteLogLevel

logger = logging.getLogger("megenginelite")
_LEVELS = dict(zip(LiteLogLevel, (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR), strict=True))


def set_log_level(level: LiteLogLevel) -> None:
    """Set the level of the `megenginelite` logger."""
    logger.setLevel(_LEVELS[LiteLogLevel(level)])


def get_log_level() -> LiteLogLevel:
    fitting = [level for level, number in _LEVELS.items() if number >= logger.getEffectiveLevel()]
    return min(fitting, default=LiteLogLevel.ERROR)


def is_host(device_type: int) -> bool:
    return LiteDeviceType(device_type) in (LiteDeviceType.LITE_CPU, LiteDeviceType.LITE_DEVICE_DEFAULT)


def require_host(op: str, device_type: int) -> None:
    if not is_host(device_type):
        name = LiteDeviceType(device_type).name
        raise ArgumentError(f"{op}: there is no {name} device; use LiteDeviceType.LITE_CPU")
