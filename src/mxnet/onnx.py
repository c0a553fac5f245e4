"""Symbols to and from ONNX files, for inference. These functions need the `onnx` extra."""

import dataclasses
import os
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.model import ModelInput

from . import ndarray as nd
from . import symbol
from .gluon import SymbolBlock

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = np.float32,
    onnx_file_path: Any = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> Any:
    """Write a symbol and its parameters, or the files of those, and return the path.

    With `dynamic`, the lengths that are None in `dynamic_input_shapes` stay open.
    """
    from tensorkiln.formats.onnx import save_model
    from tensorkiln.mxnet_graph.model import as_model

    sym = symbol.load(sym) if isinstance(sym, str | os.PathLike) else sym
    params = nd.load(params) if isinstance(params, str | os.PathLike) else params
    weights = {
        name.removeprefix("arg:").removeprefix("aux:"): x.asnumpy()
        for group in (params if isinstance(params, list | tuple) else [params])
        for name, x in group.items()
    }
    model, shapes, types = (
        as_model(sym._graph, weights),
        input_shape or in_shapes or (),
        input_type or in_types,
    )
    declared = dynamic_input_shapes or () if dynamic else shapes
    types = types if isinstance(types, list | tuple) else [types] * len(shapes)
    if {len(shapes), len(declared), len(types)} != {len(model.inputs)}:
        raise ArgumentError(f"give a shape and a type for each of the inputs {list(model.input_names)}")
    inputs = tuple(
        ModelInput(
            name,
            dtypes.canonical(dtype),
            tuple((f"{name}_{at}" if at else "batch") if n is None else n for at, n in enumerate(shape)),
        )
        for name, dtype, shape in zip(model.input_names, types, declared, strict=True)
    )
    save_model(
        dataclasses.replace(model, inputs=inputs),
        onnx_file_path,
        dict(zip(model.input_names, shapes, strict=True)),
    )
    return onnx_file_path


def import_model(model_file: Any, shapes: Any = None) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The symbol, arguments and auxiliary states. `shapes` fixes, by input, lengths that are open."""
    from tensorkiln.formats.mxnet.export import to_checkpoint
    from tensorkiln.formats.mxnet.symbols import write_symbol
    from tensorkiln.formats.onnx import load_model

    record, *groups = to_checkpoint(load_model(model_file), shapes)
    args, aux = ({name: nd.array(x, dtype=x.dtype) for name, x in group.items()} for group in groups)
    return symbol.load_json(write_symbol(record)), args, aux


def import_to_gluon(model_file: Any, ctx: Any = None) -> SymbolBlock:
    """The model as a block with its weights."""
    graph, args, aux = import_model(model_file)
    names = [name for name, _ in get_model_metadata(model_file)["input_tensor_data"]]
    block = SymbolBlock(graph, [symbol.var(name) for name in names])
    for name, parameter in block.collect_params().items():
        parameter._load_init((args | aux)[name], ctx, cast_dtype=True, dtype_source="saved")
    return block


def get_model_metadata(model_file: Any) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    """The names and shapes of the inputs and outputs, with 0 for an open length."""
    from tensorkiln.formats.onnx.files import read_proto

    graph = read_proto(model_file)[0].graph
    weights = {tensor.name for tensor in graph.initializer}
    return {
        key: [
            (x.name, tuple(n.dim_value for n in x.type.tensor_type.shape.dim))
            for x in values
            if x.name not in weights
        ]
        for key, values in (("input_tensor_data", graph.input), ("output_tensor_data", graph.output))
    }
