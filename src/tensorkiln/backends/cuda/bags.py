"""Looking up table-batched embeddings. Tables that share a row format share a kernel launch."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...core import dtypes
from ...graph.backend import UnsupportedError
from ...prims.embedding.bags import LookUpBags, SampleWeightGrad
from ...prims.embedding.layout import Bags, Run, Table
from ...prims.embedding.rows import FP8_SCALE, RowFormat
from ..buffer import Buffer
from .groups import copied, copy_into
from .kernel import Kernel
from .movement import reshaped
from .program import Program
from .rules import lowers, result_of


class Runs:
    """Some runs of bags with their tables, as numbers that a kernel reads by the run's place in the list."""

    def __init__(self, program: Program, bags: Bags, runs: Sequence[Run]) -> None:
        self.runs, self.tables = runs, [bags.tables[run.table] for run in runs]
        self.bag_count, self._program = sum(run.count for run in runs), program
        self._columns: dict[tuple[int, ...], Buffer] = {}

    def pick(self, k: Kernel, run: str, numbers: Sequence[int]) -> str:
        """Of `numbers`, one for each run, that of `run`."""
        if (key := tuple(numbers)) not in self._columns:
            self._columns[key] = self._program.constant(np.array(key, np.int64))
        return k.load(self._columns[key], [run])

    def find(self, k: Kernel, firsts: Sequence[int], number: str) -> str:
        """The last run whose entry in `firsts` is at most `number`."""
        after = k.bisect("1", k.size(len(firsts)), lambda run: f"{self.pick(k, run, firsts)} <= {number}")
        return k.let("index", f"{after} - 1")

    def place(self, k: Kernel, run: str, bag: str) -> str:
        """Where `bag` begins in the flat pooled result."""
        origin = self.pick(k, run, [each.at - each.first * each.step for each in self.runs])
        return k.let("int64", f"{origin} + {bag} * {self.pick(k, run, [each.step for each in self.runs])}")


class Call:
    """The indices and offsets of one primitive, after kernels that check them."""

    def __init__(self, program: Program, bags: Bags, indices: Buffer, offsets: Buffer) -> None:
        self.program, self.bags, self.indices, self.offsets = program, bags, indices, offsets
        self.all = Runs(program, bags, [run for run in bags.runs(offsets.size) if run.count])
        self._check_offsets()
        self.is_empty = not (indices.size and self.all.runs)
        if not self.is_empty:
            self._check_indices()

    def _check_offsets(self) -> None:
        k = Kernel(self.program)
        with k.each(self.offsets.shape) as (at,):
            own, count = k.load(self.offsets, [at]), k.wide(self.indices.size)
            before = k.load(self.offsets, [f"{at} - ({at} > 0)"])
            falls_short = f"{own} < {k.wide(0 if self.bags.padded else self.indices.size)}"
            wrong_end = f"{at} == 0 && {own} != 0 || {at} == {k.size(self.offsets.size - 1)} && {falls_short}"
            k.line(f"if ({own} < {before} || {own} > {count} || {wrong_end}) *{k.failed()} = 1;")
        k.launch_check()

    def _check_indices(self) -> None:
        k = Kernel(self.program)
        with k.each(self.indices.shape) as (at,), self.entry(k, at) as (_, run):
            index = k.load(self.indices, [at])
            limit = self.all.pick(k, run, [table.limit for table in self.all.tables])
            k.line(f"if ({index} < 0 || {index} >= {limit}) *{k.failed()} = 1;")
        k.launch_check()

    @contextlib.contextmanager
    def entry(self, k: Kernel, at: str) -> Iterator[tuple[str, str]]:
        """The bag and the run of the index at a position, unless that is padding."""
        count = k.size(self.offsets.size - 1)
        bag = k.bisect("0", count, lambda bag: f"{k.load(self.offsets, [bag + ' + 1'])} <= {at}")
        with k.block(f"if ({bag} < {count})"):
            yield bag, self.all.find(k, [run.first for run in self.all.runs], bag)

    def span(self, k: Kernel, bag: str) -> tuple[str, str]:
        start, stop = (k.let("index", k.load(self.offsets, [at])) for at in (bag, f"{bag} + 1"))
        return start, stop

    def by_format(self) -> list[Runs]:
        groups: dict[tuple[RowFormat, bool], list[Run]] = collections.defaultdict(list)
        for run, table in zip(self.all.runs, self.all.tables, strict=True):
            groups[table.format, table.remapping is None].append(run)
        return [Runs(self.program, self.bags, runs) for runs in groups.values()]


def _alignment(table: Table) -> list[tuple[int, int]]:
    """The first byte of each array of numbers, with the bytes of one. Quantized rows are read bytewise."""
    words = [start for start, _ in (*table.moments, *filter(None, [table.remapping]))]
    return [(table.start, max(table.format.bits // 8, 1)), *[(start, 4) for start in words]]


def aligned(program: Program, bags: Bags, storage: Buffer) -> Buffer:
    """`storage`, or a copy, in which every number lies on a multiple of its size, as a GPU needs."""
    if any(start % size for table in bags.tables for start, size in _alignment(table)):
        raise UnsupportedError
    suits = storage.strides == (1,) and program.is_aligned(storage, 4)
    return storage if suits else copied(program, storage)


def pointer(k: Kernel, storage: Buffer, kind: str, byte: str) -> str:
    return k.let(kind + "*", f"&{k.element(storage, ['0'])} + {byte}")


def _decoded(k: Kernel, format: RowFormat, row: str, column: str) -> str:
    """One number of the row whose bytes `row` points to."""
    if format.precision == "float32":
        return f"((float32*){row})[{column}]"
    if format.precision == "float16":
        return f"from_float16(((uint16*){row})[{column}])"
    if format.precision == "fp8":
        code = k.let("uint32", f"{row}[{column}]")
        return f"from_float16((uint16)(({code} & 0x80) << 8 | ({code} & 0x7F) << 7)) * {FP8_SCALE}"
    per_byte, size = 8 // format.bits, np.dtype(format.scale_dtype).itemsize
    byte = f"{row}[{format.numbers_at} + {column} / {per_byte}]"
    code = f"({byte} >> {column} % {per_byte} * {format.bits} & {(1 << format.bits) - 1})"
    scale, bias = (
        f"unaligned_{format.scale_dtype}({row} + {k.size(format.scale_at + at)})" for at in (0, size)
    )
    return f"fmaf({code}, {scale}, {bias})"


class _Reader:
    """Reads the table of one run."""

    def __init__(self, k: Kernel, storage: Buffer, runs: Runs, run: str) -> None:
        self._k, self._format, self._map = k, runs.tables[0].format, None
        self._rows = pointer(k, storage, "uint8", runs.pick(k, run, [table.start for table in runs.tables]))
        if maps := [table.remapping[0] for table in runs.tables if table.remapping]:
            self._map = pointer(k, storage, "uint32", runs.pick(k, run, maps))
            self._count = runs.pick(k, run, [table.rows for table in runs.tables])

    def read(self, index: str, column: str) -> str:
        """0 if the row is pruned."""
        k = self._k
        value, number = k.let("float32", "0"), index if self._map is None else f"{self._map}[{index}]"
        with k.block("" if self._map is None else f"if ({number} < {self._count})"):
            row = k.let("uint8*", f"{self._rows} + {number} * {k.wide(self._format.size)}")
            k.line(f"{value} = {_decoded(k, self._format, row, column)};")
        return value


@contextlib.contextmanager
def _each_bag(k: Kernel, runs: Runs, inner: int) -> Iterator[tuple[str, str, str]]:
    """A thread for each bag of `runs` and each of `inner` numbers: its run, its bag and that number."""
    befores = list(itertools.accumulate([run.count for run in runs.runs[:-1]], initial=0))
    with k.each((runs.bag_count, inner)) as (at, number):
        run = runs.find(k, befores, at)
        shifts = [each.first - before for each, before in zip(runs.runs, befores, strict=True)]
        yield run, k.let("index", f"{at} + {runs.pick(k, run, shifts)}"), number


def _zeros(program: Program, out: Buffer) -> Buffer:
    return copy_into(program, out, program.constant(np.zeros((), dtypes.float32)))


@lowers(LookUpBags)
def _look_up(
    program: Program, prim: LookUpBags, storage: Buffer, indices: Buffer, offsets: Buffer, *weights: Buffer
) -> Buffer:
    storage, call = aligned(program, prim.bags, storage), Call(program, prim.bags, indices, offsets)
    out = program.empty(*result_of(prim, storage, indices, offsets, *weights))
    if call.is_empty:
        return _zeros(program, out)
    for runs in call.by_format():
        k = Kernel(program)
        # Neighbouring threads take neighbouring columns, so a row is read at once.
        with _each_bag(k, runs, runs.tables[0].format.width) as (run, bag, column):
            table, total = _Reader(k, storage, runs, run), k.let("float32", "0")
            start, stop = call.span(k, bag)
            with k.loop(stop, start) as at:
                value = table.read(k.load(indices, [at]), column)
                if prim.bags.pooling == "none":
                    k.store(out, [at, column], value)
                else:
                    k.line(f"{total} += {' * '.join([value, *[k.load(x, [at]) for x in weights]])};")
            if prim.bags.pooling == "mean":
                k.line(f"if ({stop} > {start}) {total} /= {stop} - {start};")
            if prim.bags.pooling != "none":
                k.store(reshaped(program, out, (out.size,)), [f"{runs.place(k, run, bag)} + {column}"], total)
        k.launch()
    return out


@lowers(SampleWeightGrad)
def _sample_weight_grad(
    program: Program, prim: SampleWeightGrad, storage: Buffer, indices: Buffer, offsets: Buffer, grad: Buffer
) -> Buffer:
    storage, call = aligned(program, prim.bags, storage), Call(program, prim.bags, indices, offsets)
    out, grad = program.empty(indices.shape, dtypes.float32), reshaped(program, grad, (grad.size,))
    if prim.bags.padded or call.is_empty:
        _zeros(program, out)
    for runs in () if call.is_empty else call.by_format():
        k, lanes = Kernel(program), -(-indices.size // (offsets.size - 1))
        with _each_bag(k, runs, lanes) as (run, bag, lane):
            table, place = _Reader(k, storage, runs, run), runs.place(k, run, bag)
            start, stop = call.span(k, bag)
            with k.loop(stop, f"{start} + {lane}", k.size(lanes)) as at:
                total, index = k.let("float32", "0"), k.load(indices, [at])
                with k.loop(k.size(runs.tables[0].format.width)) as column:
                    k.line(
                        f"{total} += {table.read(index, column)} * {k.load(grad, [f'{place} + {column}'])};"
                    )
                k.store(out, [at], f"{total} / ({stop} - {start})" if prim.bags.pooling == "mean" else total)
        k.launch()
    return out
