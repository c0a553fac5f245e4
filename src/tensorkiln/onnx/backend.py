"""Tensorkiln as an `onnx.backend`: this module has the functions of one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import ArgumentError
from ..formats.onnx import from_proto
from ..runtime.session import Session

# isort: split
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ..formats.errors import UnsupportedModelError


class PreparedModel(BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._results = namedtupledict("Outputs", session.model.outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position and by name, for one array, a sequence or a mapping of them."""
        _refuse(options)
        arrays = inputs if isinstance(inputs, Mapping | Sequence) else [inputs]
        return self._results(*self.session.run(arrays))


class TensorkilnBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            from_proto(model)
        except UnsupportedModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        _refuse(options)
        if not cls.supports_device(device):
            raise ArgumentError(f"the device must be 'CPU', not {device!r}")
        return PreparedModel(Session(from_proto(model)))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node of the opset `opset_version`, by default the newest, on an array per named input."""
        helper = onnx.helper
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **options).run(arrays)


def _refuse(options: Mapping[str, Any]) -> None:
    # ONNX's test runner hands its tolerances to the back end too.
    if unknown := sorted(options.keys() - {"rtol", "atol"}):
        raise ArgumentError(f"the back end has no option {unknown[0]!r}")


is_compatible = TensorkilnBackend.is_compatible
prepare = TensorkilnBackend.prepare
run_model = TensorkilnBackend.run_model
run_node = TensorkilnBackend.run_node
supports_device = TensorkilnBackend.supports_device
