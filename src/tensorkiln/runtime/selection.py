"""The choice of a back end."""

import functools
import os
import warnings

from ..backends.reference import ReferenceBackend
from ..core import plans
from ..core.backend import Backend
from ..core.errors import ArgumentError
from ..core.settings import settings
from .threads import get_num_threads


@functools.cache
def default_backend() -> Backend:
    """Generated kernels where this process can run them, and otherwise NumPy, with one warning."""
    choice = os.environ.get("TENSORKILN_BACKEND", "").strip().lower() or "cpu"
    if choice not in ("cpu", "reference"):
        raise ArgumentError(f"TENSORKILN_BACKEND must be 'cpu' or 'reference', not {choice!r}")
    if choice == "cpu":
        try:
            if os.name != "posix":
                raise OSError("the thread pool and the allocator need POSIX")
            from ..backends.cpu.backend import CpuBackend

            return CpuBackend(get_num_threads)
        except (ImportError, OSError, RuntimeError) as error:
            message = (
                f"Tensorkiln cannot run generated code here, and uses NumPy, which is much slower: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return ReferenceBackend()


def set_winograd(enabled: bool) -> None:
    """Allow or forbid Winograd convolution.

    It is faster, but rounds a few times worse, and spreads a NaN or an infinity to nearby outputs.
    """
    settings.winograd = bool(enabled)
    plans.clear()


def describe() -> dict[str, str]:
    """The back end, its target and its cache folder, for people to read."""
    backend = plans.current_backend()
    if backend.name != "cpu":
        return {"backend": backend.name, "target": "none", "cache": "none"}
    from ..native import cache, llvm

    target = llvm.host_target()
    return {"backend": backend.name, "target": f"{target.name} ({target.cpu})", "cache": str(cache.root())}
