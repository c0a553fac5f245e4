"""An expression over rows: elementwise maps, and any number of reductions along each row.

A row is passed over once for each stage of reductions, while it is in the nearest cache. Softmax and
layer norm are such kernels.
"""

from collections.abc import Iterator, Mapping, Sequence

from ..native.builder import Variable
from ..native.kernel import Kernel, kernel
from ..native.values import Ptr, Val
from .elements import computed_type, decode, encode, read, rounded, stored_type, write
from .expression import REDUCTIONS, Expression, fold, identity, total_type
from .scalar_rules import CHEAP, POLYNOMIAL
from .space import Space, shares, vector_steps

# An operand's mode says how it moves along a row. A constant one does not move between rows either.
DENSE, STRIDED, FIXED, CONSTANT = "dsfc"

_RUN = 512
_SHORT_EXPRESSION, _LONG_EXPRESSION = 8, 32


class RowPlan:
    """When each term of an expression is computed."""

    def __init__(self, expression: Expression, modes: str) -> None:
        self.expression, self.modes = expression, modes
        # Whether a term changes along the row, and how many passes must come before it.
        self.varies: list[bool] = []
        self.stage: list[int] = []
        for index, (op, _, args, _) in enumerate(expression.terms):
            moves = (
                modes[index] in (DENSE, STRIDED) if op == "load" else any(self.varies[arg] for arg in args)
            )
            self.varies.append(moves and op not in REDUCTIONS)
            self.stage.append(max((self.stage[arg] for arg in args), default=0) + (op in REDUCTIONS))
        self.stages = range(max(self.stage) + 1)
        # Costly terms that a later pass needs again, with the pass that stores them in scratch memory.
        self.saved: dict[int, int] = {}
        first_use: dict[int, int] = {}
        for stage in self.stages:
            costly = [index for index in first_use if expression.terms[index].op not in CHEAP | {"load"}]
            needed = set(self.roots(stage))
            for index in expression.needed(needed, [*costly, *self.steady(stage)]):
                first_use.setdefault(index, stage)
                needed.update(expression.terms[index].args)
            self.saved |= {index: first_use[index] for index in costly if index in needed}

    def steady(self, stage: int) -> list[int]:
        """The terms that are the same all along the row, and known during pass `stage`."""
        return [index for index, at in enumerate(self.stage) if at <= stage and not self.varies[index]]

    def reductions(self, stage: int) -> list[int]:
        terms = self.expression.terms
        return [
            index for index, at in enumerate(self.stage) if at == stage + 1 and terms[index].op in REDUCTIONS
        ]

    def stores(self, stage: int, along_row: bool) -> list[tuple[int, int]]:
        """(operand, term) for the outputs of `stage`."""
        outputs = enumerate(self.expression.outputs, self.expression.inputs)
        return [
            (operand, term)
            for operand, term in outputs
            if self.stage[term] == stage and (self.modes[operand] in (DENSE, STRIDED)) == along_row
        ]

    def roots(self, stage: int) -> list[int]:
        reduced = [self.expression.terms[index].args[0] for index in self.reductions(stage)]
        return reduced + [term for _, term in self.stores(stage, True)]


class Row:
    """Builds the code for one row. `pointers` has its start in each operand."""

    def __init__(self, k: Kernel, plan: RowPlan, pointers: Sequence[Ptr], length: Val) -> None:
        self.k, self.plan, self.pointers, self.length = k, plan, pointers, length
        self.expression, self.terms = plan.expression, plan.expression.terms
        self.known: dict[int, Val] = {}
        # Whether a row ends with one masked vector, and not element by element.
        self.masked = k.target.masks_cheaply and STRIDED not in plan.modes

    def emit(self) -> None:
        for stage in self.plan.stages:
            self.known = self.expression.evaluate(
                self.plan.steady(stage),
                self.known,
                lambda at: decode(self.pointers[at][0], self.terms[at].dtype),
            )
            for operand, term in self.plan.stores(stage, False):
                self.pointers[operand][0] = encode(self.known[term], self.terms[term].dtype)
            if self.plan.reductions(stage):
                self._reducing_pass(stage)
            elif self.plan.roots(stage):
                for position, lanes in vector_steps(self.k, self.length, self._widths(stage, False)):
                    self._step(stage, position, lanes)
                for position, mask in self._masked_end(self.length):
                    self._step(stage, position, self.k.lanes, mask)

    def _masked_end(self, stop: Val) -> Iterator[tuple[Val, Val]]:
        if self.masked:
            with self.k.when((rest := stop & self.k.lanes - 1) > 0):
                yield stop - rest, self.k.first_lanes(rest)

    def _widths(self, stage: int, reducing: bool) -> list[int]:
        """Vectors for a pass, widest first. Several hide the latency of a running sum or a polynomial."""
        ops = [self.terms[index].op for index in self.expression.needed(self.plan.roots(stage), self.known)]
        serial = reducing and len(ops) <= _SHORT_EXPRESSION
        polynomial = not POLYNOMIAL.isdisjoint(ops) and all(term.dtype != "float64" for term in self.terms)
        several = (serial or (polynomial and len(ops) <= _LONG_EXPRESSION)) and STRIDED not in self.plan.modes
        return [4 * self.k.lanes] * several + [self.k.lanes] + [1] * (not self.masked)

    def _at(self, operand: int, position: Val) -> tuple[Ptr, Val | None]:
        step = self.k.size(f"step.{operand}") if self.plan.modes[operand] == STRIDED else None
        return self.pointers[operand] + (position if step is None else position * step), step

    def _step(self, stage: int, position: Val, lanes: int, mask: Val | None = None) -> Mapping[int, Val]:
        def load(operand: int) -> Val:
            at, step = self._at(operand, position)
            return decode(read(at, lanes, step, mask), self.terms[operand].dtype)

        saved = {
            index: self.k.scratch(f"saved{slot}", stored_type(self.terms[index].dtype)) + position
            for slot, index in enumerate(self.plan.saved)
        }
        earlier = {
            i: decode(at.load(lanes, mask), self.terms[i].dtype)
            for i, at in saved.items()
            if self.plan.saved[i] < stage
        }
        values = self.expression.evaluate(self.plan.roots(stage), self.known | earlier, load)
        for index, at in saved.items():
            if self.plan.saved[index] == stage:
                at.store(encode(values[index], self.terms[index].dtype), mask)
        for operand, term in self.plan.stores(stage, True):
            at, step = self._at(operand, position)
            write(at, encode(values[term].splat(lanes), self.terms[term].dtype), step, mask)
        return values

    def _accumulate(
        self, running: Mapping[int, Variable[Val]], values: Mapping[int, Val], mask: Val | None = None
    ) -> None:
        for index, variable in running.items():
            (op, _, args, _), old = self.terms[index], variable.get()
            new = REDUCTIONS[op](old, values[args[0]].splat(old.type.lanes))
            variable.set(new if mask is None else mask.select(new, old))

    def _reducing_pass(self, stage: int) -> None:
        k, reductions = self.k, {index: self.terms[index] for index in self.plan.reductions(stage)}
        widths = self._widths(stage, True)
        totals = {
            index: k.variable(identity(k, term.op, total_type(term))) for index, term in reductions.items()
        }
        with k.blocks(0, self.length, _RUN) as (first, count):
            parts = {
                i: identity(k, term.op, computed_type(term.dtype).times(widths[0]))
                for i, term in reductions.items()
            }
            start = first
            for lanes in widths:
                running = {i: k.variable(fold(reductions[i].op, part, lanes)) for i, part in parts.items()}
                stop = first + (count & -lanes)
                with k.loop(start, stop, lanes) as position:
                    self._accumulate(running, self._step(stage, position, lanes))
                for position, mask in self._masked_end(first + count) if lanes == k.lanes else ():
                    self._accumulate(running, self._step(stage, position, lanes, mask), mask)
                parts, start = {index: variable.get() for index, variable in running.items()}, stop
            for index, term in reductions.items():
                part = fold(term.op, parts[index], 1).to(total_type(term))
                totals[index].set(REDUCTIONS[term.op](totals[index].get(), part))
        for index, term in reductions.items():
            self.known[index] = rounded(totals[index].get().to(computed_type(term.dtype)), term.dtype)


def operand_pointers(k: Kernel, expression: Expression) -> list[Ptr]:
    return [
        k.pointer(f"operand.{i}", stored_type(dtype)) for i, dtype in enumerate(expression.operand_dtypes)
    ]


@kernel
def rows(k: Kernel, expression: Expression, modes: str) -> None:
    """A job takes a block of the rows in `space`, and a block of `columns`.

    Block j of the columns leaves its reductions `j * step` further on in their outputs.
    """
    (first_row, row_count), (first, length) = shares(k, "rows", "columns")
    starts = operand_pointers(k, expression)
    for operand, mode in enumerate(modes):
        if mode != CONSTANT:
            moves = first // k.size("columns_block") if mode == FIXED else first
            starts[operand] += moves * k.size(f"step.{operand}")
    plan = RowPlan(expression, modes)
    with Space(k, "space", len(modes)).points(first_row, row_count) as (_, offsets):
        pointers = [
            at if mode == CONSTANT else at + by for at, by, mode in zip(starts, offsets, modes, strict=True)
        ]
        Row(k, plan, pointers, length).emit()
