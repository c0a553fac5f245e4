"""A program as one object file and one block of weights, which need no Python.

The object holds the kernels, a thread pool, the table of steps and one public function:
`int run(weights, workspace, inputs..., outputs...)`. It needs only the C, math and thread libraries.
"""

import ctypes
import enum
import hashlib
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.array_utils import byte_bounds

from ...core.values import Array
from ...graph.backend import UnsupportedError
from ...native import llvm, pool
from ...native.allocator import ALIGNMENT
from ...native.builder import Function, Module, Variable
from ...native.kernel import Kernel, Recipe
from ...native.types import I32, I64
from ...native.values import Ptr
from ..buffer import Block, Buffer
from .memory_plan import plan_memory
from .program import Program, round_up

# Weights begin with these eight bytes, the format's version and a fingerprint, as little-endian words.
MAGIC = b"TKBUNDLE"
VERSION = 1


class Status(enum.IntEnum):
    OK = 0
    BAD_POINTER = 1
    WRONG_WEIGHTS = 2
    INDEX_OUT_OF_RANGE = 3


class _Slot(enum.IntEnum):
    """An argument of a kernel is one of these addresses plus an offset. The inputs and outputs follow."""

    ZERO = 0
    STATUS = 1
    WEIGHTS = 2
    WORKSPACE = 3
    FIRST_ARRAY = 4


class Standalone(NamedTuple):
    code: bytes
    weights: bytearray
    workspace_bytes: int
    threads: int


class _Weights:
    def __init__(self) -> None:
        self.content = bytearray(ALIGNMENT)
        self._starts: dict[tuple[int, int], int] = {}

    def offset_of(self, array: Array) -> int:
        """Where the first element lies. The memory is stored as it is, whatever the strides."""
        low, high = bounds = byte_bounds(array)
        if bounds not in self._starts:
            self._starts[bounds] = len(self.content)
            self.content += bytes((ctypes.c_char * (high - low)).from_address(low)) if array.size else b""
            self.content += bytes(-len(self.content) % ALIGNMENT)
        return self._starts[bounds] + int(array.__array_interface__["data"][0]) - low


def link_standalone(program: Program, results: Sequence[Buffer], symbol: str) -> Standalone:
    """The function `symbol`, which stores `results`. Each must be a whole block of its own."""
    offsets, workspace = plan_memory(program.steps, [result.block for result in results])
    first_result = _Slot.FIRST_ARRAY + len(program.inputs)
    slots: dict[Block, int] = {result.block: first_result + index for index, result in enumerate(results)}
    module, weights = Module(program.target), _Weights()

    def encode(value: int | Buffer) -> tuple[int, int]:
        if not isinstance(value, Buffer):
            return _Slot.ZERO, value
        block, shift = value.block, value.offset * value.dtype.itemsize
        if block.constant is not None:
            return _Slot.WEIGHTS, weights.offset_of(block.constant) + shift
        if block.position is not None:
            return _Slot.FIRST_ARRAY + block.position, shift
        return (slots[block], shift) if block in slots else (_Slot.WORKSPACE, offsets[block] + shift)

    kernels: dict[Recipe, Kernel] = {}
    words: list[str] = []
    for step in program.steps:
        if step.jobs > pool.MAX_JOBS:
            raise UnsupportedError
        if step.recipe not in kernels:
            kernels[step.recipe] = _add_kernel(module, step.recipe, len(kernels))
        built = kernels[step.recipe]
        pairs = [
            (_Slot.STATUS, 0) if name == "status" else encode(step.arguments[name])
            for name in built.arguments
        ]
        numbers = step.jobs, len(pairs), *[number for pair in pairs for number in pair]
        words += [f"ptrtoint (ptr @{built.name} to i64)", *[str(int(number)) for number in numbers]]
    items = ", ".join(f"i64 {word}" for word in [*words, "0"])
    module.declarations["steps"] = f"@steps = private constant [{len(words) + 1} x i64] [{items}]"
    weights.content += bytes(ALIGNMENT)
    digest = hashlib.sha256(weights.content)
    digest.update(items.encode())
    head = struct.pack("<8sq8s", MAGIC, VERSION, digest.digest())
    weights.content[: len(head)] = head

    threads = program.threads if any(step.jobs > 1 for step in program.steps) else 1
    scratch = max([0, *[step.scratch for step in program.steps]])
    pool.define(module)
    most = max([1, *[len(built.arguments) for built in kernels.values()]])
    _define_walk(module, len(program.steps), most, (workspace, scratch, threads))
    _define_run(module, [buffer.size for buffer in (*program.inputs, *results)], struct.unpack("<3q", head))
    code = llvm.compile_ir(_exporting(str(module), symbol), program.target)
    return Standalone(
        code, weights.content, round_up(max(workspace + scratch * threads, 1), ALIGNMENT), threads
    )


def _add_kernel(module: Module, recipe: Recipe, number: int) -> Kernel:
    built = recipe.build(module.target)
    built.name = f"{recipe.name}.{number}"
    known = {function.name for function in module.functions}
    module.functions += [function for function in built.module.functions if function.name not in known]
    module.declarations |= built.module.declarations
    return built


def _define_walk(module: Module, steps: int, most_arguments: int, resources: tuple[int, int, int]) -> None:
    f = Function(module, "walk", 1, I32)
    slots, arguments = f.parameters[0].as_pointer(I64), f.local_array(I64, most_arguments)
    workspace, scratch, threads = resources
    cursor = Variable(Ptr(f, I64, "@steps"))
    with f.loop(0, steps):
        step = cursor.get()
        with f.loop(0, step[2]) as position:
            arguments[position] = slots[step[position * 2 + 3]] + step[position * 2 + 4]
        spare = slots[_Slot.WORKSPACE] + workspace
        f.call_void("pool_run", step[0], arguments.address, step[1], spare, scratch, threads)
        with f.when(slots[_Slot.STATUS].as_pointer(I64)[0].ne(0)):
            f.ret(f.constant(Status.INDEX_OUT_OF_RANGE, I32))
        cursor.set(step + (step[2] * 2 + 3))
    f.ret(f.constant(Status.OK, I32))


def _define_run(module: Module, sizes: Sequence[int], head: Sequence[int]) -> None:
    f = Function(module, "run", 2 + len(sizes), I32)
    weights, workspace, *arrays = f.parameters
    for pointer in [weights, workspace, *[array for array, size in zip(arrays, sizes, strict=True) if size]]:
        with f.when(pointer.eq(0)):
            f.ret(f.constant(Status.BAD_POINTER, I32))
    with f.when(((weights | workspace) & ALIGNMENT - 1).ne(0)):
        f.ret(f.constant(Status.BAD_POINTER, I32))
    for position, word in enumerate(head):
        with f.when(weights.as_pointer(I64)[position].ne(word)):
            f.ret(f.constant(Status.WRONG_WEIGHTS, I32))

    # 0 before the first call, 1 while that sets the pool up, and then 2.
    started = f.global_words("started", 1)
    with f.when(started.compare_and_swap(0, 1)):
        f.call_void("pool_reset")
        started.atomic_store(2)
    with f.while_(lambda: started.atomic_load() < 2):
        f.pause()

    slots, status = f.local_array(I64, _Slot.FIRST_ARRAY + len(arrays)), f.local_array(I64, 1)
    status[0], slots[_Slot.ZERO], slots[_Slot.STATUS] = 0, 0, status.address
    for position, pointer in enumerate(f.parameters, _Slot.WEIGHTS):
        slots[position] = pointer
    f.ret(f.call("walk", I32, slots.address))


def _exporting(text: str, symbol: str) -> str:
    """The module with `run` as `symbol` and all else private, so that one program can link many bundles."""
    text = re.sub(r"^(@\S+ = )(global|constant) ", r"\1internal \2 ", text, flags=re.MULTILINE)
    text = re.sub(r"^define (?!internal )", "define internal ", text, flags=re.MULTILINE)
    # A name of ours could otherwise be the same as `symbol`.
    text = re.sub(rf"@{symbol}\b(?!\.)", f"@{symbol}.private", text)
    return text.replace("define internal i32 @run(", f"define i32 @{symbol}(")
