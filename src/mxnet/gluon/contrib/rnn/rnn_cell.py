"""Variational dropout, and an LSTM with a projected state."""

from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..._classic import classic
from ...rnn._cells import LSTMGates, StateInfo
from ...rnn._sequences import _format_sequence, _get_begin_state
from ...rnn.rnn_cell import BidirectionalCell, ModifierCell, RecurrentCell

__all__ = ["LSTMPCell", "VariationalDropoutCell"]


class VariationalDropoutCell(ModifierCell):
    """Dropout with the same mask at every step until `reset`. Of the states, only the first is dropped."""

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise ArgumentError(
                "a BidirectionalCell cannot be stepped; drop the states of the cells inside it"
            )
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def _dropped(self, F: Any, kind: str, x: Any) -> Any:
        rate = getattr(self, f"drop_{kind}")
        if not rate:
            return x
        if type(getattr(self, f"drop_{kind}_mask")) is not type(x):
            setattr(self, f"drop_{kind}_mask", F.Dropout(F.ones_like(x), p=rate))
        return x * getattr(self, f"drop_{kind}_mask")

    @classic
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        states = [self._dropped(F, "states", state) for state in states[:1]] + list(states[1:])
        output, states = self.base_cell._step(self._dropped(F, "inputs", inputs), states)
        return self._dropped(F, "outputs", output), states

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        inputs, axis, F, batch_size = _format_sequence(length, inputs, layout, True)  # noqa: N806
        states = _get_begin_state(self, F, begin_state, inputs, batch_size)
        if self.drop_inputs:
            inputs = F.Dropout(inputs, p=self.drop_inputs, axes=(axis,))
        outputs, states = self._with_base(
            self.base_cell.unroll, length, inputs, states, layout, True, valid_length
        )
        if self.drop_outputs:
            outputs = F.Dropout(outputs, p=self.drop_outputs, axes=(axis,))
        return _format_sequence(length, outputs, layout, merge_outputs)[0], states


class LSTMPCell(LSTMGates):
    """An LSTM cell whose output is projected down to `projection_size`."""

    def __init__(
        self, hidden_size: int, projection_size: int, i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros", h2h_bias_initializer: Any = "zeros", input_size: int = 0,
        prefix: str | None = None, params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._projection_size, self._input_size = hidden_size, projection_size, input_size
        rows = 4 * hidden_size
        self._make_weights(
            (rows, input_size), (rows, projection_size), i2h_weight_initializer, h2h_weight_initializer
        )
        self.h2r_weight = self._parameter(
            "h2r_weight", (projection_size, hidden_size), h2r_weight_initializer
        )
        self._make_biases(i2h_bias_initializer, h2h_bias_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def _details(self) -> str:
        return f" -> {self._projection_size}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [
            {"shape": (batch_size, n), "__layout__": "NC"} for n in (self._projection_size, self._hidden_size)
        ]

    @classic
    def hybrid_forward(  # type: ignore[override]
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Any:
        i2h = self._linear(F, "i2h", inputs, i2h_weight, i2h_bias)
        hidden, memory = self._advance(
            F, i2h, self._linear(F, "h2h", states[0], h2h_weight, h2h_bias), states
        )
        output = F.FullyConnected(
            hidden, h2r_weight, no_bias=True, num_hidden=self._projection_size, name=self._named("h2r")
        )
        return output, [output, memory]
