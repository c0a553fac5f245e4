"""RNN, GRU and LSTM, unrolled over time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ....core.errors import ArgumentError
from ....core.values import Value
from ....ops.arithmetic import clip as clamp
from ....ops.rearrange import stack, swap_axes
from ....prims.broadcast import full
from ....prims.elementwise import add, less, mul, sub, tanh, where
from ....prims.matmul import MatMul
from ....prims.shape import permute, reshape
from ....prims.slicing import Split
from .table import OPERATORS, Operator, choose

_Activation: TypeAlias = Callable[[Value], Value]
_product = MatMul(False, True)


class _Weights(NamedTuple):
    """What one direction needs at each step."""

    recurrent: Value
    bias: Value | None
    peepholes: Value | None
    activations: Sequence[_Activation]


def _parts(x: Value, count: int, axis: int) -> tuple[Value, ...]:
    return Split(axis, (x.shape[axis] // count,) * count)(x)


def _entries(x: Value) -> list[Value]:
    return [reshape(part, x.shape[1:]) for part in _parts(x, x.shape[0], 0)]


def _plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else add(x, bias)


def _simple_cell(fed: Value, state: Sequence[Value], weights: _Weights, variant: int) -> list[Value]:
    return [weights.activations[0](add(fed, _plus(_product(state[0], weights.recurrent), weights.bias)))]


def _gru_cell(fed: Value, state: Sequence[Value], weights: _Weights, linear_before_reset: int) -> list[Value]:
    (hidden,), (gate, squash) = state, weights.activations
    fed_update, fed_reset, fed_new = _parts(fed, 3, 1)
    update, reset, new = _parts(_plus(_product(hidden, weights.recurrent), weights.bias), 3, 1)
    update, reset = gate(add(fed_update, update)), gate(add(fed_reset, reset))
    if linear_before_reset:
        new = mul(reset, new)
    else:
        bias = None if weights.bias is None else _parts(weights.bias, 3, 0)[2]
        new = _plus(_product(mul(reset, hidden), _parts(weights.recurrent, 3, 0)[2]), bias)
    return [add(mul(sub(1, update), squash(add(fed_new, new))), mul(update, hidden))]


def _lstm_cell(fed: Value, state: Sequence[Value], weights: _Weights, input_forget: int) -> list[Value]:
    (hidden, cell), (gate, squash_in, squash_out) = state, weights.activations
    sums = add(fed, _plus(_product(hidden, weights.recurrent), weights.bias))
    enter, leave, keep, new = _parts(sums, 4, 1)
    peeps = () if weights.peepholes is None else _parts(weights.peepholes, 3, 0)
    if peeps:
        enter, keep = add(enter, mul(peeps[0], cell)), add(keep, mul(peeps[2], cell))
    enter = gate(enter)
    cell = add(mul(sub(1, enter) if input_forget else gate(keep), cell), mul(enter, squash_in(new)))
    return [mul(gate(add(leave, mul(peeps[1], cell)) if peeps else leave), squash_out(cell)), cell]


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: add(mul(x, alpha), beta),
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: mul(tanh(mul(x, beta)), alpha),
}
_STANDARD = (
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "ThresholdedRelu",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
)
_PARAMETERS = {"affine": 2, "scaledtanh": 2, "hardsigmoid": 2, "leakyrelu": 1, "thresholdedrelu": 1, "elu": 1}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], limit: float | None, per_way: int
) -> list[_Activation]:
    """Alphas and betas are handed out in order to the functions that take them."""
    known = _ACTIVATIONS | {name.lower(): OPERATORS[name].function for name in _STANDARD}
    supplies = [("alpha", list(alphas)), ("beta", list(betas))]

    def bound(position: int, name: str) -> _Activation:
        taken = {key: left.pop(0) for key, left in supplies[: _PARAMETERS.get(name, 0)] if left}
        function = functools.partial(choose("an activation", name, known), **taken)
        # As in ONNX Runtime, an LSTM's third function gets its cell unclipped.
        return (
            function
            if limit is None or position % per_way == 2
            else lambda x: function(clamp(x, -limit, limit))
        )

    return [bound(position, name.lower()) for position, name in enumerate(names)]


def _unroll(
    step: Callable[[Value, Sequence[Value]], list[Value]],
    fed: Value,
    state: Sequence[Value],
    lengths: Value | None,
    backwards: bool,
) -> tuple[Value, ...]:
    """The hidden state at each time, and the last states. Past its length an example stands still."""
    times, outputs = list(enumerate(_entries(fed))), []
    for time, entry in reversed(times) if backwards else times:
        new = step(entry, state)
        if lengths is None:
            state = new
            outputs.append(new[0])
        else:
            active = less(time, reshape(lengths, (lengths.size, 1)))
            state = [where(active, now, before) for now, before in zip(new, state, strict=True)]
            outputs.append(where(active, new[0], 0))
    return stack(outputs[::-1] if backwards else outputs, 0), *state


def _register(name: str, cell: Callable[..., list[Value]], defaults: tuple[str, ...], variant: str) -> None:
    states = 2 if name == "LSTM" else 1

    def run(x: Value, w: Value, r: Value, *optional: Value | None, **attributes: Any) -> tuple[Value, ...]:
        bias, lengths, *initial, peepholes = (*optional, None, None, None, None, None)[:5]
        ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        directions = choose("direction", attributes.get("direction", "forward"), ways)
        if attributes.get("hidden_size", r.shape[2]) != r.shape[2] or len(directions) != r.shape[0]:
            raise ArgumentError("the weights do not fit hidden_size and direction")
        if batch_first := attributes.get("layout", 0):
            x, initial = swap_axes(x, 0, 1), [None if s is None else swap_axes(s, 0, 1) for s in initial]
        zeros = full((len(directions), x.shape[1], r.shape[2]), 0, x.dtype)
        functions = _activations(
            attributes.get("activations", defaults * len(directions)),
            attributes.get("activation_alpha", ()),
            attributes.get("activation_beta", ()),
            attributes.get("clip"),
            len(defaults),
        )
        results = []
        for way, backwards in enumerate(directions):
            biases = (None, None) if bias is None else _parts(_entries(bias)[way], 2, 0)
            own = functions[way * len(defaults) : (way + 1) * len(defaults)]
            weights = _Weights(
                _entries(r)[way], biases[1], None if peepholes is None else _entries(peepholes)[way], own
            )
            step = functools.partial(_step, cell, weights, attributes.get(variant, 0))
            state = [_entries(zeros if given is None else given)[way] for given in initial[:states]]
            results.append(
                _unroll(step, _plus(_product(x, _entries(w)[way]), biases[0]), state, lengths, backwards)
            )
        every, *last = zip(*results, strict=True)
        sequence = permute(stack(every, 1), (2, 0, 1, 3) if batch_first else (0, 1, 2, 3))
        return sequence, *[stack(state, 1 if batch_first else 0) for state in last]

    shared = {
        "activation_alpha",
        "activation_beta",
        "activations",
        "clip",
        "direction",
        "hidden_size",
        "layout",
    }
    OPERATORS[name] = Operator(run, frozenset({*shared, "output_sequence", variant}), True)


def _step(
    cell: Callable[..., list[Value]], weights: _Weights, variant: int, fed: Value, state: Sequence[Value]
) -> list[Value]:
    return cell(fed, state, weights, variant)


_register("RNN", _simple_cell, ("Tanh",), "")
_register("GRU", _gru_cell, ("Sigmoid", "Tanh"), "linear_before_reset")
_register("LSTM", _lstm_cell, ("Sigmoid", "Tanh", "Tanh"), "input_forget")
