"""Recurrent cells and layers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Value
from tensorkiln.ops import recurrent
from tensorkiln.prims import pointwise
from tensorkiln.prims.shape import permute, reshape
from tensorkiln.prims.slicing import Split

from ..core.tensor.promotion import as_value
from ..functional.layer_arguments import choice, with_rank
from ..functional.nn import dropout
from ..functional.tensor import zeros
from ..tensor import Tensor, wrap
from . import init
from .module import Module


def _activation(nonlinearity: Any) -> recurrent.Cell:
    return cast(recurrent.Cell, choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu", "identity")))


def _draw_parameters(module: Module, hidden_size: int) -> None:
    bound = 1 / math.sqrt(hidden_size)
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def _operands(weight: Tensor, *tensors: Any) -> tuple[Value, ...]:
    return tuple(pointwise.cast(as_value(tensor), weight.value.dtype) for tensor in tensors)


def _pair(hx: Any) -> Sequence[Tensor]:
    if not isinstance(hx, list | tuple) or len(hx) != 2:
        raise ArgumentError(f"LSTM: hx must be a pair of tensors (h, c), not {type(hx).__name__}")
    return hx


class RNNCellBase(Module):
    """The weights of a cell with `num_chunks` gates."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool, num_chunks: int) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ArgumentError(f"a recurrent cell needs positive sizes, not {input_size} and {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.gate_hidden_size = rows = num_chunks * hidden_size
        self.weight_ih = init.new_parameter((rows, input_size))
        self.weight_hh = init.new_parameter((rows, hidden_size))
        # Without biases, checkpoints still hold them, as buffers of zeros.
        self.bias_ih = init.new_parameter((rows,)) if bias else zeros((rows,))
        self.bias_hh = init.new_parameter((rows,)) if bias else zeros((rows,))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within `1 / sqrt(hidden_size)` of zero."""
        _draw_parameters(self, self.hidden_size)

    def _step(self, cell: recurrent.Cell, inp: Tensor, state: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        (x,) = _operands(self.weight_ih, inp)
        shape = with_rank(type(self).__name__, x, 2).shape[0], self.hidden_size
        old = _operands(self.weight_ih, *[zeros(shape) if part is None else part for part in state])
        weights = _operands(self.weight_ih, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return tuple(map(wrap, recurrent.step(cell, x, old, recurrent.Weights(*weights))))

    @abstractmethod
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The state after a (batch, features) input, from the state `hx` or from zeros."""


class RNNCell(RNNCellBase):
    """One step of `h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        _activation(nonlinearity)
        super().__init__(input_size, hidden_size, bias, num_chunks=1)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_activation(self.nonlinearity), input, [hx])[0]


class LSTMCell(RNNCellBase):
    """One step of a long short-term memory with state (h, c). Its gates are input, forget, cell, output."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size, bias, num_chunks=4)

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        return self._step("lstm", input, [None, None] if hx is None else _pair(hx))


class RNNBase(Module):
    """Layers of cells over (time, batch, features) sequences, or (batch, time, features) if `batch_first`.

    All weights are in `_flatten_weights`. The cells in `cells` only give their sizes, though as in
    MegEngine they have parameters of their own, which checkpoints hold.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        if isinstance(dropout, bool | str) or not 0 <= dropout <= 1:
            raise ArgumentError(f"dropout must be a probability from 0 to 1, not {dropout!r}")
        if num_layers < 1 or not 0 <= proj_size < hidden_size:
            raise ArgumentError(
                f"num_layers ({num_layers}) must be positive, and proj_size ({proj_size}) "
                f"at least 0 and below hidden_size ({hidden_size})"
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.num_directions = bidirectional, 2 if bidirectional else 1
        self.proj_size = proj_size
        self.cells = [[self.create_cell(i) for _ in range(self.num_directions)] for i in range(num_layers)]
        shapes = [shape for layer in self.cells for cell in layer for shape in self._shapes(cell)]
        rows = self.cells[0][0].gate_hidden_size
        self._flatten_weights = init.new_parameter((rows, sum(map(math.prod, shapes)) // rows))
        if proj_size:
            self._projections = init.new_parameter((num_layers * self.num_directions, proj_size, hidden_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within `1 / sqrt(hidden_size)` of zero."""
        _draw_parameters(self, self.hidden_size)

    def _layer_input_size(self, layer: int) -> int:
        return self.num_directions * (self.proj_size or self.hidden_size) if layer else self.input_size

    def _zero_state(self, batch_size: int, size: int) -> Tensor:
        return zeros((self.num_layers * self.num_directions, batch_size, size))

    def _shapes(self, cell: RNNCellBase) -> list[tuple[int, ...]]:
        """The parts of `_flatten_weights` that belong to one cell."""
        rows = cell.gate_hidden_size
        matrices = [(rows, cell.input_size), (rows, self.proj_size or self.hidden_size)]
        return [*matrices, *[(rows,)] * (2 if self.bias else 0)]

    def _weights(self) -> list[list[recurrent.Weights]]:
        shapes = [shape for layer in self.cells for cell in layer for shape in self._shapes(cell)]
        flat, count = self._flatten_weights.value, self.num_layers * self.num_directions
        pieces = Split(0, tuple(map(math.prod, shapes)))(reshape(flat, (flat.size,)))
        parts, each = list(map(reshape, pieces, shapes)), len(shapes) // count
        found = [recurrent.Weights(*parts[start : start + each]) for start in range(0, len(parts), each)]
        if self.proj_size:
            found = [own._replace(projection=self._projections[i].value) for i, own in enumerate(found)]
        return [found[start : start + self.num_directions] for start in range(0, count, self.num_directions)]

    def _between_layers(self, x: Value) -> Value:
        if self.dropout == 1:
            return (wrap(x) * 0).value
        return dropout(wrap(x), self.dropout).value

    def _run(self, cell: recurrent.Cell, inp: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
        x, *first = _operands(self._flatten_weights, inp, *state)
        between = self._between_layers if self.training and self.dropout else None
        output, last = recurrent.layers(cell, x, tuple(first), self._weights(), between)
        return wrap(output), *map(wrap, last)

    @abstractmethod
    def create_cell(self, layer: int) -> RNNCellBase:
        """A cell for layer number `layer`."""

    @abstractmethod
    def init_hidden(self, batch_size: int) -> Any:
        """The state of zeros."""

    @abstractmethod
    def get_output_from_hidden(self, hx: Any) -> Tensor:
        """The part of a state that is also the output."""

    @abstractmethod
    def apply_op(self, input: Tensor, hx: Any) -> tuple[Tensor, Any]:
        """`forward` for a (time, batch, features) input and a given state."""

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at every step, and the last state as (layers * directions, batch, size)."""
        x = as_value(input)
        if x.ndim != 3:
            raise ShapeError(f"{type(self).__name__}: the input must have 3 axes, but has shape {x.shape}")
        if self.batch_first:
            x = permute(x, (1, 0, 2))
        output, last = self.apply_op(wrap(x), self.init_hidden(x.shape[1]) if hx is None else hx)
        return output.transpose(1, 0, 2) if self.batch_first else output, last


class RNN(RNNBase):
    """Layers of `RNNCell`. It takes the arguments of `RNNBase`, and `nonlinearity` by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.nonlinearity = kwargs.pop("nonlinearity", "tanh")
        super().__init__(*args, **kwargs)
        if self.proj_size:
            raise ArgumentError("RNN: only an LSTM takes proj_size")

    def create_cell(self, layer: int) -> RNNCell:
        return RNNCell(self._layer_input_size(layer), self.hidden_size, self.bias, self.nonlinearity)

    def init_hidden(self, batch_size: int) -> Tensor:
        return self._zero_state(batch_size, self.hidden_size)

    def get_output_from_hidden(self, hx: Tensor) -> Tensor:
        return hx

    def apply_op(self, input: Tensor, hx: Tensor) -> tuple[Tensor, Tensor]:
        output, hidden = self._run(_activation(self.nonlinearity), input, [hx])
        return output, hidden


class LSTM(RNNBase):
    """Layers of `LSTMCell`. It takes the arguments of `RNNBase`, and its state is (h, c)."""

    def create_cell(self, layer: int) -> LSTMCell:
        return LSTMCell(self._layer_input_size(layer), self.hidden_size, self.bias)

    def init_hidden(self, batch_size: int) -> tuple[Tensor, Tensor]:
        hidden = self._zero_state(batch_size, self.proj_size or self.hidden_size)
        return hidden, self._zero_state(batch_size, self.hidden_size)

    def get_output_from_hidden(self, hx: Sequence[Tensor]) -> Tensor:
        return hx[0]

    def apply_op(self, input: Tensor, hx: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, hidden, memory = self._run("lstm", input, _pair(hx))
        return output, (hidden, memory)
