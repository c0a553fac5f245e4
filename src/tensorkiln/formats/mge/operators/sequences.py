"""Recurrent layers and attention."""

import math

from ....core.errors import ShapeError
from ....core.values import Shape, Value
from ....ops import rearrange, recurrent
from ....ops.recurrent import GATES, Cell, Weights
from ....prims.shape import reshape
from ....prims.slicing import Split
from ..program import Operator
from .table import operator, with_rank

PLAIN_CELLS: dict[str, Cell] = {"TANH": "tanh", "RELU": "relu", "IDENTITY": "identity"}


def _unpacked(flat: Value, shapes: list[Shape]) -> list[Value]:
    """The arrays that lie one after another in `flat`."""
    parts = Split(0, tuple(map(math.prod, shapes)))(rearrange.flatten(flat))
    return list(map(reshape, parts, shapes))


@operator("RNNCellForward", "RNNCell", 6)
@operator("LSTMCellForward", "Empty", 7, outputs=3)
def _step(op: Operator, x: Value, weight: Value, bias: Value, *rest: Value) -> list[Value | None]:
    hidden, hidden_weight, hidden_bias, *memory = rest
    cell = "lstm" if memory else PLAIN_CELLS[op["nonlineMode"]]
    weights = Weights(weight, hidden_weight, rearrange.flatten(bias), rearrange.flatten(hidden_bias))
    return [*recurrent.step(cell, x, (hidden, *memory), weights), *[None] * len(memory)]


@operator("RNNForward", "RNN", 3, outputs=3)
@operator("LSTMForward", "LSTM", 4, outputs=4, proj_size=(0,))
def _layers(op: Operator, x: Value, *rest: Value) -> list[Value | None]:
    *state, flat = rest
    cell = "lstm" if op.kind == "LSTMForward" else PLAIN_CELLS[op["nonlineMode"]]
    size, directions = op["hidden_size"], 1 + op["bidirectional"]
    if with_rank(state[0], 3).shape[0] != op["num_layers"] * directions or op["num_layers"] > flat.size:
        raise ShapeError(f"a state of shape {state[0].shape} does not fit {op['num_layers']} layers")
    rows, shapes = GATES[cell] * size, list[Shape]()
    for depth in range(op["num_layers"]):
        features = size * directions if depth else x.shape[-1]
        shapes += [(rows, features), (rows, size), *[(rows,)] * (2 * op["bias"])] * directions
    arrays, each = _unpacked(flat, shapes), 2 + 2 * op["bias"]
    cells = [Weights(*arrays[start : start + each]) for start in range(0, len(arrays), each)]
    weights = [cells[start : start + directions] for start in range(0, len(cells), directions)]
    out, last = recurrent.layers(cell, x, tuple(state), weights)
    return [out, *last, None]
