"""Training in mixed precision."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError
from tensorkiln.mxnet_ops import Attributes, Operator, lookup

from ... import autograd
from ...ndarray import dispatch
from ...symbol import core
from .lists import Condition
from .loss_scaler import LossScaler
from .rules import Rules

if TYPE_CHECKING:
    from ...gluon import Trainer

_amp_initialized = False
_CAST = dtypes.HALVES | {dtypes.float32}
_initial_scale = 1.0


def init(
    target_dtype: Any = "float16", target_precision_ops: Iterable[str] | None = None,
    conditional_fp32_ops: Iterable[Condition] | None = None, fp32_ops: Iterable[str] | None = None,
) -> None:  # fmt: skip
    """From now on, cast the inputs of operators on arrays and in new symbols. Later calls do nothing."""
    global _amp_initialized, _initial_scale
    if _amp_initialized:
        return
    rules = Rules(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    # bfloat16 has the range of float32, so its gradients need no scaling.
    _amp_initialized, _initial_scale = True, 2.0**16 if rules.low == dtypes.float16 else 1.0
    core.adjust_node = rules.cast_inputs
    for op in rules.operators:
        dispatch.SPECIAL[op] = functools.partial(_with_casts, rules, dispatch.SPECIAL.get(op))


def _with_casts(
    rules: Rules, usual: dispatch.Special | None, op: Operator, inputs: Sequence[Any], attributes: Attributes,
    out: Any,
) -> Any:  # fmt: skip
    found = {x._dtype for x in inputs} & _CAST
    dtype = rules.dtype_for(op, attributes)
    if dtype is None and op in rules.widest and len(found) > 1:
        dtype = dtypes.float32
    if dtype is not None and found - {dtype}:
        kept, cls = rules.kept(op, attributes, dtype, len(inputs)), type(inputs[0])
        places = [at for at, x in enumerate(inputs) if at not in kept and x._dtype in found - {dtype}]
        if places:
            cast = list(inputs)
            for at in places:
                cast[at] = dispatch.invoke(cls, lookup("amp_cast"), [inputs[at]], {"dtype": dtype})
            result = dispatch.invoke(cls, op, cast, attributes)
            return result if out is None else _written(result, out)
    return NotImplemented if usual is None else usual(op, inputs, attributes, out)


def _written(result: Any, out: Any) -> Any:
    """The targets keep their dtype, as in `x += y`."""
    listed = [x if isinstance(x, list | tuple) else [x] for x in (result, out)]
    for source, target in zip(*listed, strict=True):
        source.copyto(target)
    return out


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Give a Gluon trainer a loss scale, and have it skip the steps whose gradients overflow."""
    trainer = optimizer_or_trainer
    if not _amp_initialized:
        raise ArgumentError("amp.init_trainer: call amp.init() first")
    if not hasattr(trainer, "allreduce_grads"):
        raise TypeError(f"amp.init_trainer needs a gluon.Trainer, not {type(trainer).__name__}")
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(_initial_scale), trainer._scale


def _scaler_of(op: str, trainer: Trainer) -> Any:
    scaler = getattr(trainer, "_amp_loss_scaler", None)
    if scaler is None:
        raise ArgumentError(f"amp.{op}: call amp.init_trainer(trainer) first")
    return scaler


@contextlib.contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """The loss, or list of losses, to run backward from. The trainer's next step undoes the scaling."""
    trainer = optimizer_or_trainer
    scale = _scaler_of("scale_loss", trainer).loss_scale
    trainer._scale = trainer._amp_original_scale / scale

    def scaled(x: Any) -> Any:
        return (x.astype("float32") if x._dtype in dtypes.HALVES else x) * scale

    with autograd.record(train_mode=autograd.is_training()):
        result = list(map(scaled, loss)) if isinstance(loss, list | tuple) else scaled(loss)
    yield result


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Undo the scaling in the gradients themselves, as before clipping them."""
    trainer = optimizer_or_trainer
    _scaler_of("unscale", trainer)
    with autograd.pause():
        for param in trainer._params:
            for grad in param._grad or ():
                grad *= trainer._scale
    trainer._scale = 1.0
