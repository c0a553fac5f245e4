"""The fused backward pass: sum a row's gradients and step it, while it is in the nearest cache.

A job takes a part of one table's sorted entries, moved to the boundaries between rows. So each row is
summed by one job in the order of the indices, and results do not depend on the number of threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...native.kernel import Kernel, kernel
from ...native.types import F16, F32, F64, I8, I32, I64, U32
from ...native.values import Ptr, Val
from ...prims.embedding.optimizers import HALF_EXPONENTS, NOISE_BITS, RULES, Settings, mixed
from ...prims.embedding.rows import RowFormat
from .columns import LINE, pieces, prefetch, record, sweeps, total, vectors
from .lookup import floats

_ROWS_AHEAD = 12
_GRADIENTS_AHEAD = 6
_LOWER_HALF = (1 << 32) - 1


class Part(NamedTuple):
    """Part `part` of `parts` of the entries that job `sorting` sorted, and where their table is."""

    sorting: int
    part: int
    parts: int
    table: int
    start: int
    moment0: int
    moment1: int


@dataclass(frozen=True, slots=True)
class Stepping:
    optimizer: str
    format: RowFormat
    scaled: bool
    stochastic: bool


def _power(k: Kernel, base: Val, exponent: Val) -> Val:
    result, square, left = k.variable(k.constant(1, F64)), k.variable(base.to(F64)), k.variable(exponent)
    with k.while_(lambda: left.get() > 0):
        result.set((left.get() & 1).ne(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
    return result.get()


def _root(x: Val) -> Val:
    return x.intrinsic("sqrt")


def _ratio(above: Val, below: Val) -> Val:
    return ((above > 0) & (below > 0)).select(above / below, 1)


class _Table:
    """What a job knows of its table and its optimizer."""

    def __init__(self, k: Kernel, stepping: Stepping, job: dict[str, Val]) -> None:
        self.k, self.stepping, self.rule = k, stepping, RULES[stepping.optimizer]
        self.given = Settings(*[k.pointer("settings")[at] for at in range(len(Settings._fields))])
        storage, step = k.pointer("storage", I8), k.pointer("step", I32)[0]
        self.rows = storage + job["start"]
        widths = self.rule.moment_widths(stepping.format.width)
        self.moments = [((storage + job[f"moment{i}"]).cast(F32), width) for i, width in enumerate(widths)]
        if self.rule.family in ("adam", "lamb"):
            betas = self.given.beta1, self.given.beta2
            self.corrections = [(1 / (1 - _power(k, beta, step))).to(F32) for beta in betas]
        if stepping.stochastic:
            key = mixed(k.pointer("seed", U32)[0], step.to(U32), int)
            self.key = mixed(key, job["table"].to(U32), int)

    def ask_for(self, number: Val) -> None:
        size = self.stepping.format.size
        prefetch(self.rows + number * size, size, size % LINE == 0)
        for first, width in self.moments:
            prefetch(first + number * width, 4 * width, width == 1 or 4 * width % LINE == 0)


class _Row:
    """One row's step, on the gradient in `self.grad`. The rules are those of `prims.embedding.optimizers`."""

    def __init__(self, table: _Table, number: Val, grad: Ptr) -> None:
        self.k, self.table, self.given, self.grad = table.k, table, table.given, grad
        self.format, self.rowwise = table.stepping.format, any(table.rule.rowwise)
        self.start = table.rows + number * self.format.size
        self.moments = [first + number * width for first, width in table.moments]
        if table.stepping.stochastic:
            self.key = mixed(table.key, number.to(U32), int)

    def weights(self, column: Val, lanes: int) -> Val:
        return floats(self.start, self.format.precision, column, lanes)

    def summed(self, column: Val, lanes: int) -> Val:
        return (self.grad + column).load(lanes)

    def gradient(self, column: Val, lanes: int) -> Val:
        return self.weights(column, lanes).mul_add(self.given.l2, self.summed(column, lanes))

    def squares(self, read: Callable[[Val, int], Val]) -> Val:
        found = self.k.variable(self.k.constant(0, F32))
        for column, lanes in vectors(self.k, self.format.width):
            numbers = read(column, lanes)
            found.set(found.get() + total(numbers * numbers))
        return found.get()

    def store(self, column: Val, new: Val) -> None:
        if self.table.stepping.stochastic:
            columns = self.k.vector(range(new.type.lanes), U32) if new.type.lanes > 1 else 0
            bits = mixed(self.key, column.to(U32) + columns, int) >> 32 - NOISE_BITS
            exponent = (new.bits_as(U32) >> 23 & 0xFF).max(HALF_EXPONENTS[0]).min(HALF_EXPONENTS[1])
            steps = new * (264 - exponent << 23).bits_as(F32) + bits.to(I32).to(F32) * 0.5**NOISE_BITS
            new = steps.intrinsic("floor") * (exponent - 10 << 23).bits_as(F32)
        element = F16 if self.format.precision == "float16" else F32
        (self.start.cast(element) + column).store(new.to(element))

    def _averaged(self, which: int, at: Ptr, new: Val) -> Val:
        """Move one of Adam's moments towards `new`, and return it without its bias."""
        beta = (self.given.beta1, self.given.beta2)[which]
        moment = at.load(new.type.lanes).mul_add(beta, new * (1 - beta))
        at.store(moment)
        return moment * self.table.corrections[which]

    def _divisor(self, at: Ptr, squares: Val) -> Val:
        eps: Val = self.given.eps
        if self.table.rule.family != "adagrad":
            return _root(self._averaged(1, at, squares)) + eps
        moment = at.load(squares.type.lanes) + squares
        at.store(moment)
        return _root(moment) + eps

    def step(self) -> None:
        family, width = self.table.rule.family, self.format.width
        if family == "lars":
            self._step_lars()
            return
        if self.rowwise:
            factor = 1 / self._divisor(self.moments[-1], self.squares(self.gradient) * (1 / width))
        for column, lanes in vectors(self.k, width):
            direction = grad = self.gradient(column, lanes)
            if family in ("adam", "lamb"):
                direction = self._averaged(0, self.moments[0] + column, grad)
            if self.rowwise:
                direction *= factor
            elif self.moments:
                direction /= self._divisor(self.moments[-1] + column, grad * grad)
            weights = self.weights(column, lanes)
            direction = weights.mul_add(self.given.decay, direction)
            if family == "lamb":
                (self.grad + column).store(direction)
            else:
                self.store(column, direction.mul_add(-self.given.lr, weights))
        if family == "lamb":
            rate = -self.given.lr * _ratio(
                _root(self.squares(self.weights)), _root(self.squares(self.summed))
            )
            for column, lanes in vectors(self.k, width):
                self.store(column, self.summed(column, lanes).mul_add(rate, self.weights(column, lanes)))

    def _step_lars(self) -> None:
        given, size = self.given, _root(self.squares(self.weights))
        rate = given.lr * _ratio(given.eta * size, _root(self.squares(self.summed)) + given.l2 * size)
        for column, lanes in vectors(self.k, self.format.width):
            at = self.moments[0] + column
            velocity = at.load(lanes).mul_add(given.momentum, self.gradient(column, lanes) * rate)
            at.store(velocity)
            self.store(column, self.weights(column, lanes) - velocity)


def _gradient_of(k: Kernel, entry: Val, scaled: bool) -> Ptr:
    low = entry & _LOWER_HALF
    return k.pointer("grad") + (k.pointer("sources", U32)[low].to(I64) if scaled else low)


@kernel
def step_rows(k: Kernel, stepping: Stepping) -> None:
    job, width, scaled = record(k, "parts", k.job, Part._fields), stepping.format.width, stepping.scaled
    bounds = k.pointer("bounds", I64) + 2 * job["sorting"]
    entries, count = k.pointer("entries", I64) + bounds[0], bounds[1]
    table, summed = _Table(k, stepping, job), k.scratch("sum")

    def entry(index: Val) -> Val:
        return entries[index.min(count - 1)]

    def row_end(index: Val) -> Val:
        """The first entry after `index` that has another row."""
        row, end = entry(index) >> 32, k.variable(index + 1)
        with k.while_(lambda: (end.get() < count) & (entry(end.get()) >> 32).eq(row)):
            end.set(end.get() + 1)
        return end.get()

    first, stop = (count * (job["part"] + side) // job["parts"] for side in (0, 1))
    cursor = k.variable(first)
    with k.when(first > 0):
        cursor.set(row_end(first - 1))
    with k.while_(lambda: cursor.get() < stop):
        begin = cursor.get()
        end = row_end(begin)
        for column, columns in sweeps(k, width):
            sums = {start: k.variable(k.constant(0, F32.times(lanes))) for start, lanes in pieces(columns)}
            with k.loop(begin, end) as index:
                with k.when(column.eq(0)):
                    table.ask_for(entry(index + _ROWS_AHEAD) >> 32)
                coming = _gradient_of(k, entry(index + _GRADIENTS_AHEAD), scaled)
                prefetch(coming + column, 4 * columns, True)
                grad = _gradient_of(k, entries[index], scaled) + column
                factor = k.pointer("factors")[entries[index] & _LOWER_HALF] if scaled else None
                for start, held in sums.items():
                    new = (grad + start).load(held.get().type.lanes)
                    held.set(held.get() + new if factor is None else new.mul_add(factor, held.get()))
            for start, held in sums.items():
                (summed + column + start).store(held.get())
        _Row(table, entries[begin] >> 32, summed).step()
        cursor.set(end)
