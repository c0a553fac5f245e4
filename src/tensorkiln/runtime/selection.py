"""The choice of a back end."""

from ..backends.reference import ReferenceBackend
from ..core.backend import Backend


def default_backend() -> Backend:
    return ReferenceBackend()
