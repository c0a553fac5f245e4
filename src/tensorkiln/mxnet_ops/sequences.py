"""Recurrent layers, and losses over sequences."""

import math
from typing import Any, Literal

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.values import Shape, Value
from ..ops import ctc, recurrent
from ..ops.dropout import dropout
from ..ops.indexing import take
from ..prims import elementwise as e
from ..prims.broadcast import Sum, full
from ..prims.gather import positions
from ..prims.pointwise import cast
from ..prims.reduce import CumSum
from ..prims.shape import reshape
from ..prims.slicing import Split
from ..prims.softmax import LogSoftmax
from .table import Attributes, Run, from_data, operator

_CELLS: dict[str, recurrent.Cell] = {"rnn_relu": "relu", "rnn_tanh": "tanh", "lstm": "lstm", "gru": "gru"}


def _parameter_shapes(
    features: int, mode: str, size: int, layers: int, directions: int, projection: int | None
) -> list[Shape]:
    """The parts of the flat vector: all matrices by layer and direction, then all biases."""
    rows, emitted = recurrent.GATES[_CELLS[mode]] * size, projection or size
    shapes: list[Shape] = []
    for layer in range(layers):
        own: list[Shape] = [
            (rows, directions * emitted if layer else features),
            (rows, emitted),
            (emitted, size),
        ]
        shapes += own[: 3 if projection else 2] * directions
    return shapes + [(rows,)] * (2 * layers * directions)


def _rnn_shapes(a: Attributes, shape: Shape) -> dict[str, Shape]:
    size, layers, directions = a["state_size"], a["num_layers"], 1 + a["bidirectional"]
    parts = _parameter_shapes(shape[2], a["mode"], size, layers, directions, a["projection_size"])
    return {
        "parameters": (sum(map(math.prod, parts)),),
        "state": (layers * directions, shape[1], a["projection_size"] or size),
        "state_cell": (layers * directions, shape[1], size),
        "sequence_length": (shape[1],),
    }


def _rnn_inputs(a: Attributes) -> list[str]:
    extras = ["state_cell"] * (a["mode"] == "lstm") + ["sequence_length"] * a["use_sequence_length"]
    return ["data", "parameters", "state", *extras]


def _rnn_outputs(a: Attributes) -> tuple[str, ...]:
    return ("output", "state_output", "statecell_output")[
        : 2 + (a["mode"] == "lstm") if a["state_outputs"] else 1
    ]


@operator("RNN _npx_rnn", inputs=_rnn_inputs, outputs=_rnn_outputs, shapes=from_data(_rnn_shapes))
def rnn(
    data: Value,
    parameters: Value,
    state: Value,
    state_cell: Value | None = None,
    sequence_length: Value | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["gru", "lstm", "rnn_relu", "rnn_tanh"],
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    run: Run,
) -> tuple[Value, ...]:
    if lstm_state_clip_min is not None or lstm_state_clip_max is not None:
        raise ArgumentError("clipping the state is not supported, as on the original's CPU")
    if mode != "lstm":  # Inputs come by position, and only an LSTM has the fourth.
        state_cell, sequence_length = None, state_cell
    if data.ndim != 3:
        raise ShapeError(f"the input must be (time, batch, features), not {data.shape}")
    directions = 1 + bidirectional
    shapes = _parameter_shapes(data.shape[2], mode, state_size, num_layers, directions, projection_size)
    sizes = tuple(map(math.prod, shapes))
    if parameters.size != sum(sizes):
        raise ShapeError(
            f"an input of shape {data.shape} needs {sum(sizes)} parameters, not {parameters.size}"
        )
    parts = list(map(reshape, Split(0, sizes)(reshape(parameters, (parameters.size,))), shapes))
    count, matrices = num_layers * directions, 3 if projection_size else 2
    cells = []
    for at in range(count):
        own, biases = parts[at * matrices : (at + 1) * matrices], parts[count * matrices + 2 * at :]
        cells.append(recurrent.Weights(own[0], own[1], biases[0], biases[1], *own[2:]))
    out, last = recurrent.layers(
        _CELLS[mode],
        data,
        (state,) if state_cell is None else (state, state_cell),
        [cells[at : at + directions] for at in range(0, count, directions)],
        (lambda x: dropout(x, p, run.stream.next_key())) if p and run.training else None,
        None if sequence_length is None else cast(sequence_length, dtypes.int32),
    )
    return (out, *last) if state_outputs else (out,)


def _ctc_inputs(a: Attributes) -> list[str]:
    return ["data", "label"] + [f"{name}_lengths" for name in ("data", "label") if a[f"use_{name}_lengths"]]


@operator(
    "CTCLoss ctc_loss _contrib_CTCLoss _contrib_ctc_loss _npx_ctc_loss",
    inputs=_ctc_inputs,
    outputs=("output0",),
    hidden=1,
)
def ctc_loss(
    data: Value,
    label: Value,
    data_lengths: Value | None = None,
    label_lengths: Value | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Value:
    """Without lengths, labels are padded with 0 if the blank is first, and with -1 if it is last."""
    if data.ndim != 3 or label.ndim != 2:
        raise ShapeError(
            f"(time, batch, classes) and (batch, labels) are needed, not {data.shape}, {label.shape}"
        )
    if not use_data_lengths:
        data_lengths, label_lengths = None, data_lengths
    (steps, batch, classes), labels = data.shape, cast(label, dtypes.int32)
    if label_lengths is None:
        padding = CumSum(1)(cast(e.equal(labels, 0 if blank_label == "first" else -1), dtypes.int32))
        label_lengths = reshape(Sum((1,))(cast(e.equal(padding, 0), dtypes.int32)), label.shape[:1])
    durations = (
        full((batch,), steps, dtypes.int32) if data_lengths is None else cast(data_lengths, dtypes.int32)
    )
    blank = 0 if blank_label == "first" else classes - 1
    loss = ctc.ctc_loss(LogSoftmax((2,))(data), durations, labels, cast(label_lengths, dtypes.int32), blank)
    # Labels that cannot fit cost nothing, so that one bad example does not end training.
    return e.where(e.equal(loss, math.inf), 0, loss)


@operator("_contrib_hawkesll", outputs=("output", "out_state"))
def hawkes_log_likelihood(
    lda: Value,
    alpha: Value,
    beta: Value,
    state: Value,
    lags: Value,
    marks: Value,
    valid_length: Value,
    max_time: Value,
) -> tuple[Value, Value]:
    """Independent Hawkes processes with exponential decay, one per mark, and their memory at `max_time`."""
    if lda.ndim != 2 or lags.ndim != 2 or state.shape != lda.shape or marks.shape != lags.shape:
        raise ShapeError(
            f"rates {lda.shape}, state {state.shape}, lags {lags.shape}, marks {marks.shape} do not fit"
        )
    column: Any = lda.shape[0], 1
    counts, left = reshape(cast(valid_length, dtypes.int32), column), reshape(max_time, column)

    def waited(memory: Value, gap: Value) -> tuple[Value, Value]:
        """The memory after a time with no event, and the expected number of events in it."""
        later = e.mul(memory, e.exp(e.neg(e.mul(beta, gap))))
        return later, e.add(e.mul(lda, gap), e.mul(alpha, e.sub(memory, later)))

    found = full(lda.shape, 0, lda.dtype)
    for step in range(lags.shape[1]):
        index, happened = (slice(None), slice(step, step + 1)), e.less(step, counts)
        gap = e.where(happened, take(lags, index), 0)
        marked = e.bitwise_and(
            happened, e.equal(cast(take(marks, index), dtypes.int32), positions(lda.shape, 1))
        )
        state, expected = waited(state, gap)
        intensity = e.where(marked, e.add(lda, e.mul(e.mul(alpha, beta), state)), 1)
        found, left = e.add(found, e.sub(e.log(intensity), expected)), e.sub(left, gap)
        state = e.add(state, cast(marked, state.dtype))
    state, expected = waited(state, left)
    return reshape(Sum((1,))(e.sub(found, expected)), column[:1]), state
