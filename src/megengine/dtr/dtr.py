"""Switching dynamic tensor rematerialisation on and off."""

from tensorkiln.runtime import dtr as engine

__all__ = ["disable", "enable"]


def enable() -> None:
    """Trade time for memory: drop values that were saved for `backward`, and recompute them there."""
    engine.enable()


def disable() -> None:
    """Keep every saved value from now on."""
    engine.disable()
