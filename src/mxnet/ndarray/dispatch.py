"""Applying operators to arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import DTypeError, ShapeError
from tensorkiln.core.values import Handle, Shape, Value, is_stored
from tensorkiln.mxnet_ops import Attributes, Operator, Run, lookup
from tensorkiln.ops.random import Stream, StreamOn
from tensorkiln.prims.pointwise import cast
from tensorkiln.runtime.devices import gpu, started
from tensorkiln.transforms.storage import store_as_filter

from ..base import MXNetError
from ..context import Context, check_together, placed, usable
from ..operator_calls import OperatorFunction, split_arguments
from .cell import Cell, Window
from .recording import Entry, Step, modes, tracked, untracked


class _Generator(Stream):
    """Each forked child goes a way of its own, as loader workers need, which the seed still decides."""

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self.forks = 0

    def count_fork(self) -> None:
        self.forks += 1


stream = _Generator()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=stream.count_fork, after_in_child=lambda: stream.seed(stream.next_bits() + stream.forks)
    )

_RUNS = Run(False, stream), Run(True, stream)
_PLAIN = frozenset({int, float, bool, str, type(None), type, np.float32, np.float64, np.int32, np.int64})
_PARSED_CAPACITY = 8192
_parsed: dict[tuple[Any, ...], Attributes] = {}
_new = object.__new__

# Takes (op, inputs, attributes, out), and gives the result, or NotImplemented to leave it to `invoke`.
Special = Callable[[Operator, Sequence[Any], Attributes, Any], Any]
# Operators whose array form does more than their definition.
SPECIAL: dict[Operator, Special] = {}


class ArrayBase:
    """A cell, or a window on one, with its place in what autograd has recorded."""

    __slots__ = ("__weakref__", "_cell", "_entry", "_window", "writable")
    # Sparse arrays see every operator that is applied to them first.
    _special: ClassVar[Special | None] = None

    _cell: Cell
    _window: Window
    _entry: Entry | None
    writable: bool

    @classmethod
    def _on(cls, cell: Cell, window: Window = None) -> Self:
        array = _new(cls)
        array._cell, array._window, array._entry, array.writable = cell, window, None, True
        return array

    @classmethod
    def _wrap(cls, value: Value, ctx: Context | None = None) -> Self:
        """A new array on a bare engine value."""
        ctx = ctx or usable(None)
        return cls._on(Cell(placed(value, ctx) if started else value, ctx))

    @property
    def shape(self) -> Shape:
        return self._cell.shape if self._window is None else self._window[1]

    @property
    def _dtype(self) -> DType:
        return self._cell.dtype

    def _read(self) -> Value:
        """The bare engine value."""
        return self._cell.value if self._window is None else self._cell.read(*self._window)

    def _operand(self) -> Value:
        """The value, which the tape follows if autograd is recording."""
        return tracked(self._read(), self._entry) if modes.recording else self._read()

    def _write(self, value: Value) -> None:
        """Replace the contents by a bare value of the same shape and dtype. Every view sees it."""
        self._check_writable()
        if started:
            value = placed(value, self._cell.ctx)
        if self._window is None:
            self._cell.value = value
        else:
            self._cell.write(self._window[0], value)

    def _check_writable(self) -> None:
        if not self.writable:
            raise ValueError("this array is read-only")

    def _modify(self, change: Callable[[Handle], None]) -> None:
        """Let `change` rebind a handle on the contents, in their own buffer where it can."""
        self._check_writable()
        if self._window is None:
            change(self._cell)
        else:
            change(handle := Handle(self._read()))
            self._write(handle.value)


def current_run() -> Run:
    return _RUNS[modes.training]


def _is_plain(value: Any) -> bool:
    return (
        type(value) in _PLAIN
        or isinstance(value, np.dtype)
        or (type(value) is tuple and all(map(_is_plain, value)))
    )


def parse(op: Operator, given: dict[str, Any]) -> Attributes:
    """`op.parse`, remembered."""
    key = op, *given.items()
    try:
        return _parsed[key]
    except (KeyError, TypeError):
        attributes = op.parse(given)
    if all(map(_is_plain, given.values())):
        if len(_parsed) >= _PARSED_CAPACITY:
            _parsed.clear()
        _parsed[key] = attributes
    return attributes


def call(cls: type[ArrayBase], op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`op` as a Python function whose new results have class `cls`. This uses up `kwargs`."""
    if len(args) != len(op.declared_inputs) or op.variadic:
        args = split_arguments(op, args, kwargs, ArrayBase)
    out = ctx = None
    if kwargs:
        out, ctx = kwargs.pop("out", None), kwargs.pop("ctx", None)
        kwargs.pop("name", None)
        if out is not None and not isinstance(out, ArrayBase | list | tuple):
            raise TypeError(f"{op.name}: out must be an array or a list of them, not {out!r}")
        if isinstance(out, ArrayBase) and not args and "shape" in op.defaults:
            # An operator that makes an array takes what it was not told from `out`.
            kwargs |= {
                key: x for key, x in (("shape", out.shape), ("dtype", out._dtype)) if kwargs.get(key) is None
            }
    inputs = [x for x in args if x is not None]
    if op.variadic and "num_args" in op.defaults:
        kwargs.setdefault("num_args", len(inputs))
    return invoke(cls, op, inputs, parse(op, kwargs), out, ctx)


def invoke(
    cls: type[ArrayBase],
    op: Operator,
    inputs: Sequence[Any],
    attributes: Attributes,
    out: Any = None,
    ctx: Context | None = None,
) -> Any:
    """The array that `op` gives, or a list if there are several. With `out`, they are written there."""
    special = SPECIAL.get(op)
    for x in inputs:
        if type(x) is not cls:
            if not isinstance(x, ArrayBase):
                raise DTypeError(f"{op.name}: inputs must be arrays, not {type(x).__name__}; use mx.nd.array")
            special = type(x)._special or special
    if special is not None and (result := special(op, inputs, attributes, out)) is not NotImplemented:
        return result
    if started:
        check_together(op.name, [x._cell.ctx for x in inputs if is_stored(x._cell.value)])
    recording = modes.recording
    if (
        out is not None
        and op.in_place is not None
        and not recording
        and _step_in_place(op, inputs, attributes, out)
    ):
        return out
    ctx = inputs[0]._cell.ctx if ctx is None and inputs else usable(ctx)
    if recording:
        values = [tracked(x._read(), x._entry) for x in inputs]
    else:
        values = [x._cell.value if x._window is None else x._read() for x in inputs]
    found: Any
    if op.updates:
        found, updates = op.apply(values, attributes, _RUNS[modes.training])
        for position, value in updates.items():
            inputs[position]._write(untracked(value, _UNRECORDED, 0)[0])
    elif started and op.takes_run and ctx.device_type == "gpu":
        found = op.call(values, attributes, Run(modes.training, StreamOn(stream, gpu(ctx.device_id))))
    else:
        found = op.call(values, attributes, _RUNS[modes.training] if op.takes_run else None)
    if not isinstance(found, tuple):
        if out is None and not recording and not started:
            array = _new(cls)
            array._cell, array._window, array._entry, array.writable = Cell(found, ctx), None, None, True
            return array
        found = (found,)
    step = step_of(inputs, op, attributes) if recording else None
    if out is not None:
        deliver(op.name, found, step, out)
        return out
    arrays = results(cls, found, step, ctx)
    return arrays[0] if len(arrays) == 1 else arrays


_UNRECORDED = Step(None, {}, None)


def step_of(
    inputs: Sequence[ArrayBase], op: Operator | None = None, attributes: Attributes | None = None
) -> Step:
    return Step(op, attributes or {}, [x._entry or id(x) for x in inputs])


def results(cls: type[ArrayBase], values: Sequence[Value], step: Step | None, ctx: Context) -> list[Any]:
    """New arrays on the outputs of a step, which is None if autograd was not recording."""
    if started:
        values = [placed(value, ctx) for value in values]
    if step is None:
        return [cls._on(Cell(value, ctx)) for value in values]
    arrays = []
    for output, value in enumerate(values):
        bare, entry = untracked(value, step, output)
        arrays.append(array := cls._on(Cell(bare, ctx)))
        array._entry = entry
    return arrays


def apply_function(
    cls: type[ArrayBase], function: Callable[..., Sequence[Value]], inputs: Sequence[ArrayBase]
) -> list[Any]:
    """Apply a function of engine values to arrays, as one step that autograd records."""
    found = function(*[x._operand() for x in inputs])
    ctx = inputs[0]._cell.ctx if inputs else usable(None)
    return results(cls, found, step_of(inputs) if modes.recording else None, ctx)


def refuse_if_recorded(target: ArrayBase) -> None:
    if target._entry is not None and (node := target._entry[2]) is not None and node.recorders:
        raise MXNetError(
            "Inplace operations (+=, -=, out=) are not supported on an array that autograd is recording; "
            "write x = x + y instead"
        )


def deliver(name: str, values: Sequence[Value], step: Step | None, out: Any) -> None:
    targets = [out] if isinstance(out, ArrayBase) else list(out)
    if len(targets) != len(values):
        raise MXNetError(f"{name} has {len(values)} outputs, but out holds {len(targets)} arrays")
    for target, value in zip(targets, values, strict=True):
        if target.shape != value.shape:
            raise ShapeError(f"{name}: the result has shape {value.shape}, but out has shape {target.shape}")
        if target._dtype != value.dtype and name != "_copyto":
            raise DTypeError(f"{name}: the result has dtype {value.dtype}, but out has dtype {target._dtype}")
        if step is not None:
            refuse_if_recorded(target)
    for output, (target, value) in enumerate(zip(targets, values, strict=True)):
        value = cast(placed(value, target._cell.ctx) if started else value, target._dtype)
        if step is not None:
            value, target._entry = untracked(value, step, output)
        target._write(value)


def _step_in_place(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> bool:
    """Run an optimizer's step on the cells themselves, if `out` holds the weights that it was given."""
    targets = [out] if isinstance(out, ArrayBase) else out
    spacing = len(inputs) // max(len(targets), 1)
    if op.in_place is None or len(targets) != len(op.output_names(attributes)):
        return False
    if any(x._window is not None or type(x._cell) is not Cell for x in inputs):
        return False
    if any(target._cell is not inputs[at * spacing]._cell for at, target in enumerate(targets)):
        return False
    op.check_count(len(inputs), attributes)
    op.in_place(*[x._cell for x in inputs], **attributes)
    return True


def _arrange_filter(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    if len(inputs) > 1 and type(inputs[1]._cell) is Cell and inputs[1]._window is None:
        store_as_filter(inputs[1]._cell, 1)
    return NotImplemented


def _keep_failure(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    return NotImplemented if attributes["init_output"] or out is None or out.asscalar() else out


SPECIAL[lookup("Convolution")] = _arrange_filter
SPECIAL[lookup("all_finite")] = SPECIAL[lookup("multi_all_finite")] = _keep_failure


class ArrayFunction(OperatorFunction):
    """An operator as a function of arrays."""

    def __init__(self, name: str, cls: type[ArrayBase]) -> None:
        super().__init__(name)
        self.cls = cls

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self.cls, self.op, args, kwargs)
