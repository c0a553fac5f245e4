"""Loading and starting MPI. No other module imports mpi4py."""

import contextlib
import os
from pathlib import Path
from typing import Any

from ..core.extras import import_extra

# What `mpiexec`, `srun` and our own launchers tell a process: the variables for its rank and the job's size.
_MANAGERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)


def require() -> Any:
    """The mpi4py package, which does not yet load MPI, so that a fork is still safe."""
    return import_extra("mpi4py", "distributed", "Training in several processes")


def managed_size() -> int:
    """The size of the job that a process manager started this process in, or 0 if none did."""
    for rank, size in _MANAGERS:
        if rank in os.environ and os.environ.get(size, "").isdecimal():
            return int(os.environ[size])
    return 0


def forget_manager() -> None:
    """Keep the processes that this one starts from taking themselves for its rank."""
    for name in (*(rank for rank, _ in _MANAGERS), "PMI_SIZE", "PMI_FD", "PMI_PORT"):
        os.environ.pop(name, None)


def settings_for(descriptor: int, rank: int, size: int, hosts: int) -> dict[str, str]:
    """The environment in which MPICH starts up through the socket `descriptor`."""
    settings = {"PMI_FD": str(descriptor), "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
    if hosts == 1:
        # Any other transport would open listening sockets.
        settings |= {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "sm,self"} if os.uname()[0] == "Linux" else {}
    return settings


def start() -> Any:
    """Initialise MPI, and return `mpi4py.MPI`."""
    package = require()
    # Finalising waits for every rank, which one that has failed must not do.
    package.rc.finalize = False
    if (library := _library_of_wheel()) is not None:
        os.environ.setdefault("MPI4PY_LIBMPI", library)
    if not _sys_shows_our_network():
        # UCX, MPICH's first choice, finds network devices in /sys, and libfabric by asking the kernel.
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    from mpi4py import MPI

    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError("Tensorkiln needs an MPI library with MPI_THREAD_MULTIPLE")
    forget_manager()
    return MPI


def _sys_shows_our_network() -> bool:
    """False in a network namespace that still has its parent's /sys."""
    import socket

    listed = Path("/sys/class/net")
    return not listed.is_dir() or {name for _, name in socket.if_nameindex()} <= set(os.listdir(listed))


def _library_of_wheel() -> str | None:
    """mpi4py looks only under `sys.prefix`, and so misses a wheel that another environment provides."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("mpich") or ():
            if file.name in ("libmpi.so.12", "libmpi.12.dylib"):
                return os.path.abspath(file.locate())
    return None


def unlink_shared_memory(process: int | str = "self") -> None:
    """Remove the names of the segments that MPICH has mapped in a process. A killed job would leave them."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/maps").read_text(errors="replace").splitlines():
            if (path := line.split()[-1]).startswith("/dev/shm/mpich_"):
                Path(path).unlink(missing_ok=True)
