"""Kernels that search boxes."""

from ..native.kernel import Kernel, kernel
from ..native.types import F32, I32, I64, U8, U32
from .space import shares, vector_steps


@kernel
def box_argmax(k: Kernel) -> None:
    """All operands are dense. `count` runs through the boxes of all images, `per_image` for each."""
    ((first, count),) = shares(k, "count")
    height, width, channels = k.sizes("height width channels")
    with k.loop(first, first + count) as box:
        image = k.pointer("images") + box // k.size("per_image") * height * width * channels
        top, bottom, left, right = (
            k.pointer("boxes", I32)[4 * box + side].to(I64).max(0).min(limit)
            for side, limit in enumerate([height, height, width, width])
        )
        corner = ((top < bottom) & (left < right)).select(top * width + left, -1).to(I32)
        for channel, lanes in vector_steps(k, channels, (2 * k.lanes, k.lanes, 1)):
            best = k.variable(k.constant(float("-inf"), F32.times(lanes)))
            found = k.variable(corner.splat(lanes))
            with k.loop(top, bottom) as row, k.loop(row * width + left, row * width + right) as pixel:
                value = (image + (pixel * channels + channel)).load(lanes)
                # A NaN beats any number, and nothing beats a NaN.
                wins = ~(value <= best.get()) & best.get().eq(best.get())
                best.set(wins.select(value, best.get()))
                found.set(wins.select(pixel.to(I32), found.get()))
            k.pointer("target", I32)[box * channels + channel] = found.get()


@kernel
def suppress(k: Kernel) -> None:
    """A job takes one list of `count` boxes, stored as four rows of coordinates."""
    count, threshold = k.size("count"), k.pointer("threshold")[0]
    sides = [k.pointer("boxes") + (4 * k.job + side) * count for side in range(4)]
    gone, kept = k.scratch("gone", U32), k.variable(0)
    with k.loop(0, count) as box:
        gone[box] = 0
    with k.loop(0, count) as best:
        stays = gone[best].eq(0) & (kept.get() < k.size("limit"))
        k.pointer("target", U8)[k.job * count + best] = stays.to(U8)
        with k.when(stays):
            kept.set(kept.get() + 1)
            x1, y1, x2, y2 = (side[best] for side in sides)
            for step, lanes in vector_steps(k, count - best - 1, (k.lanes, 1)):
                other = best + 1 + step
                left, top, right, bottom = ((side + other).load(lanes) for side in sides)
                shared = (right.min(x2) - left.max(x1)).max(0) * (bottom.min(y2) - top.max(y1)).max(0)
                union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared
                gone[other] = (gone + other).load(lanes) | (shared > union * threshold).to(U32)
