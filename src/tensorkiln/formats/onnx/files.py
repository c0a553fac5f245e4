"""Reading and writing `.onnx` files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from ...core.spill import spilled
from ..atomic import StrPath, atomic_write
from ..errors import FileFormatError
from ..model import Model
from .export import DEFAULT_OPSET, to_proto
from .reader import from_proto
from .wire import IrregularError, split_weights

# Protocol buffers end here.
MAX_FILE_BYTES = (1 << 31) - 1
MAX_INLINE_BYTES = 3 << 29
_MIN_EXTERNAL_BYTES = 1024


def read_proto(path: StrPath) -> tuple[ModelProto, dict[int, memoryview]]:
    """The file's message, and by position the data of the initializers that was taken out of it."""
    if (size := os.path.getsize(path)) > MAX_FILE_BYTES:
        raise FileFormatError(f"{os.fspath(path)} is not an ONNX model: those are smaller than 2 GiB")
    with open(path, "rb") as file:
        try:
            content, spans = split_weights(file, size)
        except IrregularError:
            spans = {}
        if not (parts := spilled(file, list(spans.values()))):
            file.seek(0)
            content = file.read()
    try:
        return ModelProto.FromString(content), dict(zip(spans, parts or (), strict=False))
    except DecodeError:
        raise FileFormatError(f"{os.fspath(path)} is not an ONNX model, or is cut short or damaged") from None


def load_model(path: StrPath) -> Model:
    try:
        proto, weights = read_proto(path)
        return from_proto(proto, Path(path).absolute(), weights)
    except FileFormatError as error:
        if os.fspath(path) in str(error):
            raise
        raise type(error)(f"{os.fspath(path)}: {error}") from None


def save_model(
    model: Model, path: StrPath, shapes: Mapping[str, Sequence[int]] | None = None, opset: int = DEFAULT_OPSET
) -> None:
    """Write `to_proto(model, shapes, opset)`. Weights too large for one file go to `path` + ".data"."""
    proto = to_proto(model, shapes, opset)
    with atomic_write(path) as file:
        if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > MAX_INLINE_BYTES:
            _move_weights_out(proto, Path(f"{os.fspath(path)}.data"))
        file.write(proto.SerializeToString())


def _move_weights_out(proto: ModelProto, path: Path) -> None:
    with atomic_write(path) as file:
        for tensor in proto.graph.initializer:
            if len(data := tensor.raw_data) >= _MIN_EXTERNAL_BYTES:
                for key, value in ("location", path.name), ("offset", file.tell()), ("length", len(data)):
                    tensor.external_data.add(key=key, value=str(value))
                file.write(data)
                tensor.ClearField("raw_data")
                tensor.data_location = TensorProto.EXTERNAL
