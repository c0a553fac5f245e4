"""Parts of a graph that the user's own code runs.

A file holds only a loader's name and bytes for it. The program that opens the file registers the loader.
"""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...core import dtypes
from ...core.errors import ArgumentError, ShapeError
from ...core.primitive import Derivatives, Kept
from ...core.values import Array, Spec, Value
from ...prims.effects import Effect, HostCall
from ..errors import FileFormatError

Subgraph: TypeAlias = Callable[..., Any]
Loader: TypeAlias = Callable[[bytes], Subgraph]

_VERSION = 1
_loaders: dict[str, Loader] = {}


def register_loader(name: str, loader: Loader) -> None:
    """`loader(data)` must return a function from the subgraph's input arrays to its output arrays."""
    if not callable(loader):
        raise ArgumentError(f"register_loader: the loader for {name!r} must be callable, not {loader!r}")
    _loaders[name] = loader
    _loaded.cache_clear()


@functools.lru_cache(maxsize=64)
def _loaded(name: str, data: bytes) -> Subgraph:
    if name not in _loaders:
        raise ArgumentError(
            f"no loader named {name!r} is registered; call megengine.module.external.register_loader first"
        )
    return _loaders[name](data)


@dataclass(frozen=True)
class ExternCall(Effect[tuple[Value, ...]]):
    """Runs what the loader named `loader` makes of `data`."""

    multiple_results = True
    loader: str
    data: bytes = field(repr=False)
    results: tuple[Spec, ...]

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return self.results

    def reference(self, *args: Array) -> tuple[Array, ...]:
        given = _loaded(self.loader, self.data)(*[np.array(arg, order="C") for arg in args])
        arrays = list(given) if isinstance(given, list | tuple) else [given]
        found, wanted = [np.shape(array) for array in arrays], [spec.shape for spec in self.results]
        if found != wanted:
            raise ShapeError(f"the subgraph of loader {self.loader!r} must give shapes {wanted}, not {found}")
        return tuple(np.array(array, spec.dtype) for array, spec in zip(arrays, self.results, strict=True))

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Derivatives, args: Sequence[Value], out: Any, needed: Sequence[bool]) -> Derivatives:
        return [None] * len(args)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        return [None] * len(out)

    def batch(self, size: int, *args: Value) -> tuple[Value, ...]:
        call: HostCall = type.__call__(HostCall, self.name, self.reference, self.results)
        return call.batch(size, *args)

    def blobs(self) -> tuple[bytes, bytes]:
        """How a file stores this call: a header in JSON, and the data."""
        results = [[spec.dtype.name, spec.shape] for spec in self.results]
        return json.dumps(
            {"version": _VERSION, "loader": self.loader, "results": results}
        ).encode(), self.data

    @staticmethod
    def from_blobs(blobs: Sequence[bytes]) -> "ExternCall":
        try:
            text, data = blobs
            header = json.loads(text)
            specs = [
                Spec(tuple(map(int, shape)), dtypes.canonical(str(name))) for name, shape in header["results"]
            ]
            if header["version"] == _VERSION and all(min(spec.shape) >= 0 for spec in specs):
                return ExternCall(str(header["loader"]), data, tuple(specs))
        except (ValueError, TypeError, KeyError, SyntaxError, OverflowError, RecursionError):
            pass
        raise FileFormatError("it has an external subgraph that is damaged, or from a later release")
