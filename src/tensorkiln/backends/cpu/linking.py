"""Turning a program into one native call: results, the memory plan, and the words that the stub walks."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...core.backend import Plan
from ...native.allocator import ALIGNMENT
from ...native.kernel import compile_kernel, load_kernel
from ...native.pool import MAX_JOBS
from ...native.runtime import runtime
from ...native.stubs import Header, Slot
from .buffer import Block, Buffer
from .loops import copy, copy_into
from .program import Program, Step, UnsupportedError, round_up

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
    results: list[Buffer] = []
    for output in outputs:
        taken = any(output.block is result.block for result in results)
        results.append(output if _is_fresh(output) and not taken else copy(program, output, output.order()))
    return results


def _buffers(step: Step) -> list[Buffer]:
    return [value for value in step.arguments.values() if isinstance(value, Buffer)]


def overwrite_inputs(program: Program, outputs: Sequence[Buffer]) -> bool:
    """Make output i land in input i. False if their layouts differ."""
    targets = program.inputs[: len(outputs)]
    pairs = [(output, target) for output, target in zip(outputs, targets, strict=True) if output != target]
    results = as_results(program, [output for output, _ in pairs])
    if not all(
        new.dtype == old.dtype and new.same_layout(old) for new, (_, old) in zip(results, pairs, strict=True)
    ):
        return False
    for result, (_, target) in zip(results, pairs, strict=True):
        if not _redirect(program, result, target):
            copy_into(program, result, target)
    return True


def _redirect(program: Program, result: Buffer, target: Buffer) -> bool:
    """Compute `result` in the memory of `target`, if nothing reads that afterwards."""
    touching = [[buffer.block for buffer in _buffers(step)] for step in program.steps]
    first = next((index for index, blocks in enumerate(touching) if result.block in blocks), len(touching))
    if any(target.block in blocks for blocks in touching[first + 1 :]):
        return False
    if first < len(touching) and target.block in touching[first]:
        views = [
            buffer
            for buffer in _buffers(program.steps[first])
            if buffer.block in (result.block, target.block)
        ]
        if not program.steps[first].pointwise or any(
            view.offset or not view.same_layout(views[0]) for view in views
        ):
            return False
    for index, step in enumerate(program.steps):
        moved = {
            name: replace(value, block=target.block)
            for name, value in step.arguments.items()
            if isinstance(value, Buffer) and value.block is result.block
        }
        program.steps[index] = replace(step, arguments={**step.arguments, **moved})
    return True


def plan_memory(steps: Sequence[Step], results: Sequence[Block]) -> tuple[dict[Block, int], int]:
    """Offsets in one workspace for the temporary blocks, which share memory if their lives do not overlap."""
    last_use = {buffer.block: index for index, step in enumerate(steps) for buffer in _buffers(step)}
    offsets: dict[Block, int] = {}
    live: list[tuple[int, int, int]] = []
    total, outside = 0, set(results)
    for index, step in enumerate(steps):
        live = [entry for entry in live if entry[2] >= index]
        for block in (buffer.block for buffer in _buffers(step)):
            if (
                block.position is None
                and block.constant is None
                and block not in offsets
                and block not in outside
            ):
                size, start = round_up(block.size, ALIGNMENT), 0
                for begin, end, _ in live:
                    if begin - start >= size:
                        break
                    start = max(start, end)
                bisect.insort(live, (start, start + size, last_use[block]))
                offsets[block], total = start, max(total, start + size)
    return offsets, total


def link(program: Program, results: Sequence[Buffer], multiple: bool, on_failure: Callable[..., Any]) -> Plan:
    """A function of the inputs that returns `results`: a tuple if `multiple`, else the one, or None for none."""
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
