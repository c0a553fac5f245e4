"""Bringing together the look-ups of each row, so that it takes one step on the sum of its gradients.

An entry is a word with the row in its upper half. The lower half is where its gradient starts; or, if
gradients are scaled, its position, at which `sources` and `factors` have that start and the scale.
"""

from typing import NamedTuple

from ...native.builder import Variable
from ...native.kernel import Kernel, kernel
from ...native.types import I64, U32
from ...native.values import Ptr, Val
from ...prims.embedding.layout import Run
from .columns import record
from .lookup import Inputs

# The counts of a digit of this many bits, and the lines that they point to, stay in the nearer caches.
DIGIT_BITS = 11


class Sorting(NamedTuple):
    """One table's job: its runs among those in the order of tables, and how its rows are cut into digits."""

    first_run: int
    runs: int
    digits: int
    digit_bits: int


def is_scaled(inputs: Inputs) -> bool:
    return inputs.weighted or inputs.pooling == "mean"


def _list_entries(k: Kernel, inputs: Inputs, run: dict[str, Val], cursor: Variable[Ptr]) -> None:
    indices, offsets = inputs.pointers(k)
    with k.loop(0, run["count"]) as bag:
        begin, end = (offsets[run["first"] + bag + side].to(I64) for side in (0, 1))
        share, out = inputs.share(begin, end), cursor.get()
        with k.loop(begin, end) as position:
            source = position * k.size("width") if inputs.pooling == "none" else run["at"] + bag * run["step"]
            if is_scaled(inputs):
                k.pointer("sources", U32)[position] = source.to(U32)
                factor = share * k.pointer("weights")[position] if inputs.weighted else share
                k.pointer("factors")[position] = factor
            out[position - begin] = indices[position].to(I64) << 32 | (
                position if is_scaled(inputs) else source
            )
        cursor.set(out + (end - begin))


def _sort_by_digit(k: Kernel, source: Ptr, target: Ptr, count: Val, shift: Val, bits: Val) -> None:
    places, size = k.scratch("places", U32), k.constant(1) << bits
    with k.loop(0, size) as digit:
        places[digit] = 0
    with k.loop(0, count) as index:
        place = places + (source[index] >> shift & size - 1)
        place.store(place.load() + 1)
    before = k.variable(k.constant(0, U32))
    with k.loop(0, size) as digit:
        here = places[digit]
        places[digit] = before.get()
        before.set(before.get() + here)
    with k.loop(0, count) as index:
        entry = source[index]
        place = places + (entry >> shift & size - 1)
        at = place.load()
        target[at.to(I64)] = entry
        place.store(at + 1)


@kernel
def sort_by_row(k: Kernel, inputs: Inputs) -> None:
    """A stable radix sort of one table's entries. `bounds` gets their start in `entries`, and their count."""
    job, (_, offsets) = record(k, "sortings", k.job, Sorting._fields), inputs.pointers(k)
    first, stop = job["first_run"], job["first_run"] + job["runs"]
    start, count = k.variable(0), k.variable(0)
    for tally, runs in (start, (k.constant(0), first)), (count, (first, stop)):
        with k.loop(*runs) as number:
            run = record(k, "runs", number, Run._fields)
            tally.set(tally.get() + (offsets[run["first"] + run["count"]] - offsets[run["first"]]).to(I64))
    bounds = k.pointer("bounds", I64) + 2 * k.job
    bounds[0], bounds[1] = start.get(), count.get()
    final, spare = ((k.pointer(name, I64) + start.get()).address for name in ("entries", "spare"))

    def holder(digits_left: Val) -> Ptr:
        return (digits_left & 1).eq(0).select(final, spare).as_pointer(I64)

    cursor = Variable(holder(job["digits"]))
    with k.loop(first, stop) as number:
        _list_entries(k, inputs, record(k, "runs", number, Run._fields), cursor)
    with k.loop(0, job["digits"]) as digit:
        left, bits = job["digits"] - digit, job["digit_bits"]
        _sort_by_digit(k, holder(left), holder(left - 1), count.get(), digit * bits + 32, bits)
