"""Checkpoints with an array for each gate, which fused and plain cells can both load."""

from collections.abc import Callable
from typing import Any

from .. import symbol as sym
from .._host_arrays import as_list
from ..callback import every
from ..model import Params, load_checkpoint, save_checkpoint

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "rnn_unroll", "save_rnn_checkpoint"]


def rnn_unroll(
    cell: Any,
    length: int,
    inputs: Any = None,
    begin_state: Any = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> Any:
    """`cell.unroll`. Without `inputs`, each step gets a variable."""
    steps = [sym.Variable(f"{input_prefix}t{at}_data") for at in range(length)] if inputs is None else inputs
    return cell.unroll(length, steps, begin_state, layout)


def save_rnn_checkpoint(
    cells: Any, prefix: str, epoch: int, symbol: Any, arg_params: Params, aux_params: Params
) -> None:
    for cell in as_list(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: str, epoch: int) -> tuple[Any, Params, Params]:
    symbol, args, aux = load_checkpoint(prefix, epoch)
    for cell in as_list(cells):
        args = cell.pack_weights(args)
    return symbol, args, aux


def do_rnn_checkpoint(cells: Any, prefix: str, period: int = 1) -> Callable[..., None]:
    return every(period, lambda *state: save_rnn_checkpoint(cells, prefix, *state))
