"""Cells made of other cells, and the fused one that stands for a whole stack."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from tensorkiln.core.errors import ArgumentError, ShapeError

from .. import initializer as init
from .. import ndarray as nd
from .. import symbol as sym
from ._cells import BaseRNNCell, GRUCell, LSTMCell, RNNCell, Step, Weights, as_sequence

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "FusedRNNCell",
    "ModifierCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]


class _Container(BaseRNNCell):
    def __init__(self, params: Any) -> None:
        super().__init__("", params)
        self._override_cell_params = params is not None
        self._cells: list[Any] = []

    def _adopt(self, cell: Any) -> None:
        self._cells.append(cell)
        if self._override_cell_params:
            cell.params._params.update(self.params._params)
        self.params._params.update(cell.params._params)

    def _with_states(self, states: Any) -> Iterator[tuple[Any, list[Any]]]:
        remaining = iter(states)
        for cell in self._cells:
            yield cell, list(itertools.islice(remaining, len(cell.state_info)))

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Any = sym.zeros, **kwargs: Any) -> list[Any]:
        return [state for cell in self._cells for state in cell.begin_state(func=func, **kwargs)]

    def unpack_weights(self, args: Weights) -> Weights:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: Weights) -> Weights:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return args


class SequentialRNNCell(_Container):
    """A stack of cells."""

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)

    def add(self, cell: Any) -> None:
        self._adopt(cell)

    def __call__(self, inputs: Any, states: Any) -> Step:
        following = []
        for cell, own in self._with_states(states):
            inputs, new = cell(inputs, own)
            following += new
        return inputs, following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        self.reset()
        following = []
        for at, (cell, own) in enumerate(
            self._with_states(self.begin_state() if begin_state is None else begin_state), 1
        ):
            inputs, new = cell.unroll(
                length, inputs, own, layout, merge_outputs if at == len(self._cells) else None
            )
            following += new
        return inputs, following


class BidirectionalCell(_Container):
    """Runs one cell forwards and one backwards, and joins their outputs."""

    def __init__(self, l_cell: Any, r_cell: Any, params: Any = None, output_prefix: str = "bi_") -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        self.reset()
        steps = as_sequence(length, inputs, layout, False)
        (left, first), (right, last) = self._with_states(
            self.begin_state() if begin_state is None else begin_state
        )
        forwards, first = left.unroll(length, steps, first, layout, False)
        backwards, last = right.unroll(length, steps[::-1], last, layout, False)
        pairs = enumerate(zip(forwards, backwards[::-1], strict=True))
        outputs = [sym.Concat(*pair, dim=1, name=f"{self._output_prefix}t{at}") for at, pair in pairs]
        if not merge_outputs:
            return outputs, [first, last]
        return sym.identity(as_sequence(length, outputs, layout, True), name=f"{self._output_prefix}out"), [
            first,
            last,
        ]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: Any = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Any, states: Any) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        inputs = as_sequence(length, inputs, layout, merge_outputs)
        return (
            self(inputs, []) if isinstance(inputs, sym.Symbol) else super().unroll(length, inputs, [], layout)
        )


class ModifierCell(_Container):
    """The base of cells that wrap one other, and use its parameters."""

    def __init__(self, base_cell: Any) -> None:
        super().__init__(base_cell.params)
        self.base_cell, self._cells, base_cell._modified = base_cell, [base_cell], True

    def begin_state(self, func: Any = sym.zeros, **kwargs: Any) -> list[Any]:
        self.base_cell._modified = False
        states = super().begin_state(kwargs.pop("init_sym", func), **kwargs)
        self.base_cell._modified = True
        return states


class ZoneoutCell(ModifierCell):
    """In training, keeps each number of the last output and states with those probabilities."""

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if isinstance(base_cell, FusedRNNCell | BidirectionalCell):
            raise ArgumentError(f"zoneout needs a cell that can be stepped, not a {type(base_cell).__name__}")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Any, states: Any) -> Step:
        def mixed(new: Any, old: Any, p: float) -> Any:
            return (
                sym.where(
                    sym.Dropout(sym.ones_like(new), p=p), new, sym.zeros_like(new) if old is None else old
                )
                if p
                else new
            )

        output, following = self.base_cell(inputs, states)
        self.prev_output = mixed(output, self.prev_output, self.zoneout_outputs)
        return self.prev_output, [
            mixed(new, old, self.zoneout_states) for new, old in zip(following, states, strict=True)
        ]


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Any, states: Any) -> Step:
        output, states = self.base_cell(inputs, states)
        return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual"), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        self.reset()
        outputs, states = self.base_cell.unroll(
            length, inputs, self.begin_state() if begin_state is None else begin_state, layout, merge_outputs
        )
        merged = isinstance(outputs, sym.Symbol)
        inputs = as_sequence(length, inputs, layout, merged)
        pairs = [(outputs, inputs)] if merged else zip(outputs, inputs, strict=True)
        sums = [sym.elemwise_add(y, x, name=f"{y.name}_plus_residual") for y, x in pairs]
        return sums[0] if merged else sums, states


class FusedRNNCell(BaseRNNCell):
    """Layers of `mode` ("lstm", "gru", "rnn_tanh" or "rnn_relu") as one operator with one weight vector."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._directions, self._dropout, self._get_next_state = (
            "lr" if bidirectional else "l",
            dropout,
            get_next_state,
        )
        self._parameter = self.params.get(
            "parameters", init=init.FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        )

    @property
    def state_info(self) -> list[Any]:
        shape = len(self._directions) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    @property
    def _gate_names(self) -> Any:
        return {"lstm": LSTMCell._gates, "gru": GRUCell._gates}.get(self._mode, ("",))

    def _shapes(self, input_size: int) -> dict[str, tuple[int, ...]]:
        """Each part of the vector, in order."""
        shapes, size = {}, self._num_hidden
        for kind, layer, way, group, gate in itertools.product(
            ("weight", "bias"), range(self._num_layers), self._directions, ("i2h", "h2h"), self._gate_names
        ):
            columns = size if group == "h2h" else size * len(self._directions) if layer else input_size
            shapes[f"{self._prefix}{way}{layer}_{group}{gate}_{kind}"] = (size, columns)[
                : 1 + (kind == "weight")
            ]
        return shapes

    def unpack_weights(self, args: Weights) -> Weights:
        args, start = dict(args), 0
        vector = args.pop(self._parameter.name)
        fixed = sum(map(math.prod, self._shapes(0).values()))
        input_size, rest = divmod(
            vector.size - fixed, len(self._directions) * len(self._gate_names) * self._num_hidden
        )
        if rest or input_size < 1:
            raise ShapeError(f"{vector.size} numbers are not the weights of {self._parameter.name}")
        for name, shape in self._shapes(input_size).items():
            args[name] = vector[start : (start := start + math.prod(shape))].reshape(shape).copy()
        return args

    def pack_weights(self, args: Weights) -> Weights:
        args = dict(args)
        args[self._parameter.name] = nd.concat(
            *[args.pop(name).reshape(-1) for name in self._shapes(0)], dim=0
        )
        return args

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        self.reset()
        found = sym.RNN(
            as_sequence(length, inputs, "TNC", True, layout), self._parameter,
            *(self.begin_state() if begin_state is None else begin_state),
            state_size=self._num_hidden, num_layers=self._num_layers,
            bidirectional=len(self._directions) == 2,
            p=self._dropout, state_outputs=self._get_next_state, mode=self._mode, name=f"{self._prefix}rnn",
        )  # fmt: skip
        outputs, *states = found
        return as_sequence(length, outputs, layout, merge_outputs, "TNC"), states

    def unfuse(self) -> SequentialRNNCell:
        """A stack of plain cells that can be stepped. Weights pass to it unpacked."""
        stack = SequentialRNNCell()
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(self._mode, RNNCell)
        extra = {"activation": self._mode.removeprefix("rnn_")} if kind is RNNCell else {}
        for layer in range(self._num_layers):
            cells = [
                kind(self._num_hidden, prefix=f"{self._prefix}{way}{layer}_", **extra)
                for way in self._directions
            ]
            stack.add(
                BidirectionalCell(cells[0], cells[1], output_prefix=f"{self._prefix}bi_l{layer}_")
                if cells[1:]
                else cells[0]
            )
            if self._dropout > 0 and layer < self._num_layers - 1:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer}_"))
        return stack
