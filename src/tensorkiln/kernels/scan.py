"""Running sums."""

from ..native.kernel import Kernel, kernel
from ..native.types import F32, F64
from .space import shares, vector_steps


@kernel
def running_sum(k: Kernel) -> None:
    """Down `length` rows that lie `step` apart, in each of `planes` dense planes that are `width` wide."""
    (first_plane, planes), (first_column, columns) = shares(k, "planes", "width")
    length, step, size = k.sizes("length step plane_size")
    with k.loop(first_plane, first_plane + planes) as plane:
        start = plane * size + k.size("first_row") + first_column
        for column, lanes in vector_steps(k, columns, (2 * k.lanes, k.lanes // 2, 1)):
            # In float64, so that the error does not grow with the length.
            total = k.variable(k.constant(0, F64.times(lanes)))
            with k.loop(0, length) as row:
                at = start + column + row * step
                total.set(total.get() + (k.pointer("source") + at).load(lanes).to(F64))
                k.pointer("target")[at] = total.get().to(F32)
