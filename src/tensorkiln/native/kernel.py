"""Kernels: functions that do one job of a parallel step.

A generator takes a `Kernel` and static parameters, whose `repr` must identify them, and builds the
body. Sizes and addresses arrive at run time, by name, so that few kernels serve all shapes.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Concatenate, ParamSpec

from . import cache, llvm
from .builder import Function, Module
from .target import Target
from .types import F32, I8, I64, Type
from .values import Ptr, Val

Static = ParamSpec("Static")
SYMBOL = "kernel"


class Kernel(Function):
    """`void kernel(int64 *arguments, int64 job, void *scratch)`. Scratch memory is the thread's own."""

    def __init__(self, target: Target) -> None:
        super().__init__(Module(target), SYMBOL, 3)
        self.lanes = target.lanes
        self.job = self.parameters[1]
        self.arguments: dict[str, Val] = {}

    def size(self, name: str) -> Val:
        """The integer argument `name`."""
        if name not in self.arguments:
            with self.at_entry():
                self.arguments[name] = self.parameters[0].as_pointer(I64)[len(self.arguments)]
        return self.arguments[name]

    def sizes(self, names: str) -> list[Val]:
        """The integer arguments in the blank-separated `names`."""
        return [self.size(name) for name in names.split()]

    def pointer(self, name: str, element: Type = F32) -> Ptr:
        """The argument `name` as an address. Item i of a sequence is called "name.i"."""
        address = self.size(name)
        with self.at_entry():
            return address.as_pointer(element)

    def scratch(self, name: str, element: Type = F32) -> Ptr:
        """The part of the scratch memory that the caller set aside as `name`."""
        return (self.parameters[2].as_pointer(I8) + self.size(f"scratch.{name}")).cast(element)

    def fail(self) -> None:
        """End the job. The program stops after this step, and its reference raises the user's error."""
        self.pointer("status", I64).atomic_store(1)
        self.ret()


@dataclass(frozen=True, slots=True)
class Recipe:
    """A generator with its static parameters."""

    generator: Callable[..., None]
    parameters: tuple[Hashable, ...]

    @property
    def name(self) -> str:
        return self.generator.__name__

    def build(self, target: Target) -> Kernel:
        built = Kernel(target)
        self.generator(built, *self.parameters)
        return built


def kernel(generator: Callable[Concatenate[Kernel, Static], None]) -> Callable[Static, Recipe]:
    """Calling the decorated generator with its static parameters gives a `Recipe`."""

    def recipe(*parameters: Static.args, **named: Static.kwargs) -> Recipe:
        if named:
            raise TypeError(f"{generator.__name__}: static parameters are passed by position")
        return Recipe(generator, parameters)

    return functools.update_wrapper(recipe, generator)


@dataclass(frozen=True, slots=True)
class Compiled:
    code: bytes
    # The names of the run-time arguments, in order.
    arguments: tuple[str, ...]


@functools.cache
def compile_kernel(recipe: Recipe, target: Target) -> Compiled:
    def make() -> bytes:
        built = recipe.build(target)
        return " ".join(built.arguments).encode() + b"\n" + llvm.compile_ir(str(built.module), target)

    key = f"{recipe.generator.__module__}.{recipe.name}{recipe.parameters!r} for {target!r}"
    # Only our own generators are covered by the cache's version.
    ours = recipe.generator.__module__.startswith("tensorkiln.kernels.")
    names, _, code = (cache.cached(key, make) if ours else make()).partition(b"\n")
    return Compiled(code, tuple(names.decode().split()))


@functools.cache
def load_kernel(compiled: Compiled) -> int:
    """The kernel's address in this process."""
    return llvm.load(compiled.code, [SYMBOL])[SYMBOL]
