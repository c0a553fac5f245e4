"""A trained network, whichever kind of file it came from."""

import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ..core.dtypes import DType
from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.shapes import check_axis
from ..core.values import Shape, Spec, Value
from .atomic import StrPath
from .errors import FileFormatError

# A length, or any length: None, or a name that the file gives to it.
Dimension: TypeAlias = int | str | None
Function: TypeAlias = Callable[..., Sequence[Value]]


@dataclass(frozen=True, slots=True)
class ModelInput:
    """One input. A `shape` of None leaves even the rank open.

    With `resizable`, the numbers in `shape` are only defaults, and the operators decide what else fits.
    """

    name: str
    dtype: DType
    shape: tuple[Dimension, ...] | None
    resizable: bool = False

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype.name}[...]"
        return f"{self.dtype.name}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"

    def check(self, given: Spec) -> None:
        """Raise unless a value like `given` may be fed to this input."""
        if given.dtype != self.dtype:
            raise DTypeError(f"input {self.name!r} must have dtype {self.dtype}, not {given.dtype}")
        if self.shape is None or self.resizable:
            return
        pairs = zip(self.shape, given.shape, strict=False)
        if len(self.shape) != given.ndim or any(isinstance(n, int) and n != m for n, m in pairs):
            raise ShapeError(f"input {self.name!r} must be {self}, but has shape {given.shape}")

    def default_shape(self) -> Shape:
        """The shape in the file, with length 1 wherever any length is allowed."""
        if self.shape is None:
            raise ShapeError(f"the model does not say what shape input {self.name!r} has; give one")
        return tuple(length if isinstance(length, int) else 1 for length in self.shape)


@dataclass(frozen=True, slots=True)
class Model:
    """`function` maps one value per input to one value per output.

    It is pure, closes over the weights, and can be run or traced any number of times at any shapes that
    the inputs allow. It may read numbers with `concrete`, but is then compiled at most in part.
    """

    inputs: tuple[ModelInput, ...]
    outputs: tuple[str, ...]
    function: Function
    # For a model that reads numbers. Given the inputs' specs, it returns a first part that does not, and can
    # be compiled, and the rest as a function of that part's results.
    split: Callable[[Sequence[Spec]], tuple[Function, Function]] | None = None

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.inputs)

    def check(self, specs: Sequence[Spec]) -> None:
        """Raise unless values like `specs` may be fed to the inputs, in order."""
        if len(specs) != len(self.inputs):
            raise ArgumentError(f"the model has inputs {list(self.input_names)}, but was given {len(specs)}")
        for entry, spec in zip(self.inputs, specs, strict=True):
            entry.check(spec)

    def specs(self, shapes: Mapping[str, Sequence[int]] | None = None) -> tuple[Spec, ...]:
        """A spec per input, for tracing: of the shape given under its name, or else of its default."""
        shapes = shapes or {}
        if unknown := [name for name in shapes if name not in self.input_names]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}; it has {list(self.input_names)}")
        specs = tuple(
            Spec(tuple(shapes[entry.name]) if entry.name in shapes else entry.default_shape(), entry.dtype)
            for entry in self.inputs
        )
        self.check(specs)
        return specs


def with_dynamic_axes(model: Model, axes: Mapping[str, Sequence[int] | Mapping[int, str]]) -> Model:
    """`model`, with these axes of these inputs open. Unless it is given a name, axis 0 is "batch"."""
    entries = {entry.name: entry for entry in model.inputs}
    for name, chosen in axes.items():
        if name not in entries:
            raise ArgumentError(f"the model has no input {name!r}; it has {list(entries)}")
        fixed = entries[name].default_shape()
        shape = list(entries[name].shape or ())
        for given in chosen:
            axis = check_axis(f"input {name!r}", given, fixed)
            shape[axis] = (
                chosen[given] if isinstance(chosen, Mapping) else f"{name}_{axis}" if axis else "batch"
            )
        entries[name] = replace(entries[name], shape=tuple(shape))
    return replace(model, inputs=tuple(entries.values()))


class _Reader(NamedTuple):
    kind: str
    # Given the first bytes of a file.
    recognises: Callable[[bytes], bool]
    # Imported on first use. Its `load_model(path)` returns a `Model`.
    module: str


_HEAD_BYTES = 64
_MGE_MAGIC = (b"MGBC", b"MGBS", b"mgbtest0", b"packed_model", b"mgb0001", b"mgb0000")
# The first field of a caffemodel, or of a prototxt after any byte order mark.
_CAFFE_START = re.compile(
    rb"[\n\x12\xa2]|\xff\xfe|\xfe\xff|(\xef\xbb\xbf)?\s*(#|name|layer|input|force_backward|state)"
)
# An MXNet symbol file, or a params file.
_MXNET_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"|\x12\x01\0\0\0\0\0\0')
_READERS = (
    _Reader(".mge", lambda head: head[8:12] == b"mgv2" or head.startswith(_MGE_MAGIC), ".mge"),
    # Protocol buffers have no magic number, but writers begin with the first field: here, a small version.
    _Reader("ONNX", lambda head: head[:1] == b"\x08", ".onnx"),
    _Reader("MXNet", lambda head: _MXNET_START.match(head) is not None, "tensorkiln.mxnet_graph.model"),
    _Reader("Caffe", lambda head: _CAFFE_START.match(head) is not None, ".caffe"),
)  # fmt: skip


def load_model(path: StrPath) -> Model:
    """Open a model file. Its content decides the format, not its name."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    for reader in _READERS:
        if reader.recognises(head):
            model: Model = importlib.import_module(reader.module, __package__).load_model(path)
            return model
    kinds = " or ".join(reader.kind for reader in _READERS)
    problem = f"is not a model in {kinds} format" if head else "is empty"
    raise FileFormatError(f"{os.fspath(path)} {problem}")
