"""A user's function of tensors, seen as a function of the engine's values."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..core.dtypes import FLOATS
from ..core.errors import ArgumentError, DTypeError
from ..core.interpreter import Interpreter
from ..core.values import Value
from ..transforms.autocast import autocast, current_policy
from .frontends import is_tensor, tensors_like, values_of
from .trees import flatten

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | tuple[int, ...]


def named_after(op: str, function: Function) -> Callable[[Function], Function]:
    """A decorator for what `op` makes of `function`."""
    if not callable(function):
        raise DTypeError(f"{op}: expected a function or a module, not {type(function).__name__}")
    # The attributes of a module are not copied.
    return functools.wraps(function, updated=())


@contextlib.contextmanager
def entered(interpreter: Interpreter) -> Iterator[None]:
    """Activate a transform beneath any autocast, so that it sees the casts."""
    if (policy := current_policy()) is None:
        with interpreter.active():
            yield
    else:
        with autocast(None), interpreter.active(), autocast(policy):
            yield


def checked_chunk_size(op: str, chunk_size: int | None) -> int | None:
    if chunk_size is not None and (not hasattr(chunk_size, "__index__") or chunk_size < 1):
        raise ArgumentError(f"{op}: chunk_size must be None or a positive integer, not {chunk_size!r}")
    return None if chunk_size is None else operator.index(chunk_size)


def _positions(op: str, argnums: Argnums, count: int) -> list[int]:
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not listed or not all(hasattr(number, "__index__") for number in listed):
        raise ArgumentError(f"{op}: argnums must be an integer or a tuple of them, not {argnums!r}")
    if not all(-count <= number < count for number in listed):
        raise ArgumentError(f"{op}: argnums={argnums}, but there are {count} positional arguments")
    positions = [number % count for number in listed]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"{op}: argnums={argnums} names an argument twice")
    return positions


class Call:
    """`function(*args, **kwargs)`, to be differentiated by the arguments `argnums`."""

    def __init__(
        self,
        op: str,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        self.op, self.function, self.args, self.kwargs, self.has_aux = op, function, args, kwargs, has_aux
        self.positions, self.several = _positions(op, argnums, len(args)), isinstance(argnums, tuple)
        self.inputs, self.input_tree = flatten(tuple(args[at] for at in self.positions))
        self.primals = values_of(f"{op}: what is differentiated by", self.inputs)
        if not self.primals:
            raise ArgumentError(f"{op}: the arguments to differentiate by hold no tensor")
        for primal in self.primals:
            if primal.dtype not in FLOATS:
                raise DTypeError(
                    f"{op}: only float tensors have derivatives, not {primal.dtype}; "
                    "convert it with astype, or leave it out of the differentiated arguments"
                )
        # All the tensors that results may have come from.
        self.sources = list(self.inputs)

    def __call__(self, *values: Value) -> tuple[list[Value], list[Value]]:
        """The values of the outputs and of the auxiliary tensors, with `values` in place of the primals."""
        args = list(self.args)
        given = self.input_tree.build(tensors_like(values, self.inputs, self.sources))
        for position, arg in zip(self.positions, given, strict=True):
            args[position] = arg
        result, aux = self.function(*args, **self.kwargs), ()
        if self.has_aux:
            if not isinstance(result, tuple) or len(result) != 2:
                raise ArgumentError(f"{self.op}: with has_aux=True the function must return (output, aux)")
            result, aux = result
        self.outputs, self.output_tree = flatten(result)
        self._aux, self._aux_tree = flatten(aux)
        outputs = values_of(f"{self.op}: the function's output", self.outputs)
        if not outputs:
            raise ArgumentError(f"{self.op}: the function returned no tensor")
        extras = list(filter(is_tensor, self._aux))
        self.sources += self.outputs + extras
        return outputs, values_of("aux", extras)

    def require_floats(self, outputs: Sequence[Value]) -> None:
        for output in outputs:
            if output.dtype not in FLOATS:
                raise DTypeError(
                    f"{self.op}: an output of dtype {output.dtype} has no derivative; "
                    "return it as aux, with has_aux=True"
                )

    def like_inputs(self, values: Sequence[Value]) -> Any:
        nests = self.input_tree.build(tensors_like(values, self.inputs, self.sources))
        return nests if self.several else nests[0]

    def like_outputs(self, values: Sequence[Value]) -> Any:
        return self.output_tree.build(tensors_like(values, self.outputs, self.sources))

    def like_aux(self, values: Sequence[Value]) -> Any:
        made = iter(tensors_like(values, list(filter(is_tensor, self._aux)), self.sources))
        return self._aux_tree.build([next(made) if is_tensor(leaf) else leaf for leaf in self._aux])
