"""MegEngine's switch for shapes as tensors.

It is only a hint here: a shape is always a tuple, and a trace is specialised again when one changes.
"""

_symbolic_shape = False


def use_symbolic_shape() -> bool:
    return _symbolic_shape


def set_symbolic_shape(option: bool) -> bool:
    """Returns the setting before."""
    global _symbolic_shape
    before, _symbolic_shape = _symbolic_shape, bool(option)
    return before
