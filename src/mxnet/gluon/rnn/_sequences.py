"""Sequences, as one tensor with a time axis or as a list of steps."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import ndarray, symbol
from ...symbol import Symbol
from ..parameter import tensor_types


def steps_of(F: Any, data: Any, length: int, axis: int) -> list[Any]:
    pieces = F.split(data, axis=axis, num_outputs=length, squeeze_axis=True)
    return list(pieces) if isinstance(pieces, Symbol | list) else [pieces]


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int, Any, int]:
    """The sequence, merged, split, or for None as it came; its time axis; `F`; and its batch size."""
    axis, given = layout.find("T"), (in_layout or layout).find("T")
    merged = isinstance(inputs, tensor_types)
    first = inputs if merged else inputs[0]
    F = symbol if isinstance(first, Symbol) else ndarray  # noqa: N806
    batch = (in_layout or layout).find("N") if merged else layout.replace("T", "").find("N")
    batch_size = 0 if F is symbol else first.shape[batch]
    found = len(inputs) if not merged else length if F is symbol else inputs.shape[given]
    if length is not None and found != length:
        raise ArgumentError(f"a sequence of {found} steps cannot be unrolled for {length}")
    if merged and merge is False:
        assert found is not None
        inputs = steps_of(F, inputs, found, given)
    elif merged and axis != given:
        inputs = F.swapaxes(inputs, axis, given)
    elif not merged and merge:
        inputs = F.stack(*inputs, axis=axis)
    return inputs, axis, F, batch_size


def _get_begin_state(cell: Any, F: Any, begin_state: Any, inputs: Any, batch_size: int) -> Any:
    if begin_state is not None:
        return begin_state
    if F is symbol:
        return cell.begin_state(func=F.zeros, batch_size=batch_size)
    first: Any = inputs if isinstance(inputs, tensor_types) else inputs[0]
    return cell.begin_state(func=F.zeros, batch_size=batch_size, ctx=first.context, dtype=first.dtype)


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool | None
) -> Any:
    """`data` with zeros after each example's last step."""
    whole = data if isinstance(data, tensor_types) else F.stack(*data, axis=time_axis)
    masked = F.SequenceMask(whole, sequence_length=valid_length, use_sequence_length=True, axis=time_axis)
    return masked if merge else steps_of(F, masked, length, time_axis)


def _reverse_sequences(sequences: Sequence[Any], unroll_step: int, valid_length: Any = None) -> list[Any]:
    """The steps backwards, with any padding still at the end."""
    if valid_length is None:
        return list(reversed(sequences))
    F = symbol if isinstance(sequences[0], Symbol) else ndarray  # noqa: N806
    whole = F.SequenceReverse(
        F.stack(*sequences, axis=0), sequence_length=valid_length, use_sequence_length=True
    )
    return steps_of(F, whole, unroll_step, 0)
