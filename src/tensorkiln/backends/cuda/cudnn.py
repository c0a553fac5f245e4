"""cuDNN, through its front end."""

import warnings
from collections.abc import Sequence
from typing import Any

from ...core import dtypes
from .driver import Prepared, Problem

_TYPES = {dtypes.float32: "FLOAT", dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16"}


def describe(front_end: Any, problem: Problem, handle: Any) -> tuple[Any, list[Any]]:
    """The front end's graph for `problem`, and its tensors in the order of the operands."""
    kind, wide = getattr(front_end.data_type, _TYPES[problem.dtype]), front_end.data_type.FLOAT
    graph = front_end.pygraph(
        io_data_type=kind, intermediate_data_type=wide, compute_data_type=wide, handle=handle
    )
    *operands, result = problem.operands
    inputs = [graph.tensor(dim=list(x.shape), stride=list(x.strides), data_type=kind) for x in operands]
    if (window := problem.window) is None:
        out, _ = graph.sdpa(*inputs, generate_stats=False, attn_scale=problem.scale)
    else:
        out = getattr(graph, f"conv_{problem.kind}")(
            *inputs,
            pre_padding=[before for before, _ in window.padding],
            post_padding=[after for _, after in window.padding],
            stride=list(window.stride),
            dilation=list(window.dilation),
        )
    out.set_output(True).set_dim(list(result.shape)).set_stride(list(result.strides)).set_data_type(kind)
    return graph, [*inputs, out]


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
                    f"cuDNN failed to plan, so cuBLAS is used: {error}", RuntimeWarning, stacklevel=2
                )
                self._prepared[problem] = None
        return self._prepared[problem]

    def _prepare(self, problem: Problem) -> Prepared:
        front_end = self._front_end
        graph, tensors = describe(front_end, problem, self._handle)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([front_end.heur_mode.A, front_end.heur_mode.FALLBACK])
        if problem.dtype == dtypes.float32:
            # On float32, tensor cores mean TF32.
            notes = ["DOWN_CONVERT_INPUTS"] if problem.tf32 else ["DOWN_CONVERT_INPUTS", "TENSOR_CORE"]
            graph.deselect_numeric_notes([getattr(front_end.numerical_note, note) for note in notes])
        graph.check_support()
        graph.build_plans()

        def run(addresses: Sequence[int]) -> None:
            graph.execute(dict(zip(tensors, addresses[:-1], strict=True)), addresses[-1], handle=self._handle)

        return Prepared(run, int(graph.get_workspace_size()))
