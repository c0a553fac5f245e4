"""The arguments with which commands name a model and the shapes of its inputs."""

import argparse
import dataclasses
import re
from pathlib import Path

from ..core.errors import ArgumentError
from ..core.values import Value
from ..formats.model import Model, load_model


def named_numbers(text: str) -> tuple[str, tuple[int, ...]]:
    """`name=1,2,3`. The name is "" where it is left out."""
    name, _, numbers = text.rpartition("=")
    if not re.fullmatch(r"\s*(\d+(\s*[,x]\s*\d+)*)?\s*", numbers):
        raise argparse.ArgumentTypeError(f"expected something like data=1,3,224,224, not {text!r}")
    return name, tuple(map(int, re.findall(r"\d+", numbers)))


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .mge, ONNX, MXNet symbol or Caffe prototxt file")
    parser.add_argument(
        "--weights", type=Path, help="the .params or .caffemodel file (default: the one beside it)"
    )
    parser.add_argument(
        "--shape",
        type=named_numbers,
        action="append",
        default=[],
        metavar="INPUT=N,N,...",
        help="the shape of an input (default: the file's, with 1 for open lengths)",
    )
    parser.add_argument(
        "--keep", action="append", metavar="OUTPUT", help="only this output; in Caffe nets, any blob or layer"
    )


def open_model(arguments: argparse.Namespace) -> Model:
    path, weights, kept = arguments.model, arguments.weights, arguments.keep
    if path.suffix.lower() == ".json":
        from ..mxnet_graph import model as symbols

        return _keeping(symbols.load_model(path, weights), kept)
    if weights is not None and path.suffix.lower() in (".mge", ".onnx"):
        raise ArgumentError(f"--weights is for MXNet and Caffe models; {path} has its own")
    if weights is not None or path.suffix.lower() in (".prototxt", ".caffemodel"):
        from ..formats import caffe

        return caffe.load_model(path, weights, kept)
    return _keeping(load_model(path), kept)


def _keeping(model: Model, names: list[str] | None) -> Model:
    if names is None:
        return model
    if unknown := [name for name in names if name not in model.outputs]:
        raise ArgumentError(f"the model has no output {unknown[0]!r}; it has {list(model.outputs)}")
    positions = [model.outputs.index(name) for name in names]

    def function(*values: Value) -> list[Value]:
        results = model.function(*values)
        return [results[position] for position in positions]

    return dataclasses.replace(model, outputs=tuple(names), function=function)


def input_name(model: Model, name: str) -> str:
    """`name`, which may be left out if the model has one input."""
    if not name and len(model.inputs) == 1:
        return model.inputs[0].name
    if name not in model.input_names:
        problem = f"has no input {name!r}" if name else "needs the name of the input before '='"
        raise ArgumentError(f"the model {problem}; it has {list(model.input_names)}")
    return name


def given_shapes(model: Model, arguments: argparse.Namespace) -> dict[str, tuple[int, ...]]:
    return {input_name(model, name): shape for name, shape in arguments.shape}
