"""Symbols as tables and drawings, also known as `mx.viz`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.extras import import_extra
from tensorkiln.mxnet_graph.inference import Inference

from .symbol import Symbol

_WEIGHTS = ("weight", "bias", "gamma", "beta", "parameters", "_mean", "_var")
_COLOURS = {
    "null": "#b5e0d3",
    "Convolution": "#f7a08f",
    "FullyConnected": "#f7a08f",
    "BatchNorm": "#cbc6e6",
    "Activation": "#fbf3b0",
    "Pooling": "#9cc3e0",
}


def _inference(symbol: Symbol, shape: Any, dtype: Any = None) -> Inference:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, not {type(symbol).__name__}")
    return Inference(symbol._graph, shape or {}, {k: dtypes.canonical(x) for k, x in (dtype or {}).items()})


def _is_weight(node: Any) -> bool:
    return bool(node.kind == "null" and node.name.endswith(_WEIGHTS))


def _crossed(lengths: Any) -> str:
    return "x".join(map(str, lengths or ()))


def print_summary(
    symbol: Symbol,
    shape: Any = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer, with its output's shape and the count of its learnt parameters given `shape`."""
    inference, counted, total = _inference(symbol, shape), set(symbol.list_auxiliary_states()), 0
    ends = [int(line_length * x if positions[-1] <= 1 else x) for x in positions]

    def show(rule: str, *fields: object) -> None:
        line = ""
        for field, end in zip(fields, ends, strict=True):
            line = f"{line}{field}"[:end].ljust(end)
        print(f"{rule * line_length}\n{line}" if rule else line)

    show("_", "Layer (type)", "Output Shape", "Param #", "Previous Layer")
    layers = [
        node for node in symbol._graph.nodes if node.kind != "null" or node.name in (shape or ("data",))
    ]
    for node in layers:
        weights = {x for x, _ in node.inputs if _is_weight(x) and x.name not in counted}
        counted |= {x.name for x in weights}
        total += (size := sum(math.prod(inference.shape((x, 0)) or (0,)) for x in weights))
        first, *others = [x.name for x, _ in node.inputs if x.kind != "null" or x in layers] or [""]
        lengths = (inference.shape((node, 0)) or ())[1:] if shape else ()
        show("=" if node is layers[0] else "_", f"{node.name}({node.kind})", _crossed(lengths), size, first)
        for name in others:
            show("", "", "", "", name)
    print("=" * line_length, f"Total params: {total}", "_" * line_length, sep="\n")


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Any = None,
    dtype: Any = None,
    node_attrs: Any = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph`, whose edges show shapes and dtypes if those of the inputs are given."""
    graphviz, inference = (
        import_extra("graphviz", "plot", "Drawing a network"),
        _inference(symbol, shape, dtype),
    )
    drawing = graphviz.Digraph(graphviz.escape(title), format=save_format)
    nodes = [node for node in symbol._graph.nodes if not (hide_weights and _is_weight(node))]
    ids = dict(zip(nodes, map(str, itertools.count()), strict=False))
    for node in nodes:
        keys = "act_type", "pool_type", "kernel", "stride", "num_filter", "num_hidden"
        details = (
            []
            if node.kind == "null"
            else [node.kind, *(f"{k}={node.attrs[k]}" for k in keys if k in node.attrs)]
        )
        look = {
            "shape": "box" if details else "oval",
            "style": "filled",
            "fillcolor": _COLOURS.get(node.kind, "#f3d9e8"),
        }
        drawing.node(
            ids[node],
            graphviz.nohtml("\\n".join(map(graphviz.escape, [node.name, *details]))),
            **look | (node_attrs or {}),
        )
        for entry in node.inputs:
            if entry[0] in ids:
                label = _crossed((inference.shape(entry) or ())[1:]) if shape else ""
                drawing.edge(
                    ids[entry[0]],
                    ids[node],
                    label + (f"({np.dtype(inference.dtype(entry))})" if dtype else ""),
                )
    return drawing
