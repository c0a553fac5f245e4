"""ONNX models. Importing this package needs the `onnx` extra.

`reader` makes a `program` of a file's nodes, by the rules in `operators`; `export` goes the other way.
"""

from ...core.extras import import_extra

import_extra("onnx", "onnx", "An ONNX model")

from .export import DEFAULT_OPSET, to_proto  # noqa: E402
from .files import load_model, save_model  # noqa: E402
from .reader import from_proto  # noqa: E402

__all__ = ["DEFAULT_OPSET", "from_proto", "load_model", "save_model", "to_proto"]
