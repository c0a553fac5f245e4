"""MegEngine's dumped graphs.

`reader` and `writer` convert between files and a `Program`; `run` makes a function of a program, by the
rules in `operators`; `export` makes a program of a function.
"""

from ..model import Model
from .reader import Source, read_program
from .run import as_model

__all__ = ["as_model", "load_model", "read_program"]


def load_model(source: Source) -> Model:
    """The model in a `.mge` file, given by its path or content, or open."""
    return as_model(read_program(source))
