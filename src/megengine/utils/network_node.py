"""The nodes of a `Network`. There is a class for each type of operator, such as `ConvolutionForward`."""

from typing import Any

import numpy as np

from tensorkiln.core.errors import ShapeError
from tensorkiln.core.values import Array
from tensorkiln.formats.mge.operators.table import KINDS
from tensorkiln.formats.mge.program import INPUT

from ..core.tensor import megbrain_graph
from ..core.tensor.dumping import type_name
from ..core.tensor.megbrain_graph import VarNode

__all__ = ["ConstOpBase", "Host2DeviceCopy", "ImmutableTensor", "OpNode", "SharedDeviceTensor", "VarNode"]


class OpNode(megbrain_graph.OpNode):
    @property
    def type(self) -> str:
        return self.operator.kind.removesuffix("Forward").removesuffix("MGB")

    @property
    def params(self) -> Any:
        """The settings by name. Changes to them take effect."""
        self.graph.forget_shapes()
        self.operator.params = dict(self.operator.params)
        return self.operator.params


class _WithTensor(OpNode):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.operator.tensors[0].shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if self.operator.kind != INPUT:
            raise ShapeError("the shape of a constant is that of its numbers; use set_value")
        self._change(shape=tuple(map(int, shape)))

    @property
    def dtype(self) -> Any:
        return self.operator.tensors[0].dtype.carrier

    @property
    def device(self) -> Any:
        return self.outputs[0].device

    def _change(self, **fields: Any) -> None:
        self.operator.tensors = (self.operator.tensors[0]._replace(**fields),)
        self.graph.forget_shapes()


class Host2DeviceCopy(_WithTensor):
    """An input."""


class ConstOpBase(_WithTensor):
    def numpy(self) -> Array:
        return np.array(self.operator.tensors[0].data)

    def set_value(self, data: Any, device: Any = None) -> None:
        """Replace the numbers. They keep their dtype."""
        array = np.array(data.numpy() if hasattr(data, "numpy") else data, self.dtype, ndmin=1)
        self._change(data=array, shape=array.shape)


class ImmutableTensor(ConstOpBase):
    """A constant."""


class SharedDeviceTensor(ConstOpBase):
    """A parameter."""


CLASSES: dict[str, type[OpNode]] = {kind: type(type_name(kind), (OpNode,), {}) for kind in KINDS} | {
    node.__name__: node for node in (Host2DeviceCopy, ImmutableTensor, SharedDeviceTensor)
}


def __getattr__(name: str) -> type[OpNode]:
    for node in CLASSES.values():
        if node.__name__ == name:
            return node
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
