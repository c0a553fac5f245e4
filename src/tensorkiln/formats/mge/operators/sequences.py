"""Recurrent layers and attention."""

import math

from ....core.errors import ShapeError
from ....core.values import Shape, Value
from ....ops import attention, rearrange, recurrent
from ....ops.recurrent import GATES, Cell, Weights
from ....prims.elementwise import add
from ....prims.matmul import MatMul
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


_PLAIN_ATTENTION = {
    "attn_mask_type": (0, 1, 3),
    "tensor_combination_type": (0, 1),
    **dict.fromkeys(("input_order", "add_zero_attn", "attn_prob", "out_prob"), (0,)),
    **{f"{part}proj_size": range(1, 1 << 32) for part in "qkvo"},
}


@operator("MultiHeadAttn", "MultiHeadAttn", (4, 5), 4, False, **_PLAIN_ATTENTION)
def _attend(
    op: Operator, query: Value, key: Value, value: Value, flat: Value, *masks: Value
) -> list[Value | None]:
    """`flat` holds the four (in, out) matrices, and then their biases."""
    sizes, heads = [op[f"{part}proj_size"] for part in "qkvo"], op["num_heads"]
    features = [*[with_rank(x, 3).shape[2] for x in (query, key, value)], sizes[2]]
    biases = [(size * op[f"{part}bias"],) for part, size in zip("qkvo", sizes, strict=True)]
    parts = _unpacked(flat, [*zip(features, sizes, strict=True), *biases])

    def project(index: int, x: Value) -> Value:
        out = MatMul()(rearrange.flatten(x, 0, 1), parts[index])
        out = add(out, parts[4 + index]) if parts[4 + index].size else out
        return reshape(out, (*x.shape[:2], sizes[index]))

    q, k, v = (attention.split_heads(project(index, x), heads) for index, x in enumerate((query, key, value)))
    added = [reshape(m, (query.shape[0], heads, *m.shape[1:])) if m.ndim == 3 else m for m in masks]
    mixed, weights = attention.attend(q, k, v, *added, scale=op["sm_scaler"])
    out = project(3, attention.merge_heads(mixed))
    return [add(out, query) if op["reslink"] else out, rearrange.flatten(weights, 0, 1), None, None]
