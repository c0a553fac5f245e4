"""Optimizer states as pickles, read without letting the file run code."""

import os
from typing import IO, Any

from tensorkiln.formats import pickles

from ..lr_scheduler import LRScheduler
from ..ndarray import NDArray
from .base import Optimizer

_SOURCE = "the optimizer's state"


class _Reader(pickles.RestrictedReader):
    opt_in = (
        "Import the module that defines it first, or set TENSORKILN_TRUST_STATES=1 if you trust the file."
    )

    def find_other(self, module: str, name: str) -> Any:
        found = pickles.already_imported(module, name)
        return (
            found
            if isinstance(found, type) and issubclass(found, NDArray | Optimizer | LRScheduler)
            else None
        )

    def may_call(self, cls: type) -> bool:
        return issubclass(cls, NDArray)


def write_states(states: Any, file: IO[bytes]) -> None:
    pickles.dump(states, file, protocol=4)


def read_states(file: IO[bytes]) -> Any:
    if os.environ.get("TENSORKILN_TRUST_STATES") == "1":
        return pickles.load_trusted(file, _SOURCE)
    return _Reader(file, _SOURCE).load()
