"""The errors of reading files."""

import pickle

from ..core.errors import TensorkilnError


class FileFormatError(TensorkilnError, ValueError, pickle.UnpicklingError, EOFError):
    """A file is damaged, cut short or of another kind."""


class UntrustedFileError(FileFormatError):
    """Opening a file would run code that the user has not allowed."""


class UnsupportedModelError(FileFormatError, NotImplementedError):
    """A model needs operators, modes or dtypes that have no counterpart."""
