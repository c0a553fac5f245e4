"""Dynamic tensor rematerialisation: values saved for a backward pass are dropped, and recomputed on use.

Each large result that the tape records gets a cell, with the recipe that made it. Recipes run on bare
arrays, beneath every interpreter. They repeat exactly: random numbers come from a key among the operands,
an update of running statistics is a primitive of its own, and holding an operand keeps it from being
overwritten. Primitives with effects or user code have no recipe, so their results stay.

Over budget, the cell to go is the one with the least cost / (size * staleness), where the cost includes
that of the absent cells around it (Kirisame et al., "Dynamic Tensor Rematerialization", 2021).
"""

from __future__ import annotations

import collections
import functools
import math
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.interpreter import Abstract, no_transforms
from ..core.primitive import Primitive
from ..core.values import Array, Spec, Value, is_stored, spec_of
from ..graph.cost import primitive_cost
from ..transforms import tape
from ..transforms.custom import CustomDerivative
from . import devices, memory

# A CPU does about this many operations in the time that it takes to move a byte.
_FLOPS_PER_BYTE = 8
# With more cells in memory than this, a sample of them competes for eviction.
_MOST_CANDIDATES = 128
# Without a threshold, a pass may allocate this many times sqrt(n) of its n values. See `bench run memory`.
_AUTOMATIC_ROOM = 2.0
_WORTH_PAGE_FAULTS = 32 << 20


@dataclass
class Settings:
    """Sizes are in bytes. A `threshold` of 0 leaves the budget to `_Store.budget`."""

    threshold: int = 0
    minimum_size: int = 1 << 20
    sqrt_sampling: bool = False


settings = Settings()


@dataclass
class Statistics:
    """Counts since `enable`."""

    evictions: int = 0
    recomputations: int = 0


@functools.lru_cache(maxsize=4096)
def _cost(prim: Primitive[Any], *specs: Spec) -> int:
    # Not a measured time, so that every run and every rank makes the same choices.
    with no_transforms():
        flops, moved = primitive_cost(prim, specs, prim.infer(*specs))
    return flops + _FLOPS_PER_BYTE * moved + 1


class _Gap:
    """A connected set of absent cells with their total cost, as a node of a union-find forest."""

    __slots__ = ("cost", "parent")

    def __init__(self, cost: int) -> None:
        self.cost = cost
        self.parent: _Gap | None = None

    def root(self) -> _Gap:
        gap = self
        while (parent := gap.parent) is not None:
            gap.parent = parent.parent or parent
            gap = gap.parent
        return gap


class _Recipe:
    __slots__ = ("cost", "operands", "prim")

    def __init__(self, prim: Primitive[Any], operands: Sequence[_Cell | Array], cost: int) -> None:
        self.prim, self.operands, self.cost = prim, operands, cost


class _Cell:
    """Result `index` of a recipe. It has its array only while a node has saved it, and until eviction."""

    __slots__ = ("array", "gap", "index", "readers", "recipe", "savers", "size")

    def __init__(self, recipe: _Recipe, index: int, size: int) -> None:
        self.recipe, self.index, self.size = recipe, index, size
        self.array: Array | None = None
        self.gap: _Gap | None = None
        # The serial numbers of the nodes that saved it, ascending.
        self.savers: list[int] = []
        # The gaps of absent cells that were computed from it. Not the cells, which would make a cycle.
        self.readers: list[_Gap] = []

    def sources(self) -> list[_Cell]:
        return [operand for operand in self.recipe.operands if type(operand) is _Cell]

    def gaps_around(self) -> set[_Gap]:
        if len(self.readers) > 4:
            self.readers = list({gap.root() for gap in self.readers})
        before = [source.gap for source in self.sources() if source.gap is not None]
        return {gap.root() for gap in (*before, *self.readers)}

    def join_gap(self) -> None:
        self.array, self.gap = None, _Gap(self.recipe.cost)
        for other in self.gaps_around():
            other.parent = self.gap
            self.gap.cost += other.cost
        for source in self.sources():
            source.readers.append(self.gap)

    def leave_gap(self, array: Array) -> None:
        # A gap cannot be split, so it only gets cheaper.
        if self.gap is not None:
            self.gap.root().cost -= self.recipe.cost
        self.array, self.gap = array, None


class _Saved(tape.Stored):
    """A node's claim on a cell."""

    __slots__ = ("cell", "serial", "store")

    def __init__(self, store: _Store, cell: _Cell, array: Array, serial: int) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self.store, self.cell, self.serial = store, cell, serial
        store.claim(cell, array, serial)

    def load(self) -> Array:
        return self.store.load(self.cell, self.serial)

    def __del__(self) -> None:
        self.store.release(self.cell, self.serial)


class _Store:
    def __init__(self) -> None:
        self.statistics = Statistics()
        self._lock = threading.RLock()
        self._sampler = random.Random(0)
        self._present: dict[_Cell, None] = {}
        self._held = 0
        # The GPU whose memory the budget is about, or None for the host.
        self._gpu: int | None = None
        # The n cells that are saved, in memory or not.
        self._saved_count = self._saved_bytes = 0
        # The most that sqrt(n) average cells have come to in this pass.
        self._spacing = 0.0
        self._allocated_before = self._largest_recomputed = 0

    def adopt(self, node: tape.Node, args: Sequence[Value], results: Sequence[Value]) -> None:
        """Give cells to the results of a new node, and put claims in the place of the values it saved."""
        tracked: list[Any] = [
            arg if type(arg) is tape.Tracked and is_stored(arg.value) else None for arg in args
        ]
        arrays: list[Any] = [arg if x is None else x.value for arg, x in zip(args, tracked, strict=True)]
        prim = node.prim
        if prim is None or not all(map(is_stored, (*arrays, *results))):
            return
        sources = [x.node.cells[x.index] if x is not None and x.node.cells else None for x in tracked]
        cells: list[_Cell | None] = [None] * len(results)
        large = [(i, size) for i, out in enumerate(results) if (size := _size(out)) >= settings.minimum_size]
        with self._lock:
            if large and not prim.has_effects and not isinstance(prim, CustomDerivative):
                operands = [cell or array for cell, array in zip(sources, arrays, strict=True)]
                recipe = _Recipe(prim, operands, _cost(prim, *map(spec_of, arrays)))
                for index, size in large:
                    cells[index] = _Cell(recipe, index, size)
            node.cells = cells
            node.args = self._claims(node.args, sources, node.serial)
            node.outs = self._claims(node.outs, cells, node.serial)
            for cell in cells:
                if cell is not None and cell.array is None:
                    cell.join_gap()
            self._make_room(node.serial)

    def _claims(self, saved: Sequence[Any], cells: Sequence[_Cell | None], serial: int) -> list[Value]:
        return [
            value if cell is None or type(value) is Abstract else _Saved(self, cell, value, serial)
            for value, cell in zip(saved, cells, strict=True)
        ]

    def claim(self, cell: _Cell, array: Array, serial: int) -> None:
        if not self._saved_count:
            self._gpu = devices.gpu_of(array)
            self._allocated_before = max(memory.statistics(self._gpu).allocated - cell.size, 0)
        if not cell.savers:
            self._saved_count += 1
            self._saved_bytes += cell.size
            self._spacing = max(self._spacing, self._saved_bytes / math.sqrt(self._saved_count))
        cell.savers.append(serial)
        self._admit(cell, array)

    def release(self, cell: _Cell, serial: int) -> None:
        with self._lock:
            cell.savers.remove(serial)
            if not cell.savers:
                self._drop(cell)
                self._saved_count -= 1
                self._saved_bytes -= cell.size
                if not self._saved_count:
                    self._spacing, self._largest_recomputed = 0.0, 0

    def _admit(self, cell: _Cell, array: Array) -> None:
        if cell.array is None:
            cell.leave_gap(array)
            self._present[cell] = None
            self._held += cell.size

    def _drop(self, cell: _Cell) -> None:
        if cell.array is not None:
            cell.join_gap()
            del self._present[cell]
            self._held -= cell.size

    def budget(self) -> float:
        """The bytes that saved values may take.

        Of n values, room for about 2 * sqrt(n) costs less than one more forward pass. With fewer than
        sqrt(n) the cost soon grows quadratically, so no threshold goes below that.
        """
        threshold = settings.threshold or self._allocated_before + _AUTOMATIC_ROOM * self._spacing
        others = max(memory.statistics(self._gpu).allocated - self._held, self._allocated_before)
        return max(threshold - others, self._spacing)

    def _make_room(self, now: int) -> None:
        def worth(cell: _Cell) -> float:
            # A backward pass visits nodes in reverse, so the oldest claim is also the last to be used.
            staleness = abs(now - cell.savers[-1]) + 1 if cell.savers else math.inf
            cost = cell.recipe.cost + sum(gap.cost for gap in cell.gaps_around())
            return cost / (cell.size * staleness)

        budget = self.budget() if self._held > self._spacing else math.inf
        while self._held > budget:
            candidates = list(self._present)
            most = math.isqrt(len(candidates)) + 1 if settings.sqrt_sampling else _MOST_CANDIDATES
            if len(candidates) > most:
                candidates = self._sampler.sample(candidates, most)
            self._drop(min(candidates, key=worth))
            self.statistics.evictions += 1

    def load(self, target: _Cell, now: int) -> Array:
        """The array of `target`. Saved cells that are recomputed on the way compete to stay."""
        with self._lock:
            if target.array is not None:
                return target.array
            absent = _absent_in_order(target)
            self._shed_holes(max(cell.size for cell in absent))
            uses = collections.Counter(source for cell in absent for source in cell.sources())
            values: dict[_Cell, Any] = {cell: cell.array for cell in uses}
            for cell in absent:
                values[cell] = self._compute(cell, values)
                for source in cell.sources():
                    uses[source] -= 1
                    if not uses[source]:
                        del values[source]
                if cell.savers:
                    self._admit(cell, values[cell])
                self._make_room(now)
            array: Array = values[target]
            return array

    def _shed_holes(self, size: int) -> None:
        """Before recomputing the largest values yet, give back the holes that smaller ones have left.

        Gradients stay scattered among those, so the process would grow although much of it is free.
        """
        if size > 1.5 * self._largest_recomputed and size >= _WORTH_PAGE_FAULTS:
            self._largest_recomputed = size
            figures = memory.statistics(self._gpu)
            if figures.reserved - figures.allocated > 2 * size:
                memory.release()

    def _compute(self, cell: _Cell, values: dict[_Cell, Any]) -> Any:
        prim = cell.recipe.prim
        self.statistics.recomputations += 1
        with no_transforms():
            result = prim(*[values[x] if isinstance(x, _Cell) else x for x in cell.recipe.operands])
        return result[cell.index] if prim.multiple_results else result


def _size(value: Value) -> int:
    return max(value.size * value.dtype.itemsize, 1)


def _absent_in_order(target: _Cell) -> list[_Cell]:
    """`target` and the absent cells that it needs, each after its sources."""
    order: list[_Cell] = []
    seen: set[_Cell] = set()
    todo = [(target, False)]
    while todo:
        cell, ready = todo.pop()
        if ready:
            order.append(cell)
        elif cell not in seen and cell.array is None:
            seen.add(cell)
            todo.append((cell, True))
            todo.extend((source, False) for source in cell.sources())
    return order


_store = _Store()


def enable() -> None:
    """Manage what tapes save from now on, in every thread."""
    if not is_enabled():
        _store.statistics = Statistics()
        tape.storage = _store.adopt


def disable() -> None:
    """Stop. Values that were already dropped are still recomputed when they are needed."""
    tape.storage = None


def is_enabled() -> bool:
    return tape.storage is not None


def statistics() -> Statistics:
    return _store.statistics
