"""The fused optimizer of table-batched embeddings.

Indices are sorted by table and row. A block of threads then takes each row: it adds the row's gradients in
the order of the indices, and steps. Nothing is atomic, so a run repeats bit for bit.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core import dtypes
from ...prims.embedding.bags import StepRows
from ...prims.embedding.optimizers import HALF_EXPONENTS, NOISE_BITS, RULES, Rule, Settings
from ..buffer import Buffer
from . import scalars
from .bags import Call, aligned, pointer
from .groups import WARP, across_lanes, power_of_two
from .kernel import MOST_BLOCKS, THREADS, Kernel
from .movement import reshaped, writable
from .program import Program
from .rules import lowers
from .sorting import sorted_positions


class _Entries(NamedTuple):
    """For each index: its row among those of all tables, its run, its gradient's place and its share."""

    keys: Buffer
    runs: Buffer
    places: Buffer
    factors: Buffer
    # The key of padding, which is above all others.
    unused: int


def _list_entries(call: Call, weights: Sequence[Buffer]) -> _Entries:
    program, bags, k = call.program, call.bags, Kernel(call.program)
    *bases, unused = itertools.accumulate([table.rows for table in bags.tables], initial=0)
    kinds = dtypes.int32 if unused < 1 << 31 else dtypes.int64, dtypes.int32, dtypes.int64, dtypes.float32
    keys, runs, places, factors = (program.empty(call.indices.shape, dtype) for dtype in kinds)
    with k.each(keys.shape) as at:
        key = k.let("int64", k.wide(unused))
        with call.entry(k, at[0]) as (bag, run):
            base = call.all.pick(k, run, [bases[each.table] for each in call.all.runs])
            k.line(f"{key} = {base} + {k.load(call.indices, at)};")
            factor = k.load(weights[0], at) if weights else "1.0f"
            if bags.pooling == "mean":
                factor += " / ({1} - {0})".format(*call.span(k, bag))
            pooled = bags.pooling != "none"
            k.store(
                places, at, call.all.place(k, run, bag) if pooled else f"{at[0]} * {k.wide(bags.widths[0])}"
            )
            k.store(runs, at, run)
            k.store(factors, at, factor)
        k.store(keys, at, key)
    k.launch()
    return _Entries(keys, runs, places, factors, unused)


class _Row:
    """Vectors as wide as a row, of which each thread of the block holds `held` columns."""

    def __init__(self, k: Kernel, width: str, held: int) -> None:
        self.k, self.width, self._held = k, width, held

    @contextlib.contextmanager
    def columns(self) -> Iterator[None]:
        """Inside, `column` is one of this thread's, and `own` its place among them."""
        with self.k.block(f"for (int own = 0; own < {self._held}; own++)"):
            self.k.line("const index column = own * blockDim.x + threadIdx.x;")
            with self.k.block(f"if (column < {self.width})"):
                yield

    def vector(self, formula: str) -> str:
        self.k.line(f"float32 {(name := self.k.name())}[{self._held}];")
        return self.assign(f"{name}[own]", formula)

    def assign(self, vector: str, formula: str) -> str:
        with self.columns():
            self.k.line(f"{vector} = {formula};")
        return vector

    def squares(self, vector: str) -> str:
        total = self.k.let("float32", "0")
        self.assign(total, f"{total} + {vector} * {vector}")
        across_lanes(self.k, "add", dtypes.float32, total, "threadIdx.x", "blockDim.x", "1")
        return total

    def norm(self, vector: str) -> str:
        return self.k.let("float32", f"sqrtf({self.squares(vector)})")

    def ratio(self, above: str, below: str) -> str:
        return self.k.let("float32", f"{above} > 0 && {below} > 0 ? ({above}) / ({below}) : 1")

    def moment(self, state: str, rowwise: bool, kept: str, gain: str, grad: str, squared: bool) -> str:
        """Store and return `kept` of the old moment at `state`, plus `gain` of the gradient or its square."""
        if not rowwise:
            term = f"({grad} * {grad})" if squared else grad
            return self.vector(f"{state}[column] = {kept} * {state}[column] + {gain} * {term}")
        # All threads read the old one before the barriers of the sum, and one writes after them.
        old = self.k.let("float32", f"*{state}")
        new = self.k.let("float32", f"{kept} * {old} + {gain} * ({self.squares(grad)} / {self.width})")
        self.k.line(f"if (threadIdx.x == 0) *{state} = {new};")
        return new


def _updated(
    row: _Row, rule: Rule, old: str, grad: str, states: Sequence[str], given: Settings, unbias: Sequence[str]
) -> str:
    """The formula for the new row, as in `prims.embedding.optimizers.updated`."""
    if rule.family == "lars":
        size = row.norm(old)
        trust = row.ratio(f"{given.eta} * {size}", f"{row.norm(grad)} + {given.l2} * {size}")
        term, rate = f"({grad} + {given.l2} * {old})", f"{given.lr} * {trust}"
        return f"{old} - {row.moment(states[0], False, given.momentum, rate, term, False)}"
    direction = row.assign(grad, f"{grad} + {given.l2} * {old}")
    if rule.family == "adagrad":
        direction = (
            f"{grad} / (sqrtf({row.moment(states[0], rule.rowwise[0], '1', '1', grad, True)}) + {given.eps})"
        )
    elif rule.family != "sgd":
        mean, square = (
            f"{row.moment(states[i], rule.rowwise[i], beta, f'(1 - {beta})', grad, i == 1)} / {unbias[i]}"
            for i, beta in enumerate((given.beta1, given.beta2))
        )
        direction = f"{mean} / (sqrtf({square}) + {given.eps})"
    direction = row.assign(grad, f"{direction} + {given.decay} * {old}")
    if rule.family == "lamb":
        direction = f"({direction} * {row.ratio(row.norm(old), row.norm(direction))})"
    return f"{old} - {given.lr} * {direction}"


def _summed(row: _Row, entries: _Entries, order: Buffer, grad: Buffer, first: str, key: str) -> str:
    """The gradient of the row whose entries begin at `first` in `order`."""
    k, total = row.k, row.vector("0")
    with k.loop(k.size(order.size), first) as step:
        entry = [k.load(order, [step])]
        k.line(f"if ({k.load(entries.keys, entry)} != {key}) break;")
        place, factor = k.load(entries.places, entry), k.load(entries.factors, entry)
        with row.columns():
            k.line(f"{total} += {k.load(grad, [f'{place} + column'])} * {factor};")
    return total


@contextlib.contextmanager
def _each_row(k: Kernel, entries: _Entries, order: Buffer) -> Iterator[tuple[str, str, list[str]]]:
    """A block for each row that has entries: where in `order` they begin, their key, and the first."""
    with k.loop(k.size(order.size), "blockIdx.x", "gridDim.x") as at:
        entry = [k.load(order, [at])]
        key, before = (
            k.load(entries.keys, entry),
            k.load(entries.keys, [k.load(order, [f"{at} - ({at} > 0)"])]),
        )
        with k.block(f"if ({key} != {k.wide(entries.unused)} && ({at} == 0 || {key} != {before}))"):
            yield at, key, entry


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
    call = Call(program, prim.bags, indices, offsets)
    out = writable(program, aligned(program, prim.bags, storage))
    if not call.is_empty:
        entries = _list_entries(call, rest[3 : 3 + prim.weighted])
        order, grad = sorted_positions(program, entries.keys), reshaped(program, grad, (grad.size,))
        for precision in dict.fromkeys(table.format.precision for table in call.all.tables):
            _step(prim, call, precision, out, grad, entries, order, rest[:3])
    return out


def _step(
    prim: StepRows,
    call: Call,
    precision: str,
    storage: Buffer,
    grad: Buffer,
    entries: _Entries,
    order: Buffer,
    numbers: Sequence[Buffer],
) -> None:
    """Step the tables of one precision."""
    k, rule, runs, dtype = Kernel(call.program), RULES[prim.optimizer], call.all, dtypes.canonical(precision)
    widths = [table.format.width * (table.format.precision == precision) for table in runs.tables]
    threads = max(power_of_two(max(widths), THREADS), WARP)
    given = Settings(*[k.load(numbers[0], [str(at)]) for at in range(len(Settings._fields))])
    step, seed = (k.load(x, []) for x in numbers[1:])
    betas = (given.beta1, given.beta2) if len(rule.rowwise) == 2 else ()
    unbias = [k.let("float32", f"1 - pow((float64){beta}, (float64){step})") for beta in betas]
    with _each_row(k, entries, order) as (first, key, entry):
        run, number = k.load(entries.runs, entry), k.let("int64", k.load(call.indices, entry))
        row = _Row(k, runs.pick(k, run, widths), power_of_two(-(-max(widths) // threads), max(widths)))
        k.line(f"if (!{row.width}) continue;")

        def part(kind: str, starts: Sequence[int], rowwise: bool = False) -> str:
            start = pointer(k, storage, kind, runs.pick(k, run, starts))
            return k.let(kind + "*", f"{start} + {number} * {1 if rowwise else row.width}")

        stored = part(scalars.stored_type(dtype), [table.start for table in runs.tables]) + "[column]"
        states = [
            part("float32", [table.moments[at][0] for table in runs.tables], rowwise)
            for at, rowwise in enumerate(rule.rowwise)
        ]
        old, total = (
            row.vector(scalars.decoded(stored, dtype)),
            _summed(row, entries, order, grad, first, key),
        )
        new = _updated(row, rule, old, total, states, given, unbias)
        if prim.stochastic and precision == "float16":
            table = runs.pick(k, run, [each.table for each in runs.runs])
            bits = k.let("uint32", f"mixed(mixed(mixed({seed}, {step}), {table}), {number})")
            noise = f"(mixed({bits}, column) >> {32 - NOISE_BITS}) / {1 << NOISE_BITS}.0f"
            new = "rounded_with_noise({}, {}, {}, {})".format(new, noise, *HALF_EXPONENTS)
        row.assign(stored, scalars.encoded(new, dtype))
    k.launch((min(order.size, MOST_BLOCKS), threads))
