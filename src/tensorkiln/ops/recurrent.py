"""Recurrent cells, and layers of them. Sequences are (time, batch, features).

Only the product with the previous state has to wait for the previous step. The product with the
input, and in the backward pass the gradients of both weights, are each one product over all steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import common_dtype
from ..core.values import Value, spec_of
from ..prims.activations import relu, sigmoid
from ..prims.bilinear import WithBias
from ..prims.broadcast import full, or_zeros, sum_to
from ..prims.elementwise import add, less, mul, sub, tanh, where
from ..prims.gather import CheckRange, positions
from ..prims.matmul import MatMul
from ..prims.pointwise import cast
from ..prims.shape import reshape
from ..prims.slicing import Concat, Split
from .whole import exported_whole

# The first three are plain cells with that activation.
Cell: TypeAlias = Literal["tanh", "relu", "identity", "lstm", "gru"]
# (hidden,), or (hidden, memory) for an LSTM.
State: TypeAlias = tuple[Value, ...]

# An LSTM's gates are input, forget, cell, output; a GRU's are reset, update, new.
GATES: dict[Cell, int] = {"tanh": 1, "relu": 1, "identity": 1, "lstm": 4, "gru": 3}

_times_transposed = MatMul(False, True)


class Weights(NamedTuple):
    """One layer in one direction. The matrices are (gates * hidden size, features)."""

    input: Value
    hidden: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None
    # (output size, hidden size), for an LSTM whose hidden state is smaller than its memory.
    projection: Value | None = None


def _parts(x: Value, count: int, axis: int) -> tuple[Value, ...]:
    return Split(axis, (x.shape[axis] // count,) * count)(x)


def _plus(x: Value, y: Value | None) -> Value:
    return x if y is None else add(x, y)


def _through_sigmoid(grad: Value, out: Value) -> Value:
    return mul(grad, mul(out, sub(1, out)))


def _through_tanh(grad: Value, out: Value) -> Value:
    return mul(grad, sub(1, mul(out, out)))


def _lstm_gates(sums: Value) -> tuple[Value, Value, Value, Value]:
    admit, forget, candidate, emit = _parts(sums, 4, 1)
    return sigmoid(admit), sigmoid(forget), tanh(candidate), sigmoid(emit)


def _gru_gates(fed: Value, sums: Value) -> tuple[Value, Value, Value, Value]:
    """The three gates, and the part of `sums` that the reset gate scales."""
    outer, inner = _parts(fed, 3, 1), _parts(sums, 3, 1)
    reset, update = sigmoid(add(outer[0], inner[0])), sigmoid(add(outer[1], inner[1]))
    return reset, update, tanh(add(outer[2], mul(reset, inner[2]))), inner[2]


@dataclass(frozen=True)
class Step(Composite[tuple[Value, ...]]):
    """`(fed, weight, bias, *state)` to `(sums, *new state)`, where `fed` is the input's product.

    `sums` is the state's product plus `fed`. A GRU must keep those two apart, so there it is the
    product plus `bias`, which no other cell reads.
    """

    multiple_results = True
    cell: Cell

    def decompose(self, fed: Value, weight: Value, bias: Value, *state: Value) -> tuple[Value, ...]:
        sums = add(_times_transposed(state[0], weight), bias if self.cell == "gru" else fed)
        if self.cell == "lstm":
            admit, forget, candidate, emit = _lstm_gates(sums)
            memory = add(mul(forget, state[1]), mul(admit, candidate))
            return sums, mul(emit, tanh(memory)), memory
        if self.cell == "gru":
            _, update, new, _ = _gru_gates(fed, sums)
            return sums, add(new, mul(update, sub(state[0], new)))
        if self.cell == "identity":
            return sums, add(sums, 0)
        return sums, tanh(sums) if self.cell == "tanh" else relu(sums)


@dataclass(frozen=True)
class StepGrad(Composite[tuple[Value, ...]]):
    """The elementwise part of a step's backward pass.

    It maps `(fed, sums, last part of the old state, *cotangents of the new state)` to the cotangent of
    `sums`; then for an LSTM that of the old memory, and for a GRU those of the old state and of `fed`.
    """

    multiple_results = True
    cell: Cell

    def decompose(self, fed: Value, sums: Value, old: Value, *grads: Value) -> tuple[Value, ...]:
        grad = grads[0]
        if self.cell == "lstm":
            admit, forget, candidate, emit = _lstm_gates(sums)
            squashed = tanh(add(mul(forget, old), mul(admit, candidate)))
            by_memory = add(grads[1], _through_tanh(mul(grad, emit), squashed))
            by_sums = Concat(1)(
                _through_sigmoid(mul(by_memory, candidate), admit),
                _through_sigmoid(mul(by_memory, old), forget),
                _through_tanh(mul(by_memory, admit), candidate),
                _through_sigmoid(mul(grad, squashed), emit),
            )
            return by_sums, mul(by_memory, forget)
        if self.cell == "gru":
            reset, update, new, scaled = _gru_gates(fed, sums)
            by_new = _through_tanh(mul(grad, sub(1, update)), new)
            shared = (
                _through_sigmoid(mul(by_new, scaled), reset),
                _through_sigmoid(mul(grad, sub(old, new)), update),
            )
            return Concat(1)(*shared, mul(by_new, reset)), mul(grad, update), Concat(1)(*shared, by_new)
        if self.cell == "tanh":
            return (_through_tanh(grad, tanh(sums)),)
        return (where(less(0, sums), grad, 0) if self.cell == "relu" else add(grad, 0),)


@dataclass(frozen=True)
class Sweep(Composite[tuple[Value, ...]]):
    """`Step` for each of `steps` blocks of rows of `fed`. The results are those of all steps, as taken."""

    multiple_results = True
    cell: Cell
    steps: int
    reverse: bool

    def _ordered(self, items: Sequence[Value]) -> Sequence[Value]:
        return items[::-1] if self.reverse else items

    def decompose(self, fed: Value, weight: Value, bias: Value, *state: Value) -> tuple[Value, ...]:
        step, results = Step(self.cell), list[Value]()
        for block in self._ordered(_parts(fed, self.steps, 0)):
            results += step(block, weight, bias, *state)
            state = tuple(results[-len(state) :])
        return tuple(results)

    def evaluate(self, args: Sequence[Any]) -> tuple[Value, ...]:
        # Sequences come in every length, and the plan of one step serves them all.
        return self.decompose(*args)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        first = 0 if self.cell == "gru" else 1
        return Kept(range(first, len(needed)), range(self.steps * (len(needed) - 2)))

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        fed, weight, bias, *first = args
        width, is_gru = 1 + len(first), self.cell == "gru"
        sums = out[::width]
        olds = [first, *[out[start + 1 : start + width] for start in range(0, len(out) - width, width)]]
        blocks = self._ordered(_parts(fed, self.steps, 0)) if is_gru else sums
        carried: list[Value | None] = [None] * len(first)
        by_sums, by_fed = list(sums), list(sums)
        for t in reversed(range(self.steps)):
            direct, *given = grad[t * width : (t + 1) * width]
            totals = [
                or_zeros(new, old) if later is None else _plus(later, new)
                for later, new, old in zip(carried, given, olds[t], strict=True)
            ]
            found = StepGrad(self.cell)(blocks[t], sums[t], olds[t][-1], *totals)
            by_sums[t] = _plus(found[0], direct)
            by_fed[t] = found[-1]
            by_hidden = MatMul()(by_sums[t], weight)
            carried = [add(by_hidden, found[1])] if is_gru else [by_hidden, *found[1:]]
        all_sums = Concat(0)(*self._ordered(by_sums))
        hiddens = self._ordered([old[0] for old in olds])
        return [
            Concat(0)(*self._ordered(by_fed)) if is_gru else all_sums,
            MatMul(True, False)(all_sums, Concat(0)(*hiddens)) if needed[1] else None,
            sum_to(all_sums, bias.shape) if is_gru and needed[2] else None,
            *carried,
        ]


def _check(cell: Cell, x: Value, state: State, weights: Weights) -> None:
    if cell not in GATES:
        raise ArgumentError(f"a recurrent cell must be one of {', '.join(GATES)}, not {cell!r}")
    if weights.input.ndim != 2 or weights.hidden.ndim != 2 or weights.input.shape[0] % GATES[cell]:
        raise ShapeError(
            f"{cell} cell: weights {weights.input.shape} are not (gates * hidden size, features)"
        )
    if weights.projection is not None and cell != "lstm":
        raise ArgumentError(f"{cell} cell: only an LSTM has a projection")
    (rows, features), batch = weights.input.shape, x.shape[-2]
    size = rows // GATES[cell]
    emitted = size if weights.projection is None else weights.hidden.shape[1]
    if x.shape[-1] != features:
        raise ShapeError(f"{cell} cell: input {x.shape} must have {features} features")
    wanted = [(batch, emitted), (batch, size)][: 1 + (cell == "lstm")]
    if (found := [part.shape for part in state]) != wanted:
        raise ShapeError(f"{cell} cell: input {x.shape} needs states of shapes {wanted}, not {found}")
    shapes = [(rows, features), (rows, emitted), (rows,), (rows,), (emitted, size)]
    for name, value, shape in zip(Weights._fields, weights, shapes, strict=True):
        if value is not None and value.shape != shape:
            raise ShapeError(f"{cell} cell: the {name} weights must have shape {shape}, not {value.shape}")
    given = [value for value in (x, *state, *weights) if value is not None]
    common_dtype(f"{cell} cell", list(map(spec_of, given)), dtypes.FLOATS)


def _feed(cell: Cell, rows: Value, weights: Weights) -> tuple[Value, Value]:
    """The operands `fed` and `bias` of `Step`."""
    outer, inner = weights.input_bias, weights.hidden_bias
    if cell != "gru" and inner is not None:
        outer, inner = _plus(inner, outer), None
    product = _times_transposed
    fed = product(rows, weights.input) if outer is None else WithBias(product)(rows, weights.input, outer)
    return fed, full((), 0, rows.dtype) if inner is None else inner


def _advance(cell: Cell, fed: Value, bias: Value, state: State, weights: Weights) -> State:
    _, hidden, *memory = Step(cell)(fed, weights.hidden, bias, *state)
    return hidden if weights.projection is None else _times_transposed(hidden, weights.projection), *memory


def step(cell: Cell, x: Value, state: State, weights: Weights) -> State:
    """The state after one input of shape (batch, features)."""
    if x.ndim != 2:
        raise ShapeError(f"{cell} cell: the input must be (batch, features), not {x.shape}")
    _check(cell, x, state, weights)
    return _advance(cell, *_feed(cell, x, weights), state, weights)


def sweep(
    cell: Cell, x: Value, state: State, weights: Weights, reverse: bool = False, lengths: Value | None = None
) -> tuple[Value, State]:
    """The hidden state at every step of one layer in one direction, and the last state.

    Past its own one of the integer `lengths`, a sequence keeps its state and gives zeros.
    """
    if x.ndim != 3 or not x.shape[0]:
        raise ShapeError(f"{cell} layer: the input must be (time, batch, features) with steps, not {x.shape}")
    _check(cell, x, state, weights)
    steps, batch, features = x.shape
    fed, bias = _feed(cell, reshape(x, (steps * batch, features)), weights)
    if lengths is None and weights.projection is None:
        results = Sweep(cell, steps, reverse)(fed, weights.hidden, bias, *state)
        outputs, state = list(results[1 :: 1 + len(state)]), results[-len(state) :]
    else:
        outputs, blocks = [], _parts(fed, steps, 0)
        running = None if lengths is None else _parts(_running(lengths, steps, batch), steps, 0)
        for t in range(steps)[:: -1 if reverse else 1]:
            new = _advance(cell, blocks[t], bias, state, weights)
            outputs.append(new[0] if running is None else where(running[t], new[0], 0))
            state = new if running is None else tuple(map(where, [running[t]] * 2, new, state))
    joined = Concat(0)(*(outputs[::-1] if reverse else outputs))
    return reshape(joined, (steps, batch, joined.shape[1])), state


def _running(lengths: Value, steps: int, batch: int) -> Value:
    """A column that says for each step and sequence whether the sequence is that long."""
    if lengths.shape != (batch,):
        raise ShapeError(f"recurrent layer: a batch of {batch} needs as many lengths, not {lengths.shape}")
    checked = cast(CheckRange(steps + 1, "recurrent layer: the sequence length")(lengths), dtypes.int32)
    return reshape(less(positions((steps, batch), 0), checked), (steps * batch, 1))


@exported_whole
def layers(
    cell: Cell,
    x: Value,
    state: State,
    weights: Sequence[Sequence[Weights]],
    between: Callable[[Value], Value] | None = None,
    lengths: Value | None = None,
) -> tuple[Value, State]:
    """The last layer's outputs and every layer's last state.

    `weights` is indexed by layer and direction; a second direction runs backwards, and its outputs are
    further features. Each part of a state is (layers * directions, batch, size). `between`, such as
    dropout, is applied to the input of every layer but the first.
    """
    count = sum(map(len, weights))
    if not count or any(part.ndim != 3 or part.shape[0] != count for part in state):
        shapes = [part.shape for part in state]
        raise ShapeError(f"{cell} layer: states must be ({count}, batch, size), not {shapes}")
    split = [[reshape(piece, piece.shape[1:]) for piece in _parts(part, count, 0)] for part in state]
    lasts: list[State] = []
    for depth, directions in enumerate(weights):
        if depth and between is not None:
            x = between(x)
        outputs = []
        for direction, own in enumerate(directions):
            first = tuple(pieces[len(lasts)] for pieces in split)
            output, last = sweep(cell, x, first, own, direction == 1, lengths)
            outputs.append(output)
            lasts.append(last)
        x = Concat(2)(*outputs) if len(outputs) > 1 else outputs[0]
    joined = [Concat(0)(*pieces) for pieces in zip(*lasts, strict=True)]
    return x, tuple(reshape(new, old.shape) for new, old in zip(joined, state, strict=True))
