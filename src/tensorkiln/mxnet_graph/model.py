"""A symbol file and its params file as a `Model`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError
from ..core.values import Array, Value
from ..formats.atomic import StrPath
from ..formats.errors import FileFormatError
from ..formats.model import Model, ModelInput
from ..formats.mxnet.arrays import SparseArray, read_arrays
from ..mxnet_ops import Run
from ..ops.random import Stream
from .evaluation import evaluate
from .nodes import Entry, Graph, Node, from_json

# What each loss layer computes in inference, where it needs no label.
_PREDICTIONS = {"LinearRegressionOutput": "_copy", "MAERegressionOutput": "_copy", "SVMOutput": "_copy"}
_PREDICTIONS["LogisticRegressionOutput"] = "sigmoid"


def without_labels(graph: Graph) -> Graph:
    """The graph with each loss layer replaced by its prediction."""

    def replace(node: Node, inputs: list[Entry]) -> Sequence[Entry] | None:
        kind = "" if node.is_variable or node.subgraphs else node.op.name
        if kind in _PREDICTIONS:
            return [(Node(_PREDICTIONS[kind], node.name, {}, inputs[:1]), 0)]
        if kind != "SoftmaxOutput":
            return None
        if node.attributes["multi_output"] or node.attributes["preserve_shape"]:
            return [
                (
                    Node(
                        "softmax",
                        node.name,
                        {"axis": "1" if node.attributes["multi_output"] else "-1"},
                        inputs[:1],
                    ),
                    0,
                )
            ]
        return [(Node("SoftmaxActivation", node.name, {}, inputs[:1]), 0)]

    return graph.rebuilt(replace)


def as_model(graph: Graph, weights: Mapping[str, Array]) -> Model:
    """The inference that `graph` describes. Variables without weights are its inputs."""
    graph = without_labels(graph)
    names = [name for name in graph.variables if name not in weights]
    needed = {*graph.states, *graph.read_as("weight", "bias", "gamma", "beta", "parameters")}
    if missing := [name for name in names if name in needed]:
        raise FileFormatError(f"the params lack {missing[0]}, which the symbol needs")

    def described(name: str) -> ModelInput:
        shape, dtype = graph.variables[name].declared_shape, graph.variables[name].declared_dtype
        lengths = None if shape is None else tuple(length or None for length in shape)
        return ModelInput(name, dtypes.float32 if dtype is None else dtype, lengths, resizable=True)

    def function(*inputs: Value) -> Sequence[Value]:
        return evaluate(graph, {**weights, **dict(zip(names, inputs, strict=True))}, Run(False, Stream(0)))[0]

    return Model(tuple(map(described, names)), tuple(graph.output_names), function)


def find_pair(path: StrPath) -> tuple[Path, Path | None]:
    """The symbol file and the params file, given either. Of several epochs, the last is taken."""
    given = Path(path)
    if stem := re.fullmatch(r"(.*?)(-\d+)?\.params", given.name):
        symbol = given.with_name(f"{stem[1]}-symbol.json")
        if not symbol.exists():
            raise ArgumentError(f"{os.fspath(path)} holds only weights, and {symbol.name} is not beside it")
        return symbol, given
    prefix = re.escape(given.stem.removesuffix("-symbol"))
    found = [
        match
        for file in given.parent.iterdir()
        if (match := re.fullmatch(rf"{prefix}(?:-(\d+))?\.params", file.name))
    ]
    return given, given.with_name(max(found, key=lambda match: int(match[1] or -1))[0]) if found else None


def load_model(path: StrPath, weights: StrPath | None = None) -> Model:
    """Open `<prefix>-symbol.json` with `<prefix>-<epoch>.params`, given the path of either, or of both."""
    symbol, params = find_pair(path) if weights is None else (Path(path), Path(weights))
    graph = from_json(symbol.read_bytes(), os.fspath(symbol))
    return as_model(graph, {} if params is None else _read_weights(params))


def _read_weights(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        stored = read_arrays(file, os.fspath(path))
    if not isinstance(stored, dict):
        if stored:
            raise FileFormatError(f"the arrays in {path} have no names, so they cannot be parameters")
        return {}
    return {re.sub("^(arg|aux):", "", name): _dense(x) for name, x in stored.items() if x is not None}


def _dense(stored: Array | SparseArray) -> Array:
    if not isinstance(stored, SparseArray):
        return stored
    dense = np.zeros(stored.shape, stored.values.dtype)
    if stored.stype == "row_sparse":
        dense[stored.indices[0]] = stored.values
    else:
        pointers, columns = stored.indices
        dense[np.repeat(np.arange(len(dense)), np.diff(pointers)), columns] = stored.values
    return dense
