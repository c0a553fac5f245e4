"""A kernel that does nothing but multiply and add."""

from ..native.kernel import Kernel, kernel
from ..native.types import F32


@kernel
def multiply_adds(k: Kernel) -> None:
    """Each of `rounds` updates as many independent vectors as a product's tile has."""
    factor = k.pointer("factor").load(k.lanes)
    count = k.target.tile_rows * k.target.tile_vectors
    totals = [k.variable(k.constant(index, F32.times(k.lanes))) for index in range(count)]
    with k.loop(0, k.size("rounds")):
        for total in totals:
            total.set(factor.mul_add(factor, total.get()))
    for index, total in enumerate(totals):
        k.scratch("totals")[index * k.lanes] = total.get()
