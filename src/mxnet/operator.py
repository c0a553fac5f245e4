"""Operators written in Python, which `mx.nd.Custom` and `mx.sym.Custom` run."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.values import Array, Shape, Spec, Value
from tensorkiln.mxnet_ops import OPERATORS, custom
from tensorkiln.prims.broadcast import zeros_like

from . import autograd
from .base import MXNetError
from .context import Context, current_context
from .ndarray.ndarray import NDArray


class CustomOp:
    """The computation. `req` says for each result whether to "write" it, "add" it, or do nothing ("null")."""

    def forward(self, is_train: bool, req: Sequence[str], in_data: Any, out_data: Any, aux: Any) -> None:
        """Fill `out_data`."""

    def backward(
        self, req: Sequence[str], out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        """Fill `in_grad`, which starts as zeros."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req == "add":
            dst[...] += src
        elif req != "null":
            dst[...] = src


class CustomOpProp:
    """The description of an operator. A loss, which ignores its outputs' gradients, needs no top gradient."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """The shapes of the arguments, the outputs and the auxiliary states."""
        return in_shape, (in_shape[0],) * len(self.list_outputs()), ()

    def infer_type(self, in_type: Any) -> Any:
        """The dtypes of the arguments, the outputs and the auxiliary states."""
        return (
            in_type,
            in_type[:1] * len(self.list_outputs()),
            in_type[:1] * len(self.list_auxiliary_states()),
        )

    def infer_storage_type(self, in_stype: Any) -> Any:
        """Custom operators are given dense arrays, whatever this says."""
        return (
            in_stype,
            ["default"] * len(self.list_outputs()),
            ["default"] * len(self.list_auxiliary_states()),
        )

    def infer_storage_type_backward(
        self, ograd_stype: Any, in_stype: Any, out_stype: Any, igrad_stype: Any, aux_stype: Any
    ) -> Any:
        return tuple(
            ["default"] * len(part) for part in (ograd_stype, in_stype, out_stype, igrad_stype, aux_stype)
        )

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[int]:
        """A hint for saving memory. The backward pass is given everything."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


def _arrays(values: Sequence[Value]) -> list[NDArray]:
    return [NDArray._wrap(value) for value in values]


class _Instance:
    def __init__(
        self, prop: CustomOpProp, arguments: Sequence[Spec], outputs: Sequence[Spec], training: bool
    ) -> None:
        self.prop, self.arguments, self.outputs, self.training = prop, arguments, outputs, training
        self.op: CustomOp | None = None

    def _operator(self) -> CustomOp:
        if self.op is None:
            shapes, kinds = [list(x.shape) for x in self.arguments], [x.dtype.type for x in self.arguments]
            self.op = self.prop.create_operator(current_context(), shapes, kinds)
        return self.op

    def forward(self, inputs: Sequence[Array]) -> Sequence[Value]:
        arrays, count = _arrays(inputs), len(self.arguments)
        outputs = _arrays(list(map(zeros_like, self.outputs)))
        with autograd.pause(self.training):
            self._operator().forward(
                is_train=self.training,
                req=["write"] * len(outputs),
                in_data=arrays[:count],
                out_data=outputs,
                aux=arrays[count:],
            )
        return [x._read() for x in outputs + arrays[count:]]

    def backward(
        self, grads: Sequence[Array], inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Sequence[Value]:
        arrays, count = _arrays(inputs), len(self.arguments)
        found = _arrays(list(map(zeros_like, self.arguments)))
        with autograd.pause(self.training):
            self._operator().backward(
                req=["write"] * count,
                out_grad=_arrays(grads),
                in_data=arrays[:count],
                out_data=_arrays(outputs),
                in_grad=found,
                aux=arrays[count:],
            )
        return [x._read() for x in found]


class _Definition:
    def __init__(self, prop: CustomOpProp) -> None:
        self.prop = prop
        self.arguments: Sequence[str] = prop.list_arguments()
        self.states: Sequence[str] = prop.list_auxiliary_states()
        self.outputs: Sequence[str] = prop.list_outputs()

    def _inferred(self, method: str, given: list[Any]) -> tuple[list[Any], list[Any]]:
        arguments, outputs, *states = getattr(self.prop, method)(given)
        if len(outputs) != len(self.outputs):
            name = type(self.prop).__name__
            raise MXNetError(
                f"{name}.{method} describes {len(outputs)} outputs, but there are {len(self.outputs)}"
            )
        return [*arguments, *(states[0] if states else ())], list(outputs)

    def shapes(self, given: Sequence[Shape | None]) -> tuple[Sequence[Shape], Sequence[Shape]]:
        found = self._inferred("infer_shape", [list(shape or ()) for shape in given])
        inputs, outputs = ([tuple(map(int, np.atleast_1d(shape))) for shape in part] for part in found)
        return inputs, outputs

    def dtypes(self, given: Sequence[DType]) -> Sequence[DType]:
        return list(map(dtypes.canonical, self._inferred("infer_type", [dtype.type for dtype in given])[1]))

    def instance(self, inputs: Sequence[Spec], outputs: Sequence[Spec], training: bool) -> _Instance:
        return _Instance(self.prop, inputs[: len(self.arguments)], outputs, training)


Prop = TypeVar("Prop", bound=type[CustomOpProp])


def register(reg_name: str) -> Callable[[Prop], Prop]:
    """A decorator for a `CustomOpProp`, whose constructor gets the other arguments of `Custom` as text."""

    def decorate(prop_cls: Prop) -> Prop:
        custom.REGISTERED[reg_name] = lambda **arguments: _Definition(prop_cls(**arguments))
        return prop_cls

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of the built-in operators."""
    return sorted(OPERATORS)
