"""cuDNN, through its front end."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import dtypes
from .driver import Prepared, Problem

_TYPES = {dtypes.float32: "FLOAT", dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16"}


# The operands of a norm, by the front end's names.
_FORWARD, _BACKWARD = (
    ("input", "scale", "bias", "epsilon"),
    ("grad", "input", "scale", "mean", "inv_variance"),
)


def describe(front_end: Any, problem: Problem, handle: Any) -> tuple[Any, list[Any]]:
    """The front end's graph for `problem`, and its tensors: the operands, and then any epsilon."""
    kind, wide = getattr(front_end.data_type, _TYPES[problem.dtype]), front_end.data_type.FLOAT
    graph = front_end.pygraph(
        io_data_type=kind, intermediate_data_type=wide, compute_data_type=wide, handle=handle
    )
    count = 3 if "norm" in problem.kind else 1
    inputs = [
        graph.tensor(dim=list(x.shape), stride=list(x.strides), data_type=wide if x.wide else kind)
        for x in problem.operands[:-count]
    ]
    numbers = [
        graph.tensor(dim=[1] * 4, stride=[1] * 4, data_type=wide, is_pass_by_value=True)
        for _ in range(problem.eps is not None)
    ]
    outputs = _add_operation(front_end, graph, problem, inputs + numbers)[:count]
    for out, x in zip(outputs, problem.operands[-count:], strict=True):
        out.set_output(True).set_dim(list(x.shape)).set_stride(list(x.strides))
        out.set_data_type(wide if x.wide else kind)
    return graph, [*inputs, *outputs, *numbers]


def _add_operation(front_end: Any, graph: Any, problem: Problem, inputs: Sequence[Any]) -> list[Any]:
    if (window := problem.window) is not None:
        out = getattr(graph, f"conv_{problem.kind}")(
            *inputs,
            pre_padding=[before for before, _ in window.padding],
            post_padding=[after for _, after in window.padding],
            stride=list(window.stride),
            dilation=list(window.dilation),
        )
        return [out]
    if problem.kind == "attention":
        return list(graph.sdpa(*inputs, generate_stats=False, attn_scale=problem.scale))
    named = dict(zip(_BACKWARD if problem.eps is None else _FORWARD, inputs, strict=True))
    if problem.kind == "layernorm":
        named["norm_forward_phase"] = front_end.norm_forward_phase.TRAINING
    return list(getattr(graph, problem.kind)(**named))


class Cudnn:
    def __init__(self, front_end: Any, stream: int) -> None:
        self._front_end, self._handle = front_end, front_end.create_handle()
        front_end.set_stream(handle=self._handle, stream=stream)
        self.version = int(front_end.backend_version())
        self._prepared: dict[Problem, Prepared | None] = {}

    def prepare(self, problem: Problem) -> Prepared | None:
        if problem not in self._prepared:
            try:
                self._prepared[problem] = self._prepare(problem)
            except self._front_end.cudnnGraphNotSupportedError:
                self._prepared[problem] = None
            except (RuntimeError, ValueError, TypeError) as error:
                warnings.warn(
                    f"cuDNN failed to plan, so other kernels are used: {error}", RuntimeWarning, stacklevel=2
                )
                self._prepared[problem] = None
        return self._prepared[problem]

    def _prepare(self, problem: Problem) -> Prepared:
        front_end = self._front_end
        graph, tensors = describe(front_end, problem, self._handle)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([front_end.heur_mode.A, front_end.heur_mode.FALLBACK])
        if problem.dtype == dtypes.float32 and problem.window is not None:
            # On float32, tensor cores mean TF32.
            notes = ["DOWN_CONVERT_INPUTS"] if problem.tf32 else ["DOWN_CONVERT_INPUTS", "TENSOR_CORE"]
            graph.deselect_numeric_notes([getattr(front_end.numerical_note, note) for note in notes])
        graph.check_support()
        graph.build_plans()

        # cuDNN reads epsilon from the host at each call.
        numbers = [] if problem.eps is None else [np.full((1, 1, 1, 1), problem.eps, np.float32)]

        def run(addresses: Sequence[int]) -> None:
            given = dict(zip(tensors, [*addresses[:-1], *numbers], strict=True))
            graph.execute(given, addresses[-1], handle=self._handle)

        return Prepared(run, int(graph.get_workspace_size()))
