"""A list of kernel calls over symbolic buffers, which lowering rules append to."""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ...core import dtypes
from ...core.dtypes import DType
from ...core.values import Array, Shape
from ...graph.backend import UnsupportedError as UnsupportedError
from ...graph.ir import Node
from ...kernels.space import Axis, space_table
from ...native.kernel import Recipe
from ...native.target import LINE_BYTES, Target
from ..buffer import Block, Buffer, dense_strides

Argument: TypeAlias = int | Buffer

# In cycles: a job must outweigh the microsecond or two that handing it to another core takes.
LEAST_JOB = 12_000
_JOBS_PER_THREAD = 8


@dataclass(frozen=True, slots=True)
class Step:
    recipe: Recipe
    jobs: int
    arguments: Mapping[str, Argument]
    scratch: int
    cycles: float
    # True if each position's inputs are read before its outputs are written, and not needed after.
    pointwise: bool
    # The nodes whose work the step does, or helps to do.
    origin: Sequence[Node] = ()


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def even_block(count: int, most: int, unit: int = 1) -> int:
    """A block size near or below `most`, a multiple of `unit`, that cuts `count` into nearly equal parts."""
    return round_up(ceil_div(count, ceil_div(count, max(most // unit, 1) * unit)), unit)


class Machine(NamedTuple):
    """All that a choice of blocks may depend on."""

    target: Target
    threads: int
    cache_bytes: int


class Program:
    def __init__(self, target: Target, threads: int, cache_bytes: int) -> None:
        """`cache_bytes` is the size of one core's second-level cache."""
        self.target, self.threads, self.cache_bytes = target, threads, cache_bytes
        self.machine = Machine(target, threads, cache_bytes)
        self.inputs: list[Buffer] = []
        self.steps: list[Step] = []
        # Blocks that the rule now running may write into.
        self.donated: set[Block] = set()
        self.prepared: dict[Hashable, Buffer] = {}
        # What steps have made for later ones to share, and how often a buffer was a candidate for that.
        self.derived: dict[Hashable, Buffer] = {}
        self.uses: collections.Counter[Buffer] = collections.Counter()
        self.origin: Sequence[Node] = ()

    def input(self, array: Array) -> Buffer:
        self.inputs.append(Buffer.over(Block(position=len(self.inputs)), array))
        return self.inputs[-1]

    def empty(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Buffer:
        """New dense memory with the axes in `order`, outermost first; row-major by default."""
        strides = dense_strides(shape, range(len(shape)) if order is None else order)
        return Buffer(Block(math.prod(shape) * dtype.itemsize), 0, shape, strides, dtype)

    def constant(self, array: Array) -> Buffer:
        return Buffer.over(Block(constant=array), array)

    def table(self, words: Sequence[int] | Array) -> Buffer:
        return self.constant(np.array(words, dtypes.int64))

    def space(self, axes: Sequence[Axis], operands: int) -> Buffer:
        return self.table(space_table(axes, operands))

    def job_count(self, cycles: float) -> int:
        """Into how many jobs work of this size is best cut: a few for each thread, so that they even out."""
        per_thread = min(int(cycles / LEAST_JOB) // self.threads, _JOBS_PER_THREAD)
        if self.threads == 1 or not per_thread:
            return 1 if self.threads == 1 else max(int(cycles / LEAST_JOB), 1)
        return per_thread * self.threads

    def call(
        self,
        recipe: Recipe,
        blocks: Mapping[str, tuple[int, int]],
        cycles: float,
        arguments: Mapping[str, Argument | Sequence[Argument]],
        scratch: Mapping[str, int] | None = None,
        pointwise: bool = False,
    ) -> None:
        """Append a step, with a job for each combination of blocks.

        `blocks` maps the names that the kernel passes to `shares` to (extent, block size). `cycles` is the
        cost on one core, and `scratch` has the bytes of each part of a thread's scratch memory.
        """
        flat: dict[str, Argument] = {}
        for name, (extent, block) in blocks.items():
            if extent == 0:
                return
            flat[name], flat[f"{name}_block"] = extent, block
        for name, value in arguments.items():
            if isinstance(value, Sequence):
                flat.update({f"{name}.{index}": item for index, item in enumerate(value)})
            else:
                flat[name] = value
        used = 0
        for name, size in (scratch or {}).items():
            flat[f"scratch.{name}"], used = used, used + round_up(size, LINE_BYTES)
        jobs = math.prod(ceil_div(extent, block) for extent, block in blocks.values())
        self.steps.append(Step(recipe, jobs, flat, used, cycles, pointwise, self.origin))
