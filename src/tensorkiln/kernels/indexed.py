"""Kernels that read or write an array at positions given by integer arrays.

They walk runs of `columns` elements, one at each point of `space`. The operands of that space are the
indexed `array`, the plain `values` that are read from or written to it, and then the indices. `step` has
their strides along a run, and `length` and `stride` describe the indexed axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..native.kernel import Kernel, kernel
from ..native.types import I32, I64, U64, Type
from ..native.values import Ptr, Val
from .elements import decode, encode, read, stored_type, write
from .rows import DENSE, FIXED
from .space import Space, shares, vector_steps

_FIRST_INDEX = 2


@dataclass(frozen=True, slots=True)
class Access:
    action: Literal["read", "set", "add"]
    dtype: str
    index_dtypes: tuple[str, ...]
    # How each operand moves along a run: DENSE, STRIDED or FIXED.
    modes: str
    # True if every offset in the array fits 32 bits.
    narrow: bool
    # The indexed axis, fixed along a run, of which each job writes only its block of `owned`.
    owner: int | None = None


@kernel
def check_indices(k: Kernel, dtype: str) -> None:
    """Fail unless every one of `count` adjacent integers is in [-length, length)."""
    ((first, count),) = shares(k, "count")
    source, length = k.pointer("source", stored_type(dtype)) + first, k.size("length")
    signed = source.element.kind == "int"
    for_lanes = {lanes: k.variable(k.constant(0, source.element.times(lanes))) for lanes in (2 * k.lanes, 1)}
    for position, lanes in vector_steps(k, count, list(for_lanes)):
        index = (source + position).load(lanes)
        # The complement of a negative index is its distance from the end.
        for_lanes[lanes].set(for_lanes[lanes].get().max(index.max(~index) if signed else index))
    for largest in for_lanes.values():
        with k.when(
            (largest.get().to(U64) >= length.to(U64)).bits_as(Type("uint", largest.get().type.lanes)).ne(0)
        ):
            k.fail()


class _Run:
    def __init__(self, k: Kernel, access: Access, offsets: Sequence[Val]) -> None:
        self.k, self.access = k, access
        names = ["array", "values", *[f"index.{axis}" for axis in range(len(access.index_dtypes))]]
        dtypes = [access.dtype, access.dtype, *access.index_dtypes]
        self.starts = [
            k.pointer(name, stored_type(dtype)) + offset
            for name, dtype, offset in zip(names, dtypes, offsets, strict=True)
        ]
        self.moving = [axis for axis, mode in enumerate(access.modes[_FIRST_INDEX:]) if mode != FIXED]
        self.fixed = {
            axis: self._position(axis, self.starts[_FIRST_INDEX + axis].load(), I64)
            for axis in range(len(access.index_dtypes))
            if axis not in self.moving
        }
        for axis, position in self.fixed.items():
            self.starts[0] += position * k.size(f"stride.{axis}")

    def _position(self, axis: int, index: Val, kind: Type) -> Val:
        wide = index.to(kind)
        return (wide < 0).select(wide + self.k.size(f"length.{axis}").to(kind), wide)

    def _at(self, operand: int, column: Val) -> tuple[Ptr, Val | None]:
        if self.access.modes[operand] == DENSE:
            return self.starts[operand] + column, None
        step = self.k.size(f"step.{operand}")
        return self.starts[operand] + column * step, step

    def _read(self, operand: int, column: Val, lanes: int) -> Val:
        at, step = self._at(operand, column)
        return at.load().splat(lanes) if self.access.modes[operand] == FIXED else read(at, lanes, step)

    def _write(self, operand: int, column: Val, raw: Val) -> None:
        at, step = self._at(operand, column)
        write(at, raw, step)

    def _sum(self, old: Val, new: Val) -> Val:
        dtype = self.access.dtype
        return encode(decode(old, dtype) + decode(new, dtype), dtype)

    def along_row(self, column: Val, lanes: int) -> None:
        """Move elements whose indices are all the same."""
        if self.access.action == "read":
            self._write(1, column, self._read(0, column, lanes))
            return
        new = self._read(1, column, lanes)
        self._write(
            0, column, new if self.access.action == "set" else self._sum(self._read(0, column, lanes), new)
        )

    def one_by_one(self, column: Val, lanes: int) -> None:
        """Move elements that each have an index of their own. Only their offsets are computed as vectors."""
        k, kind = self.k, I32 if self.access.narrow else I64
        first, *rest = (
            self._position(axis, self._read(_FIRST_INDEX + axis, column, lanes), kind)
            * k.size(f"stride.{axis}").to(kind)
            for axis in self.moving
        )
        places = [self.starts[0] + offset.to(I64) for offset in sum(rest, first).scalars()]
        if self.access.action == "read":
            self._write(1, column, k.pack([place.load() for place in places]))
            return
        for lane, place in enumerate(places):
            new = self._read(1, column + lane, 1)
            place.store(new if self.access.action == "set" else self._sum(place.load(), new))


@kernel
def indexed(k: Kernel, access: Access) -> None:
    """The indices must have been checked. Writes keep the order of the walk, however jobs are cut."""
    (first_owned, owned), points, (first, columns) = shares(k, "owned", "points", "columns")
    with Space(k, "space", len(access.modes)).points(*points) as (_, offsets):
        run = _Run(k, access, offsets)
        count = columns
        if access.owner is not None:
            count = ((run.fixed[access.owner] - first_owned).to(U64) < owned.to(U64)).select(columns, 0)
        # With every operand fixed, a run writes one place again and again.
        one_place = access.modes[0] == FIXED and not run.moving
        for column, lanes in vector_steps(k, count, (1,) if one_place else (k.lanes, 1)):
            (run.one_by_one if run.moving else run.along_row)(first + column, lanes)
