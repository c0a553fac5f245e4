"""Making plans. Whatever has no kernel runs through its decomposition, or on NumPy."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.backend import Plan
from ...core.dtypes import DType
from ...core.errors import TransformError
from ...core.primitive import Primitive
from ...core.values import Array, Shape, Spec, Value, spec_of
from ...graph.backend import GraphPlan
from ...graph.ir import Graph
from ...native import llvm
from ...native.runtime import runtime
from ...native.target import Target
from ...prims.broadcast import Reduction
from ...prims.gather import CheckRange, Gather, Iota, Scatter
from ...prims.shape import Arrange, Reshape
from ...prims.slicing import Concat, Update, UpdateSlice
from ...transforms.tracing import trace
from ..buffer import Block, Buffer
from ..fusion import is_elementwise
from ..reference import ReferenceBackend
from .linking import as_results, link, link_graph, overwrite_inputs
from .lowering import has_kernel, lower_graph
from .program import Program, UnsupportedError

# NumPy moves fewer elements than this sooner than a plan for them could be made, and exactly as well.
_WORTH_A_PLAN = 1 << 13


@functools.cache
def second_level_cache() -> int:
    """Its bytes per core, within the range that the blocking is made for."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return min(max(int(text.removesuffix("K")) << 10, 256 << 10), 1 << 20)
    except (OSError, ValueError):
        return 512 << 10


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: Callable[[], int], target: Target | None = None) -> None:
        """`threads` is asked as each plan is made. Tests give a `target` with other widths."""
        self.threads, self.target = threads, target or llvm.host_target()
        self.signature = runtime().signature
        self._reference = ReferenceBackend()
        self._allocators: Callable[[Shape, DType], Plan] = functools.lru_cache(256)(self._allocator)

    def new_program(self) -> Program:
        return Program(self.target, self.threads(), second_level_cache())

    def lower(
        self, prim: Primitive[Any], args: Sequence[Array], in_place: bool = False
    ) -> tuple[Program, list[Buffer]]:
        def apply(*values: Value) -> Sequence[Value]:
            result = prim(*values)
            return result if prim.multiple_results else [result]

        try:
            graph = trace(apply, list(map(spec_of, args)), has_kernel)
        except TransformError as error:  # The decomposition reads its operands' numbers.
            raise UnsupportedError from error
        program = self.new_program()
        donated = in_place and isinstance(prim, Update)
        return program, lower_graph(program, graph, list(map(program.input, args)), donated)

    def plan(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan:
        fallback = self._reference.plan(prim, args)
        if _suits_numpy(prim, args, False):
            return fallback
        try:
            program, outputs = self.lower(prim, args)
            return link(program, as_results(program, outputs), prim.multiple_results, fallback)
        except UnsupportedError:
            return fallback

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan | None:
        fallback = self._reference.plan_in_place(prim, args)
        if _suits_numpy(prim, args, True):
            return fallback
        try:
            program, outputs = self.lower(prim, args, in_place=True)
            if any(overwrite_inputs(program, outputs, len(outputs))):
                return fallback
            return link(program, [], False, fallback or self._reference.plan(prim, args))
        except UnsupportedError:
            return fallback

    def supports(self, prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
        if any(spec.dtype == dtypes.float16 for spec in specs) and not self.target.converts_halves:
            return False
        return is_elementwise(prim) or isinstance(prim, Reduction) or has_kernel(prim, specs)

    def lower_whole(
        self, graph: Graph, args: Sequence[Array], donated: int = 0
    ) -> tuple[Program, list[Buffer | None]]:
        """The program of a graph, and its results. None stands for one that overwrites its input."""
        program = self.new_program()
        outputs = lower_graph(program, graph, list(map(program.input, args)), donated)
        return program, overwrite_inputs(program, outputs, donated)

    def plan_graph(self, graph: Graph, args: Sequence[Array], donated: int) -> GraphPlan:
        return link_graph(graph, *self.lower_whole(graph, args, donated))

    def _allocator(self, shape: Shape, dtype: DType) -> Plan:
        program = self.new_program()
        return link(program, [program.empty(shape, dtype)], False, np.empty)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self._allocators(shape, dtype)()  # type: ignore[no-any-return]


def _suits_numpy(prim: Primitive[Any], args: Sequence[Array], in_place: bool) -> bool:
    """Views, and small moves of data, whose plans would mostly be used once."""
    if isinstance(prim, Reshape):
        return args[0].size < _WORTH_A_PLAN or Buffer.over(Block(), args[0]).reshaped(prim.shape) is not None
    if isinstance(prim, Iota):
        return prim.length < _WORTH_A_PLAN
    if isinstance(prim, Gather):
        return bool(prim.infer(*map(spec_of, args)).size < _WORTH_A_PLAN)
    if isinstance(prim, UpdateSlice | Scatter | Concat | Arrange):
        return sum(arg.size for arg in args[in_place:]) < _WORTH_A_PLAN
    return prim.is_view or isinstance(prim, CheckRange)
