"""Kernels that read bags of rows. A job is a stretch of one feature's bags, described by a `Stretch`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...native.builder import Variable
from ...native.kernel import Kernel, kernel
from ...native.types import F16, F32, I8, I32, I64, U8, U16, U32, U64, Type
from ...native.values import Ptr, Val
from ...prims.embedding.rows import FP8_SCALE, RowFormat
from ..elements import stored_type
from ..space import vector_steps
from .columns import LINE, pieces, prefetch, record, sweeps, total, vectors

# How far ahead rows are asked for: enough bytes to cover the wait for memory, within these many rows.
_BYTES_AHEAD, _ROWS_AHEAD = 4096, (8, 32)


class Stretch(NamedTuple):
    """`bags` from bag `first`, with their places in the result, and their table."""

    first: int
    bags: int
    at: int
    step: int
    start: int
    rows: int
    limit: int
    remapping: int


@dataclass(frozen=True, slots=True)
class Inputs:
    index_dtype: str
    offset_dtype: str
    pooling: str
    weighted: bool

    def pointers(self, k: Kernel) -> tuple[Ptr, Ptr]:
        indices = k.pointer("indices", stored_type(self.index_dtype))
        return indices, k.pointer("offsets", stored_type(self.offset_dtype))

    def share(self, begin: Val, end: Val) -> Val:
        """What a bag's sum is multiplied by."""
        return 1 / (end - begin).max(1).to(F32) if self.pooling == "mean" else begin.function.constant(1, F32)


@kernel
def check_bags(k: Kernel, index_dtype: str, offset_dtype: str) -> None:
    """Fail unless offsets rise from 0 to between `least_count` and `index_count`, and indices fit."""
    job = record(k, "stretches", k.job, Stretch._fields)
    indices, offsets = Inputs(index_dtype, offset_dtype, "", False).pointers(k)
    count, own = k.size("index_count"), offsets + job["first"]
    begin, end = own[0].to(I64), own[job["bags"]].to(I64)
    ends_differ = offsets[0].ne(0) | (offsets[k.size("bag_count")].to(I64) < k.size("least_count"))
    with k.when(ends_differ | (begin < 0) | (end > count)):
        k.fail()
    for bag, lanes in vector_steps(k, job["bags"], (k.lanes, 1)):
        _fail_if_any(k, (own + bag + 1).load(lanes) < (own + bag).load(lanes))
    unsigned = Type("uint", indices.element.bits)
    last = (job["limit"] - 1).min((1 << unsigned.bits - 1) - 1).to(unsigned)
    for position, lanes in vector_steps(k, end - begin, (4 * k.lanes, 1)):
        _fail_if_any(k, (indices + begin + position).load(lanes).to(unsigned) > last)


def _fail_if_any(k: Kernel, mask: Val) -> None:
    with k.when(mask.bits_as(Type("uint", mask.type.lanes)).ne(0)):
        k.fail()


class _Rows:
    """The rows that a job's indices name."""

    def __init__(self, k: Kernel, inputs: Inputs, format: RowFormat, remapped: bool) -> None:
        self.k, self.format, self.remapped = k, format, remapped
        self.job = job = record(k, "stretches", k.job, Stretch._fields)
        self.indices, offsets = inputs.pointers(k)
        self.offsets = offsets + job["first"]
        self.begin, self.end = self.offsets[0].to(I64), self.offsets[job["bags"]].to(I64)
        self.table = k.pointer("storage", I8) + job["start"]
        self.remapping = (k.pointer("storage", I8) + job["remapping"]).cast(I32)

    def _index(self, position: Val) -> Val:
        return self.indices[position].to(I64)

    def _number(self, position: Val) -> Val:
        return self.remapping[self._index(position)].to(I64) if self.remapped else self._index(position)

    def ask_ahead(self, position: Val, first: Val | int, size: int) -> None:
        """Prefetch `size` bytes from byte `first` of a row to come."""
        ahead, last = min(max(_BYTES_AHEAD // size, _ROWS_AHEAD[0]), _ROWS_AHEAD[1]), self.end - 1
        if self.remapped:
            (self.remapping + self._index((position + 2 * ahead).min(last))).prefetch()
        row = self.table + self._number((position + ahead).min(last)) * self.format.size
        prefetch(row + first, size, self.format.size % LINE == 0 or LINE % self.format.size == 0)

    def at(self, position: Val) -> Iterator[Ptr]:
        """The caller's body runs unless the row is pruned."""
        number = self._number(position)
        if not self.remapped:
            yield self.table + number * self.format.size
            return
        with self.k.when(number.to(U64) < self.job["rows"].to(U64)):
            yield self.table + number * self.format.size

    def bags(self) -> Iterator[tuple[Val, Val, Val]]:
        """Each bag's first and last position, and its place in the result."""
        with self.k.loop(0, self.job["bags"]) as bag:
            begin, end = self.offsets[bag].to(I64), self.offsets[bag + 1].to(I64)
            yield begin, end, self.job["at"] + bag * self.job["step"]


def floats(row: Ptr, precision: str, column: Val, lanes: int) -> Val:
    """Numbers of a row that has no scale."""
    if precision != "fp8":
        return (row.cast(stored_type(precision)) + column).load(lanes).to(F32)
    # Extending the sign copies it into the bit above the exponent, where it is cleared.
    bits = (row.cast(I8) + column).load(lanes).to(U16) << 7 & 0xBF80
    return bits.bits_as(F16).to(F32) * FP8_SCALE


def _zipped(k: Kernel, parts: Sequence[Val]) -> Val:
    """Lane i of part j in lane `i * len(parts) + j`."""
    if len(parts) == 1 or parts[0].type.lanes == 1:
        return k.pack(parts)
    even, odd = _zipped(k, parts[::2]), _zipped(k, parts[1::2])
    lanes = even.type.lanes
    return even.shuffle([lane + side for lane in range(lanes) for side in (0, lanes)], odd)


class _FloatSums:
    def __init__(self, k: Kernel, format: RowFormat, column: Val, count: int) -> None:
        self.precision, self.column = format.precision, column
        self.sums = {start: k.variable(k.constant(0, F32.times(lanes))) for start, lanes in pieces(count)}

    def add(self, row: Ptr, weight: Val | None) -> None:
        for start, held in self.sums.items():
            old = held.get()
            new = floats(row, self.precision, self.column + start, old.type.lanes)
            held.set(old + new if weight is None else new.mul_add(weight, old))

    def results(self) -> Iterator[tuple[int, Val]]:
        return ((start, held.get()) for start, held in self.sums.items())


class _CodeSums:
    """Sums of scaled integers. A lane takes a word of several codes, and each field has a sum of its own.

    A field is masked where it lies, so that a code costs a mask, a conversion and a multiply-add. The
    shifts, the interleaving and the biases are left for the end of the bag.
    """

    def __init__(self, k: Kernel, format: RowFormat, column: Val, count: int) -> None:
        self.k, self.format, self.first = k, format, column * format.bits // 8 + format.numbers_at
        self.bias = k.variable(k.constant(0, F32))
        self.sums: dict[int, list[Variable[Val]]] = {}
        for start, length in pieces(count):
            fields = 1 if format.bits == 8 else min(length, 8)
            self.sums[start] = [k.variable(k.constant(0, F32.times(length // fields))) for _ in range(fields)]

    def add(self, row: Ptr, weight: Val | None) -> None:
        bits = self.format.bits
        pair = (row + self.format.scale_at).cast(stored_type(self.format.scale_dtype)).load(2).to(F32)
        scale, bias = (pair if weight is None else pair * weight).scalars()
        self.bias.set(self.bias.get() + bias)
        for start, sums in self.sums.items():
            at = (row + self.first + start * bits // 8).cast({8: U8, 16: U16, 32: U32}[len(sums) * bits])
            words = at.load(sums[0].get().type.lanes).to(U32)
            for field, held in enumerate(sums):
                # The last field is shifted down instead, or its top bit could pass for a sign.
                last = field == len(sums) - 1
                codes = words >> field * bits if last else words & (1 << bits) - 1 << field * bits
                held.set(codes.to(I32).to(F32).mul_add(scale, held.get()))

    def results(self) -> Iterator[tuple[int, Val]]:
        for start, sums in self.sums.items():
            shifts = [*[0.5 ** (field * self.format.bits) for field in range(len(sums) - 1)], 1]
            fields = [held.get().mul_add(by, self.bias.get()) for held, by in zip(sums, shifts, strict=True)]
            yield start, _zipped(self.k, fields)


def _pool(k: Kernel, rows: _Rows, inputs: Inputs, begin: Val, end: Val, out: Ptr) -> None:
    format = rows.format
    for column, count in sweeps(k, format.width):
        sums = (_CodeSums if format.is_scaled else _FloatSums)(k, format, column, count)
        with k.loop(begin, end) as position:
            if format.is_scaled:
                rows.ask_ahead(position, 0, format.size)
            else:
                rows.ask_ahead(position, column * (format.bits // 8), count * format.bits // 8)
            for row in rows.at(position):
                sums.add(row, k.pointer("weights")[position] if inputs.weighted else None)
        for start, result in sums.results():
            (out + column + start).store(result * inputs.share(begin, end))


@kernel
def look_up_bags(k: Kernel, inputs: Inputs, format: RowFormat, remapped: bool) -> None:
    rows, out = _Rows(k, inputs, format, remapped), k.pointer("out")
    if inputs.pooling == "none":
        with k.loop(rows.begin, rows.end) as position:
            _pool(k, rows, inputs, position, position + 1, out + position * format.width)
        return
    for begin, end, at in rows.bags():
        _pool(k, rows, inputs, begin, end, out + at)


@kernel
def sample_weight_grad(k: Kernel, inputs: Inputs, format: RowFormat, remapped: bool) -> None:
    """The product of each row with its bag's gradient. Rows have no scale."""
    rows = _Rows(k, inputs, format, remapped)
    for begin, end, at in rows.bags():
        grad = k.pointer("grad") + at
        with k.loop(begin, end) as position:
            rows.ask_ahead(position, 0, format.size)
            product = k.variable(k.constant(0, F32))
            for row in rows.at(position):
                for column, lanes in vectors(k, format.width):
                    terms = floats(row, format.precision, column, lanes) * (grad + column).load(lanes)
                    product.set(product.get() + total(terms))
            k.pointer("out")[position] = product.get() * inputs.share(begin, end)
