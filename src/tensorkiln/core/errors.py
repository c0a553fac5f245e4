"""The engine's exceptions.

Each also derives from the built-in classes that the originals raise for the same fault, so that
existing `except` clauses keep working.
"""


class TensorkilnError(RuntimeError):
    """Base of every error that the engine raises."""


class ArgumentError(TensorkilnError, ValueError, AssertionError):
    """An argument has a value that the function cannot honour."""


class ShapeError(ArgumentError):
    """Operands have shapes that do not fit the operation."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range or repeated."""


class DTypeError(ArgumentError, TypeError):
    """Operands have dtypes that do not fit the operation."""


class BoundsError(ArgumentError, IndexError):
    """An index or label lies outside the array that it refers to."""


class DeviceError(ArgumentError):
    """A device is missing, or operands are on different ones."""


class DeviceMemoryError(TensorkilnError, MemoryError):
    """A device has no room for a result. Values that exist are unharmed."""


class TransformError(TensorkilnError):
    """A value was used in a way that the active transform cannot follow."""
