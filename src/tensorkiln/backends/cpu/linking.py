"""Turning a program into one native call: its results, and the words that the stub walks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from ...core.backend import Plan
from ...core.errors import BoundsError
from ...core.values import Array
from ...graph.backend import GraphPlan
from ...graph.evaluate import evaluate
from ...graph.ir import Graph
from ...native.kernel import compile_kernel, load_kernel
from ...native.pool import MAX_JOBS
from ...native.runtime import runtime
from ...native.stubs import Header, Slot
from ..buffer import Block, Buffer
from .loops import copy, copy_into
from .memory_plan import lifetimes, may_share, plan_memory
from .program import Program, Step, UnsupportedError

# Smaller results come from NumPy's own allocator, which is quicker for them and causes no page faults.
_POOLED_BYTES = 1 << 14
# In cycles. Giving up the GIL for less can cost a whole switch interval beside a busy thread.
_LONG = 500_000
_MOST_BYTES = 1 << 60


def _is_fresh(buffer: Buffer) -> bool:
    """Whether `buffer` is exactly a block that the program makes, and so can be a new array."""
    block = buffer.block
    whole = buffer.offset == 0 and buffer.size * buffer.dtype.itemsize == block.size
    return block.position is None and block.constant is None and whole and buffer.is_dense(buffer.order())


def as_results(program: Program, outputs: Sequence[Buffer]) -> list[Buffer]:
    """`outputs`, each in a fresh block of its own."""
    results: dict[Block, Buffer] = {}
    for output in outputs:
        usable = _is_fresh(output) and output.block not in results
        result = output if usable else copy(program, output, output.order())
        results[result.block] = result
    return list(results.values())


def overwrite_inputs(program: Program, outputs: Sequence[Buffer], count: int) -> list[Buffer | None]:
    """Make each of the first `count` outputs land in the input at its position, if their layouts agree.

    Returns None for those, and the others as results.
    """
    targets = dict(enumerate(program.inputs[:count]))
    moved = [at for at, output in enumerate(outputs) if output != targets.get(at)]
    results = dict(zip(moved, as_results(program, [outputs[at] for at in moved]), strict=True))
    first, last = lifetimes(program.steps)
    homes: dict[Block, Block] = {}
    for at, target in targets.items():
        result = results.get(at)
        if result is None or result.dtype != target.dtype or not result.same_layout(target):
            continue
        del results[at]
        born, dies = first.get(result.block, len(program.steps)), last.get(target.block, -1)
        if dies < born or (dies == born and may_share(program.steps[born], result.block, target.block)):
            homes[result.block] = target.block
        else:
            copy_into(program, result, target)
    program.steps[:] = [_rehomed(step, homes) for step in program.steps]
    return [results.get(at) for at in range(len(outputs))]


def _rehomed(step: Step, homes: Mapping[Block, Block]) -> Step:
    moved = {
        name: replace(value, block=homes[value.block])
        for name, value in step.arguments.items()
        if isinstance(value, Buffer) and value.block in homes
    }
    return replace(step, arguments={**step.arguments, **moved}) if moved else step


def link(program: Program, results: Sequence[Buffer], multiple: bool, on_failure: Callable[..., Any]) -> Plan:
    """A function of the inputs that returns `results`: a tuple if `multiple`, else the one or None."""
    offsets, workspace = plan_memory(program.steps, [result.block for result in results])
    if max([workspace, *[result.block.size for result in results]]) > _MOST_BYTES:
        raise MemoryError(f"cannot allocate results of shapes {[result.shape for result in results]}")
    first_result = Slot.FIRST_ARRAY + len(program.inputs)
    slots = {result.block: first_result + index for index, result in enumerate(results)}
    kept: list[object] = [result.dtype for result in results]

    def encode(value: int | Buffer) -> tuple[int, int]:
        if not isinstance(value, Buffer):
            return Slot.ZERO, value
        block, shift = value.block, value.offset * value.dtype.itemsize
        if block.constant is not None:
            kept.append(block.constant)
            return Slot.ZERO, block.constant.__array_interface__["data"][0] + shift
        if block.position is not None:
            return Slot.FIRST_ARRAY + block.position, shift
        return (slots[block], shift) if block in slots else (Slot.WORKSPACE, offsets[block] + shift)

    words = [0] * len(Header)
    for result in results:
        words += [id(result.dtype), result.ndim, result.block.size >= _POOLED_BYTES, *result.shape]
        words += [stride * result.dtype.itemsize for stride in result.strides]
    for step in program.steps:
        if step.jobs > MAX_JOBS:
            raise UnsupportedError
        compiled = compile_kernel(step.recipe, program.target)
        words += [load_kernel(compiled), step.jobs, len(compiled.arguments)]
        for name in compiled.arguments:
            words += (Slot.STATUS, 0) if name == "status" else encode(step.arguments[name])
        words[Header.MOST_ARGUMENTS] = max(words[Header.MOST_ARGUMENTS], len(compiled.arguments))
    words[Header.INPUTS], words[Header.RESULTS] = len(program.inputs), len(results)
    words[Header.RETURNS], words[Header.STEPS] = 2 if multiple else len(results), len(program.steps)
    words[Header.WORKSPACE], words[Header.SCRATCH] = (
        workspace,
        max([0, *[step.scratch for step in program.steps]]),
    )
    words[Header.THREADS] = program.threads if any(step.jobs > 1 for step in program.steps) else 1
    words[Header.RELEASES_GIL] = sum(step.cycles for step in program.steps) > _LONG
    return runtime().bind(words, on_failure, kept)


def link_graph(graph: Graph, program: Program, results: Sequence[Buffer | None]) -> GraphPlan:
    """The plan of a lowered graph. None stands for a result that overwrites its input."""

    def explain_failure(*values: Array) -> NoReturn:
        evaluate(graph, values)
        raise BoundsError("an index in a compiled graph is out of range")

    overwritten = frozenset(at for at, result in enumerate(results) if result is None)
    return GraphPlan(link(program, list(filter(None, results)), True, explain_failure), overwritten)
