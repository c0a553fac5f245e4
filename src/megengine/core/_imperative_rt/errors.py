"""The runtime's exceptions."""

from tensorkiln.core.errors import TensorkilnError


class AsyncError(TensorkilnError):
    """A failed computation. MegEngine reports these late; here the call that fails raises."""


class TraceError(TensorkilnError):
    """A traced function does something that its options rule out."""
