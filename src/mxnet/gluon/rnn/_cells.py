"""Cells that compute one step of a recurrent network."""

from collections.abc import Callable
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import ndarray
from .._classic import classic
from ..block import Block, HybridBlock
from ..nn import LeakyReLU
from ..parameter import Parameter
from ._sequences import _format_sequence, _get_begin_state, _mask_sequence_variable_length

StateInfo = list[dict[str, Any]]


class RecurrentCell(Block):
    """Base of cells, which map one step's input and states to an output and new states."""

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Forget the sequence so far, before another is begun."""
        self._init_counter = self._counter = -1
        for cell in self._children.values():
            if isinstance(cell, RecurrentCell):
                cell.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape and layout of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @classic
    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> Any:
        """The first states, each made by `func`."""
        if self._modified:
            raise ArgumentError(
                "this cell is inside a modifier such as ZoneoutCell; call the modifier instead"
            )
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(
                func(name=f"{self._prefix}begin_state_{self._init_counter}", **{**(info or {}), **kwargs})
            )
        return states

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """The outputs over `length` steps, and the last states.

        With `valid_length`, outputs after each example's end are zero, and its states are those at its end.
        """
        self.reset()
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)  # noqa: N806
        states = _get_begin_state(self, F, begin_state, steps, batch_size)
        outputs, history = [], []
        for step in steps:
            output, states = self._step(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is None:
            return _format_sequence(length, outputs, layout, merge_outputs)[0], states
        states = [
            F.SequenceLast(F.stack(*state, axis=0), sequence_length=valid_length, use_sequence_length=True)
            for state in zip(*history, strict=True)
        ]
        masked = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, True)
        return _format_sequence(length, masked, layout, merge_outputs)[0], states

    def _step(self, step: Any, states: Any) -> tuple[Any, Any]:
        output, states = self(step, states)
        return output.as_nd_ndarray(), [
            s.as_nd_ndarray() if hasattr(s, "as_nd_ndarray") else s for s in states
        ]

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        if isinstance(activation, LeakyReLU):
            return F.LeakyReLU(inputs, act_type="leaky", slope=activation._alpha, **kwargs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)

    def forward(self, inputs: Any, states: Any) -> Any:
        self._counter += 1
        return super().forward(inputs, states)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """Base of cells that can be hybridized."""


class GatedCell(HybridRecurrentCell):
    """A cell whose gates are sums of a linear function of the input and one of the state."""

    _gates = 1
    _hidden_size: int

    def _parameter(self, name: str, shape: tuple[int, ...], init: Any) -> Parameter:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True)

    def _make_weights(self, i2h: tuple[int, ...], h2h: tuple[int, ...], i2h_init: Any, h2h_init: Any) -> None:
        self.i2h_weight = self._parameter("i2h_weight", i2h, i2h_init)
        self.h2h_weight = self._parameter("h2h_weight", h2h, h2h_init)

    def _make_biases(self, i2h_init: Any, h2h_init: Any) -> None:
        self.i2h_bias = self._parameter("i2h_bias", self.i2h_weight.shape[:1], i2h_init)
        self.h2h_bias = self._parameter("h2h_bias", self.h2h_weight.shape[:1], h2h_init)

    def _make_dense(self, hidden_size: int, input_size: int, *initializers: Any) -> None:
        self._hidden_size, self._input_size = hidden_size, input_size
        rows = self._gates * hidden_size
        self._make_weights((rows, input_size), (rows, hidden_size), *initializers[:2])
        self._make_biases(*initializers[2:])

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"}]

    def _named(self, part: str) -> str:
        return f"t{self._counter}_{part}"

    def _linear(self, F: Any, source: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.FullyConnected(
            x, weight, bias, num_hidden=self._gates * self._hidden_size, name=self._named(source)
        )

    def _split(self, F: Any, gates: Any, name: str) -> Any:
        return F.SliceChannel(gates, num_outputs=self._gates, name=self._named(name))

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        """The new states, of which the first is the output."""
        raise NotImplementedError

    @classic
    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        i2h = self._linear(F, "i2h", inputs, i2h_weight, i2h_bias)
        states = self._advance(F, i2h, self._linear(F, "h2h", states[0], h2h_weight, h2h_bias), states)
        return states[0], states

    def _details(self) -> str:
        return ""

    def __repr__(self) -> str:
        shape = self.i2h_weight.shape
        return f"{type(self).__name__}({shape[1] or None} -> {shape[0]}{self._details()})"


class PlainGate(GatedCell):
    _activation: Any

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        return [self._get_activation(F, i2h + h2h, self._activation, name=self._named("out"))]


class LSTMGates(GatedCell):
    """Gates in the order input, forget, cell, output."""

    _gates = 4
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return super().state_info(batch_size) + super().state_info(batch_size)

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        admit, keep, candidate, emit = (
            self._get_activation(
                F,
                gate,
                self._activation if letter == "c" else self._recurrent_activation,
                name=self._named(letter),
            )
            for letter, gate in zip("ifco", self._split(F, i2h + h2h, "slice"), strict=True)
        )
        memory = F.elemwise_add(keep * states[1], admit * candidate, name=self._named("state"))
        return [
            F.elemwise_mul(emit, self._get_activation(F, memory, self._activation), name=self._named("out")),
            memory,
        ]


class GRUGates(GatedCell):
    """Gates in the order reset, update, new."""

    _gates = 3
    _activation: Any = "tanh"

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        x, h = self._split(F, i2h, "i2h_slice"), self._split(F, h2h, "h2h_slice")
        reset, update = (
            F.sigmoid(x[0] + h[0], name=self._named("r_act")),
            F.sigmoid(x[1] + h[1], name=self._named("z_act")),
        )
        candidate = self._get_activation(F, x[2] + reset * h[2], self._activation, name=self._named("h_act"))
        return [F.elemwise_add((1 - update) * candidate, update * states[0], name=self._named("out"))]


class RNNCell(PlainGate):
    """An Elman cell."""

    def __init__(
        self, hidden_size: int, activation: Any = "tanh", i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros", input_size: int = 0, prefix: str | None = None,
        params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        self._activation = activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._make_dense(hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer)

    def _alias(self) -> str:
        return "rnn"

    def _details(self) -> str:
        return f", {self._activation}"


class LSTMCell(LSTMGates):
    """A long short-term memory cell. Its states are the output and the memory."""

    def __init__(
        self, hidden_size: int, i2h_weight_initializer: Any = None, h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros", h2h_bias_initializer: Any = "zeros", input_size: int = 0,
        prefix: str | None = None, params: Any = None, activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._make_dense(hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer)

    def _alias(self) -> str:
        return "lstm"


class GRUCell(GRUGates):
    """A gated recurrent unit, whose reset gate applies after the product with the state."""

    def __init__(
        self, hidden_size: int, i2h_weight_initializer: Any = None, h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros", h2h_bias_initializer: Any = "zeros", input_size: int = 0,
        prefix: str | None = None, params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._make_dense(hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer)

    def _alias(self) -> str:
        return "gru"
