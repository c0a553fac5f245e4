"""Writing one CUDA kernel. Sizes and strides are arguments, so a kernel serves every shape of its form."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from ...core.dtypes import DType
from ..buffer import Buffer
from . import scalars
from .program import Address, Launch, Program, Step, Word

THREADS = 256
# Threads take further elements in turn, so a grid need only be large enough to fill any GPU.
MOST_BLOCKS = 1 << 16
# Indices below this are 32-bit, which is cheaper. The limit leaves room to add a grid's stride.
_NARROW_INDICES = 1 << 30


def with_place(at: Sequence[str], axis: int, place: str) -> list[str]:
    return [*at[:axis], place, *at[axis + 1 :]]


class Kernel:
    """Expressions are strings of CUDA C. The type `index` holds any position or offset."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._parameters: list[str] = []
        self._words: list[Word] = []
        self._lines: list[str] = []
        self._pointers: dict[tuple[Address, str], str] = {}
        self._shared: set[str] = set()
        self._names = itertools.count()
        self._largest = 0
        self._count = 0
        if program.last_check >= 0:
            self.line(f"if (*{self.failed()}) return;")

    def _parameter(self, kind: str, word: Word) -> str:
        name = f"a{len(self._words)}"
        self._parameters.append(f"{kind} {name}")
        self._words.append(word)
        return name

    def failed(self) -> str:
        return self._parameter("int32*", Address(self._program.failed, 0))

    def size(self, number: int) -> str:
        self._largest = max(self._largest, abs(number))
        return f"(index){self._parameter('int64', number)}"

    def wide(self, number: int) -> str:
        """A 64-bit argument that is not used as an index."""
        return self._parameter("int64", number)

    def line(self, text: str) -> None:
        self._lines.append(text)

    def name(self) -> str:
        return f"v{next(self._names)}"

    def let(self, kind: str, expression: str) -> str:
        name = self.name()
        self.line(f"{kind} {name} = ({kind})({expression});")
        return name

    def number(self, dtype: DType, expression: str) -> str:
        return self.let(scalars.computed_type(dtype), expression)

    def shared(self, dtype: DType) -> str:
        """An array with an element for each thread. A block has little such memory, so all uses share it."""
        self._shared.add(kind := scalars.computed_type(dtype))
        return f"shared_{kind}"

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        yield
        self.line("}")

    @contextlib.contextmanager
    def loop(self, stop: str, start: str = "0", step: str = "1") -> Iterator[str]:
        name = f"i{next(self._names)}"
        with self.block(f"for (index {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield name

    def bisect(self, start: str, stop: str, holds: Callable[[str], str]) -> str:
        """The first position from `start` at which a condition no longer `holds`, or else `stop`."""
        low, high = self.let("index", start), self.let("index", stop)
        with self.block(f"while ({low} < {high})"):
            middle = self.let("index", f"{low} + ({high} - {low}) / 2")
            self.line(f"if ({holds(middle)}) {low} = {middle} + 1; else {high} = {middle};")
        return low

    def unravel(self, position: str, shape: Sequence[int]) -> list[str]:
        """The coordinates of a row-major `position`."""
        found = []
        for length in shape[:0:-1]:
            divisor = self.size(max(length, 1))
            found.append(self.let("index", f"{position} % {divisor}"))
            position = self.let("index", f"{position} / {divisor}")
        return [position, *found[::-1]][: len(shape)]

    @contextlib.contextmanager
    def each(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Iterator[list[str]]:
        """Share the positions in `shape` among all threads. Neighbours follow the last axis of `order`."""
        axes = range(len(shape)) if order is None else order
        self._count = math.prod(shape)
        first = "(index)blockIdx.x * blockDim.x + threadIdx.x"
        with self.loop(self.size(self._count), first, "(index)gridDim.x * blockDim.x") as position:
            found = dict(zip(axes, self.unravel(position, [shape[axis] for axis in axes]), strict=True))
            yield [found[axis] for axis in range(len(shape))]

    def element(self, buffer: Buffer, at: Sequence[str]) -> str:
        """The stored element at these coordinates, as something to assign to."""
        kind, address = scalars.stored_type(buffer.dtype), Address.of(buffer)
        if (address, kind) not in self._pointers:
            self._pointers[address, kind] = self._parameter(kind + "*", address)
        span = sum(abs(step) * length for step, length in zip(buffer.strides, buffer.shape, strict=True))
        self._largest = max(self._largest, span)
        terms = [
            f"({place})" if step == 1 else f"({place}) * {self.size(step)}"
            for place, step in zip(at, buffer.strides, strict=True)
            if step and place != "0"
        ]
        return f"{self._pointers[address, kind]}[{' + '.join(terms) or 0}]"

    def load(self, buffer: Buffer, at: Sequence[str]) -> str:
        if buffer.block in self._program.by_value:
            word = self._parameter("int64", Address(buffer.block, 0))
            return self.number(buffer.dtype, scalars.from_word(word, buffer.dtype))
        return self.number(buffer.dtype, scalars.decoded(self.element(buffer, at), buffer.dtype))

    def store(self, buffer: Buffer, at: Sequence[str], value: str) -> None:
        self.line(f"{self.element(buffer, at)} = {scalars.encoded(value, buffer.dtype)};")

    def combine(self, operation: str, dtype: DType, total: str, term: str) -> None:
        self.line(f"{total} = {scalars.operation(operation, dtype, total, term)};")

    def launch_check(self) -> None:
        """Launch a kernel that may set `failed`."""
        self.launch()
        self._program.last_check = len(self._program.steps) - 1

    def launch(
        self,
        grid: tuple[int, int] | None = None,
        pointwise: tuple[Sequence[Buffer], Sequence[Buffer]] | None = None,
    ) -> None:
        """Append the kernel to the program, with (blocks, threads), by default those that `each` needs."""
        threads = min(THREADS, -(-self._count // 32) * 32)
        blocks, threads = grid or (min(-(-self._count // THREADS), MOST_BLOCKS), threads)
        index = "int32" if max(self._largest, blocks * threads) < _NARROW_INDICES else "int64"
        shared = [f"__shared__ {kind} shared_{kind}[{THREADS}];" for kind in sorted(self._shared)]
        lines = [f"({', '.join(self._parameters)}) {{", f"typedef {index} index;", *shared, *self._lines, "}"]
        if blocks:
            self._program.append(Step(Launch("\n".join(lines), blocks, threads), self._words, pointwise))
