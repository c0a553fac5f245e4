"""Compiling kernels. All that plans have asked for so far go to the compiler together."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from importlib import resources

from .driver import Driver, Launcher

# Generated code has variables that it never reads, and compares unsigned numbers with zero.
OPTIONS = ("--std=c++17", "--diag-suppress=177,186,550")


@functools.cache
def prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text()


def module_source(kernels: Mapping[str, str]) -> str:
    """One unit of CUDA C with these kernels, by name."""
    return "\n".join(
        [prelude(), *[f'extern "C" __global__ void {name}{text}' for name, text in kernels.items()]]
    )


class Kernels:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._waiting: dict[str, str] = {}
        self._compiled: dict[str, Launcher] = {}

    def request(self, source: str) -> str:
        """The name by which to launch the kernel."""
        name = "k" + hashlib.sha256(source.encode()).hexdigest()[:24]
        if name not in self._compiled:
            self._waiting[name] = source
        return name

    def launch(self, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        if name not in self._compiled:
            self._compiled.update(self._driver.compile(module_source(self._waiting), list(self._waiting)))
            self._waiting.clear()
        self._compiled[name](blocks, threads, words)
