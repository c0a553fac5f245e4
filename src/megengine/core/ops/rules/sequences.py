"""Recurrent layers and attention."""

import math
from typing import Any

from tensorkiln.core.dtypes import uint8
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.ops import recurrent
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Split

from .... import functional as F
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from .table import require, rule


def _cell(op: Any) -> Any:
    return "lstm" if isinstance(op, ops.LSTM | ops.LSTMCell) else op.nonlineMode.name.lower()


@rule(ops.RNNCell, ops.LSTMCell)
def _step(
    op: ops.OpDef,
    x: Tensor,
    w_ih: Tensor,
    b_ih: Tensor,
    h: Tensor,
    w_hh: Tensor,
    b_hh: Tensor,
    *memory: Tensor,
) -> list[Tensor]:
    """The new state; for an LSTM also a spare."""
    weights = recurrent.Weights(w_ih.value, w_hh.value, b_ih.flatten().value, b_hh.flatten().value)
    state = recurrent.step(_cell(op), x.value, tuple(part.value for part in (h, *memory)), weights)
    return [*map(wrap, state), *[F.zeros(0) for _ in memory]]


def _unpack(op: Any, flat: Tensor, features: int) -> list[list[recurrent.Weights]]:
    directions, hidden = 1 + bool(op.bidirectional), op.hidden_size
    rows = hidden * (4 if isinstance(op, ops.LSTM) else 1)
    widths = [features] * directions + [directions * hidden] * directions * (op.num_layers - 1)
    shapes = [shape for n in widths for shape in [(rows, n), (rows, hidden), *[(rows,)] * 2 * bool(op.bias)]]
    sizes, each = tuple(map(math.prod, shapes)), len(shapes) // len(widths)
    if sum(sizes) != flat.size:
        raise ShapeError(f"{op}: needs {sum(sizes)} weights, not shape {flat.shape}")
    parts = list(map(reshape, Split(0, sizes)(flat.flatten().value), shapes))
    cells = [recurrent.Weights(*parts[start : start + each]) for start in range(0, len(parts), each)]
    return [cells[start : start + directions] for start in range(0, len(cells), directions)]


@rule(ops.RNN, ops.LSTM)
def _layers(op: Any, x: Tensor, *rest: Tensor) -> list[Tensor]:
    """The output, the last state and a spare."""
    if isinstance(op, ops.LSTM):
        require(op, proj_size=(0,))
    *first, flat = rest
    training = op.fwd_mode == "TRAINING"
    output, last = recurrent.layers(
        _cell(op),
        x.value,
        tuple(part.value for part in first),
        _unpack(op, flat, x.value.shape[-1]),
        lambda between: F.dropout(wrap(between), op.dropout, training).value,
    )
    return [wrap(output), *map(wrap, last), F.zeros(0, dtype=uint8)]


@rule(ops.MultiHeadAttn)
def _attention(op: ops.MultiHeadAttn, q: Tensor, k: Tensor, v: Tensor, weights: Tensor, *rest: Tensor) -> Any:
    """The output, the attention weights and two spares. `rest` is the mask, then the two biases, if any."""
    require(op, input_order=(0,), attn_mask_type=("NO_MASK", "DEFAULT_MASK", "USER_DEFINED_MASK"))
    usual = math.sqrt(op.num_heads / (op.qproj_size or op.embeding_size))
    if not math.isclose(op.sm_scaler, usual, rel_tol=1e-6):
        raise ArgumentError(f"{op}: sm_scaler must be one over the root of a head's size, which is {usual}")
    options = {name: getattr(op, name) for name in ("add_zero_attn", "need_weights", "reslink", "training")}
    options |= {name: getattr(op, name) for role in "qkvo" for name in (f"{role}proj_size", f"{role}bias")}
    if op.tensor_combination_type in ("ONLY_MASK", "ALL"):
        options["attn_mask"] = rest[0]
    if op.tensor_combination_type in ("ONLY_BIASKV", "ALL"):
        options["bias_k"], options["bias_v"] = rest[-2:]
    sizes_and_rates = op.embeding_size, op.num_heads, op.attn_prob, op.out_prob
    out, shares = F.multi_head_attention(q, k, v, *sizes_and_rates, weights, **options)
    spare = F.zeros(0, dtype=uint8)
    return out, F.zeros(0) if shares is None else shares, spare, spare
