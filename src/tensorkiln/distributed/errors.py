"""What goes wrong between processes."""

from ..core.errors import ShapeError, TensorkilnError


class RankError(TensorkilnError, AssertionError):
    """A rank raised, was killed, could not be reached, or ended while others waited for it."""


class MismatchError(ShapeError):
    """The ranks of a group called different collectives, or one collective with different shapes."""
