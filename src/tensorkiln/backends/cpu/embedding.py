"""Lowering rules for table-batched embeddings. Tables that share a row format share a step."""

import collections
import math
from collections.abc import Mapping, Sequence

from ...core import dtypes
from ...kernels.embedding.lookup import Inputs, Stretch, check_bags, look_up_bags, sample_weight_grad
from ...kernels.embedding.sorting import DIGIT_BITS, Sorting, is_scaled, sort_by_row
from ...kernels.embedding.update import Part, Stepping, step_rows
from ...native.kernel import Recipe
from ...prims.embedding.bags import LookUpBags, SampleWeightGrad, StepRows
from ...prims.embedding.layout import Bags, Run
from ...prims.embedding.rows import RowFormat
from ..buffer import Buffer
from .loops import arranged
from .movement import writable
from .program import Argument, Program, UnsupportedError, ceil_div
from .rules import lowers, result_spec

# The cycles that a look-up takes apart from its columns, and that sorting takes for each index.
_ROW_CYCLES = 20
_SORT_CYCLES = 15


def _dense(program: Program, x: Buffer) -> Buffer:
    return arranged(program, x, range(x.ndim))


class _Call:
    """The checked indices and offsets of one primitive."""

    def __init__(
        self, program: Program, bags: Bags, indices: Buffer, offsets: Buffer, weights: Sequence[Buffer]
    ):
        needs_halves = any(table.format.precision != "float32" for table in bags.tables)
        if not indices.size or offsets.size == 1 or (needs_halves and not program.target.converts_halves):
            raise UnsupportedError
        self.program, self.bags, self.per_bag = program, bags, indices.size / (offsets.size - 1)
        self.runs = [run for run in bags.runs(offsets.size) if run.count]
        self.inputs = Inputs(indices.dtype.name, offsets.dtype.name, bags.pooling, bool(weights))
        given = zip(("indices", "offsets", "weights"), (indices, offsets, *weights), strict=False)
        self.arguments: dict[str, Argument] = {name: _dense(program, x) for name, x in given}
        counts = {"index_count": indices.size, "bag_count": offsets.size - 1}
        counts["least_count"] = 0 if bags.padded else indices.size
        self._over_bags(check_bags(indices.dtype.name, offsets.dtype.name), self.runs, 0.3, counts)

    def cycles(self, runs: Sequence[Run], per_index: float) -> float:
        return sum(run.count for run in runs) * (self.per_bag + 1) * per_index

    def run(
        self,
        recipe: Recipe,
        name: str,
        records: Sequence[Sequence[int]],
        cycles: float,
        arguments: Mapping[str, Argument],
        scratch: Mapping[str, int] | None = None,
    ) -> None:
        """A step with a job for each of `records`, which the kernel finds under `name`."""
        table = self.program.table([word for record in records for word in record])
        blocks = {"jobs": (len(records), 1)}
        self.program.call(recipe, blocks, cycles, {**self.arguments, **arguments, name: table}, scratch)

    def _over_bags(
        self, recipe: Recipe, runs: Sequence[Run], per_index: float, arguments: Mapping[str, Argument]
    ) -> None:
        cycles, stretches = self.cycles(runs, per_index), []
        most = ceil_div(sum(run.count for run in runs), self.program.job_count(cycles))
        for run in runs:
            table, size = self.bags.tables[run.table], ceil_div(run.count, ceil_div(run.count, most))
            where = table.start, table.rows, table.limit, table.remapping[0] if table.remapping else 0
            stretches += [
                Stretch(run.first + at, min(size, run.count - at), run.at + at * run.step, run.step, *where)
                for at in range(0, run.count, size)
            ]
        self.run(recipe, "stretches", stretches, cycles, arguments)

    def read(self, weight_grad: bool, arguments: Mapping[str, Argument]) -> None:
        groups: dict[tuple[RowFormat, bool], list[Run]] = collections.defaultdict(list)
        for run in self.runs:
            table = self.bags.tables[run.table]
            groups[table.format, table.remapping is not None].append(run)
        for (format, remapped), runs in groups.items():
            recipe = (sample_weight_grad if weight_grad else look_up_bags)(self.inputs, format, remapped)
            self._over_bags(recipe, runs, _ROW_CYCLES + format.width / 2, arguments)


@lowers(LookUpBags)
def _look_up(
    program: Program, prim: LookUpBags, storage: Buffer, indices: Buffer, offsets: Buffer, *weights: Buffer
) -> Buffer:
    call = _Call(program, prim.bags, indices, offsets, weights)
    out = program.empty(*result_spec(prim, storage, indices, offsets, *weights))
    call.read(False, {"storage": _dense(program, storage), "out": out})
    return out


@lowers(SampleWeightGrad)
def _sample_weight_grad(
    program: Program, prim: SampleWeightGrad, storage: Buffer, indices: Buffer, offsets: Buffer, grad: Buffer
) -> Buffer:
    if prim.bags.padded or any(table.format.is_scaled for table in prim.bags.tables):
        raise UnsupportedError
    call, out = _Call(program, prim.bags, indices, offsets, ()), program.empty(indices.shape, dtypes.float32)
    call.read(True, {"storage": _dense(program, storage), "grad": _dense(program, grad), "out": out})
    return out


def _sort(call: _Call, by_table: Mapping[int, Sequence[Run]], count: int) -> dict[str, Argument]:
    """The step that sorts the entries of each table, and the arguments through which it hands them on."""
    program, sortings = call.program, []
    runs: list[Run] = []
    for number, own in by_table.items():
        bits = max((call.bags.tables[number].rows - 1).bit_length(), 1)
        # Clearing the counts of a digit must not take longer than the entries do.
        most = min(max(int(call.cycles(own, 1)).bit_length(), 4), DIGIT_BITS)
        digits = ceil_div(bits, most)
        sortings.append(Sorting(len(runs), len(own), digits, ceil_div(bits, digits)))
        runs += own
    found: dict[str, Argument] = {
        "entries": program.empty((count,), dtypes.int64),
        "bounds": program.empty((len(sortings), 2), dtypes.int64),
    }
    if is_scaled(call.inputs):
        found["sources"] = program.empty((count,), dtypes.uint32)
        found["factors"] = program.empty((count,), dtypes.float32)
    arguments: dict[str, Argument] = {
        **found,
        "spare": program.empty((count,), dtypes.int64),
        "runs": program.table([word for run in runs for word in run]),
        "width": call.bags.widths[0],
    }
    scratch = {"places": 4 << DIGIT_BITS}
    call.run(sort_by_row(call.inputs), "sortings", sortings, count * _SORT_CYCLES, arguments, scratch)
    return found


@lowers(StepRows)
def _step_rows(
    program: Program,
    prim: StepRows,
    storage: Buffer,
    grad: Buffer,
    indices: Buffer,
    offsets: Buffer,
    *rest: Buffer,
) -> Buffer:
    tables = prim.bags.tables
    # An entry has half a word for its row, and half for its gradient.
    if max(grad.size, indices.size, *[table.rows for table in tables]) > 1 << 31 or storage.strides != (1,):
        raise UnsupportedError
    call = _Call(program, prim.bags, indices, offsets, rest[3 : 3 + prim.weighted])
    by_table: dict[int, list[Run]] = collections.defaultdict(list)
    for run in call.runs:
        by_table[run.table].append(run)
    arguments = _sort(call, by_table, indices.size)
    out = writable(program, storage)
    arguments |= {"storage": out, "grad": _dense(program, grad), "settings": _dense(program, rest[0])}
    arguments |= {"step": rest[1], "seed": rest[2]}
    for format in dict.fromkeys(tables[number].format for number in by_table):
        costs = {
            (sorting, number): call.cycles(runs, 2 * _ROW_CYCLES + format.width)
            for sorting, (number, runs) in enumerate(by_table.items())
            if tables[number].format == format
        }
        cycles, parts = sum(costs.values()), []
        for (sorting, number), cost in costs.items():
            table, count = tables[number], math.ceil(cost / cycles * program.job_count(cycles))
            moments = [*[start for start, _ in table.moments], 0, 0][:2]
            parts += [Part(sorting, part, count, number, table.start, *moments) for part in range(count)]
        stochastic = prim.stochastic and format.precision == "float16"
        recipe = step_rows(Stepping(prim.optimizer, format, is_scaled(call.inputs), stochastic))
        call.run(recipe, "parts", parts, cycles, arguments, {"sum": 4 * format.width})
    return out
