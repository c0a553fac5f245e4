"""Recurrent cells, and the cells that combine or modify others."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import ndarray
from .._classic import classic
from ..parameter import ParameterDict, tensor_types
from ._cells import GRUCell, HybridRecurrentCell, LSTMCell, RecurrentCell, RNNCell, StateInfo
from ._sequences import _format_sequence, _get_begin_state, _mask_sequence_variable_length, _reverse_sequences

__all__ = [
    "BidirectionalCell", "DropoutCell", "GRUCell", "HybridRecurrentCell", "HybridSequentialRNNCell",
    "LSTMCell", "ModifierCell", "RNNCell", "RecurrentCell", "ResidualCell", "SequentialRNNCell",
    "ZoneoutCell",
]  # fmt: skip


def _cells_state_info(cells: Iterable[RecurrentCell], batch_size: int) -> StateInfo:
    return [info for cell in cells for info in cell.state_info(batch_size)]


def _cells_begin_state(cells: Iterable[RecurrentCell], *args: Any, **kwargs: Any) -> list[Any]:
    return [state for cell in cells for state in cell.begin_state(*args, **kwargs)]


class _Combination(RecurrentCell):
    """A cell whose states are those of its children, in order."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return _cells_state_info(self._children.values(), batch_size)

    def begin_state(self, *args: Any, **kwargs: Any) -> Any:
        if self._modified:
            raise ArgumentError(
                "this cell is inside a modifier such as ZoneoutCell; call the modifier instead"
            )
        return _cells_begin_state(self._children.values(), *args, **kwargs)

    def _shares(self, states: Any) -> Iterator[tuple[Any, list[Any]]]:
        """Each child with its states."""
        remaining = iter(states)
        for cell in self._children.values():
            yield cell, [state for _, state in zip(cell.state_info(), remaining, strict=False)]


class SequentialRNNCell(_Combination):
    """A stack of cells."""

    def __repr__(self) -> str:
        return self._listing(self._children)

    def add(self, cell: RecurrentCell) -> None:
        self.register_child(cell)

    def __getitem__(self, i: int) -> Any:
        return list(self._children.values())[i]

    def __len__(self) -> int:
        return len(self._children)

    def __call__(self, inputs: Any, states: Any) -> Any:
        self._counter += 1
        after = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            after.extend(own)
        return inputs, after

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self(inputs, states)

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        self.reset()
        inputs, _, F, batch_size = _format_sequence(length, inputs, layout, None)  # noqa: N806
        after = []
        for depth, (cell, own) in enumerate(
            self._shares(_get_begin_state(self, F, begin_state, inputs, batch_size)), 1
        ):
            merge = merge_outputs if depth == len(self) else None
            inputs, own = cell.unroll(length, inputs, own, layout, merge, valid_length=valid_length)
            after.extend(own)
        return inputs, after


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    """A stack of hybrid cells."""


class DropoutCell(HybridRecurrentCell):
    """Dropout on the input, as a cell without states."""

    def __init__(
        self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def _alias(self) -> str:
        return "dropout"

    @classic
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        self.reset()
        inputs, _, F, _ = _format_sequence(length, inputs, layout, merge_outputs)  # noqa: N806
        if isinstance(inputs, tensor_types):
            return self.hybrid_forward(F, inputs, [])[0], []
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(HybridRecurrentCell):
    """Base of cells that change how `base_cell` behaves, and use its parameters."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        if base_cell._modified:
            raise ArgumentError(f"cell {base_cell.name} is already modified")
        base_cell._modified = True
        super().__init__(prefix=base_cell.prefix + self._alias(), params=None)
        self.base_cell = base_cell

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def _with_base(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.base_cell._modified = False
        try:
            return method(*args, **kwargs)
        finally:
            self.base_cell._modified = True

    def begin_state(self, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> Any:  # type: ignore[override]
        if self._modified:
            raise ArgumentError(
                "this cell is inside a modifier such as ZoneoutCell; call the modifier instead"
            )
        return self._with_base(self.base_cell.begin_state, func=func, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"


class ZoneoutCell(ModifierCell):
    """In training, keeps some outputs and states at their previous values."""

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise ArgumentError("a BidirectionalCell cannot be stepped; apply zoneout to the cells inside it")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    @classic
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, after = self.base_cell._step(inputs, states)
        # A symbol may be left from inferring shapes.
        before = self._prev_output if type(self._prev_output) is type(output) else F.zeros_like(output)
        self._prev_output = mixed(self.zoneout_outputs, output, before)
        return self._prev_output, [
            mixed(self.zoneout_states, *pair) for pair in zip(after, states, strict=True)
        ]


class ResidualCell(ModifierCell):
    """Adds the input to the cell's output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        self.reset()
        outputs, states = self._with_base(
            self.base_cell.unroll,
            length,
            inputs,
            begin_state,
            layout,
            merge_outputs,
            valid_length=valid_length,
        )
        merged = isinstance(outputs, tensor_types)
        inputs, axis, F, _ = _format_sequence(length, inputs, layout, merged)  # noqa: N806
        if valid_length is not None:
            inputs = _mask_sequence_variable_length(F, inputs, length, valid_length, axis, merged)
        return outputs + inputs if merged else [y + x for y, x in zip(outputs, inputs, strict=True)], states


class BidirectionalCell(_Combination, HybridRecurrentCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="", params=None)
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __call__(self, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell cannot be stepped; use unroll")

    def __repr__(self) -> str:
        return "{}(forward={l_cell}, backward={r_cell})".format(type(self).__name__, **self._children)

    @classic
    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC",
        merge_outputs: bool | None = None, valid_length: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        self.reset()
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)  # noqa: N806
        (left, left_states), (right, right_states) = self._shares(
            _get_begin_state(self, F, begin_state, steps, batch_size)
        )
        onward, left_states = left.unroll(length, steps, left_states, layout, merge_outputs, valid_length)
        reverse = _reverse_sequences(steps, length, valid_length)
        backward, right_states = right.unroll(length, reverse, right_states, layout, False, valid_length)
        backward = _reverse_sequences(backward, length, valid_length)
        if isinstance(onward, tensor_types):
            outputs = F.concat(onward, F.stack(*backward, axis=axis), dim=2, name=f"{self._output_prefix}out")
        else:
            pairs = enumerate(zip(onward, backward, strict=True))
            outputs = [F.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in pairs]
        return outputs, left_states + right_states
