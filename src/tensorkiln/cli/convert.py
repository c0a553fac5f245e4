"""`tensorkiln convert`: a model in another format."""

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError
from ..core.values import Shape
from ..formats.atomic import atomic_write
from ..formats.model import Model, with_dynamic_axes
from .models import add_model_arguments, given_shapes, input_name, named_numbers, open_model

_SYMBOL = "-symbol.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "target", type=Path, help=f"NAME.onnx, NAME.mge, or NAME{_SYMBOL} for MXNet's two files"
    )
    parser.add_argument(
        "--dynamic",
        type=named_numbers,
        action="append",
        default=[],
        metavar="INPUT=AXIS,...",
        help="ONNX: axes that may have any length, besides those that the source leaves open",
    )
    parser.add_argument(
        "--opset", type=int, help="ONNX: the version of its operators, from 11 to 23 (default: 17)"
    )


def run(arguments: argparse.Namespace) -> int:
    target: Path = arguments.target
    kind = ".json" if target.name.endswith(_SYMBOL) else target.suffix.lower().replace(".json", "")
    if kind not in (".onnx", ".mge", ".json"):
        raise ArgumentError(f"the target's name must end in .onnx, .mge or {_SYMBOL}, unlike {target}")
    if kind != ".onnx" and (arguments.dynamic or arguments.opset is not None):
        raise ArgumentError("--dynamic and --opset are for ONNX targets; the other formats fix no batch size")
    model = open_model(arguments)
    shapes = given_shapes(model, arguments)
    written = [target]
    if kind == ".onnx":
        _write_onnx(model, shapes, arguments)
    elif kind == ".mge":
        _write_mge(model, shapes, target)
    else:
        from ..formats.mxnet.export import save_model

        prefix = str(target).removesuffix(_SYMBOL)
        save_model(model, prefix, shapes)
        written.append(Path(f"{prefix}-0000.params"))
    print(*written, sep="\n")
    return 0


def _write_onnx(model: Model, shapes: Mapping[str, Shape], arguments: argparse.Namespace) -> None:
    from ..formats.onnx import DEFAULT_OPSET, save_model

    pairs = list(zip(model.inputs, model.specs(shapes), strict=True))
    inputs = tuple(
        dataclasses.replace(entry, shape=spec.shape) if entry.name in shapes else entry
        for entry, spec in pairs
    )
    examples = {
        entry.name: spec.shape
        for entry, (_, spec) in zip(inputs, pairs, strict=True)
        if entry.shape == spec.shape
    }
    axes = {input_name(model, name): numbers for name, numbers in arguments.dynamic}
    opened = with_dynamic_axes(dataclasses.replace(model, inputs=inputs), axes)
    save_model(
        opened, arguments.target, examples, DEFAULT_OPSET if arguments.opset is None else arguments.opset
    )


def _write_mge(model: Model, shapes: Mapping[str, Shape], path: Path) -> None:
    from ..formats.mge.export.resizing import export_function
    from ..formats.mge.writer import Writer

    generator = np.random.default_rng(0)
    examples = [
        np.asarray(generator.random(shape) * (dtype in dtypes.FLOATS)).astype(dtype)
        for shape, dtype in model.specs(shapes)
    ]
    program = export_function(model.function, examples, model.input_names)
    with atomic_write(path) as file:
        file.writelines(Writer(dataclasses.replace(program, output_names=model.outputs)).pieces)
