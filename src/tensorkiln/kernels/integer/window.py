"""Windows over channels-last bytes that keep channels apart: depthwise convolution and max pooling.

The table is like that of `product`, but in place of runs it lists an offset for each tap.
"""

from collections.abc import Iterator

from ...native.kernel import Kernel, kernel
from ...native.types import I8, I16, I32, I64, Type
from ...native.values import Ptr, Val
from ..epilogue import Epilogue
from ..space import shares
from .dots import Dot
from .product import PADDING, store_sums

# Windows with more taps are walked by a loop.
MOST_UNROLLED_TAPS = 10


def paired_order(lanes: int) -> list[int]:
    """The channels in two vectors of sums. Interleaving is one instruction only within each 128 bits."""
    return [block + half + lane for half in (0, 4) for block in range(0, 2 * lanes, 8) for lane in range(4)]


def tap_start(k: Kernel, source: Type, pixel: Val, tap: Val | int) -> Ptr:
    table = k.pointer("windows", I64)
    offset = (table + table[pixel * 2 + 1])[tap]
    return (
        offset.eq(PADDING)
        .select(k.size("zeros"), k.size("source") + table[pixel * 2] + offset)
        .as_pointer(source)
    )


def _tap_groups(
    k: Kernel, source: Type, pixel: Val, known: list[Ptr], size: int
) -> Iterator[tuple[Val, list[Ptr]]]:
    """Build the caller's body for taps in groups of `size`: (the group's number, its starts)."""
    if known:
        for first in range(0, len(known), size):
            yield k.constant(first // size), [known[min(first + i, len(known) - 1)] for i in range(size)]
        return
    with k.loop(0, k.size("taps"), size) as first_tap:
        yield (
            first_tap // size,
            [tap_start(k, source, pixel, (first_tap + i).min(k.size("taps") - 1)) for i in range(size)],
        )


@kernel
def depthwise(
    k: Kernel, dot: Dot, source: Type, taps: int | None, width: int, epilogue: Epilogue | None
) -> None:
    """A job takes a block of `pixels`. Each panel of weights has `width` channels, in `paired_order`."""
    ((first, count),) = shares(k, "pixels")
    channels, lanes, order = k.size("channels"), k.lanes, paired_order(k.lanes)
    # With few channels, the spare lanes repeat the last one.
    halves = [[min(c, width - 1) for c in order[half : half + lanes]] for half in (0, lanes)]
    with k.loop(first, first + count) as pixel:
        known = [tap_start(k, source, pixel, tap) for tap in range(taps or 0)]
        with k.loop(0, k.size("panels")) as number:
            channel = (number * width).min(channels - width)
            panel = (k.pointer("weights", I8) + number * k.size("panel_bytes")).cast(I32)
            sums = [k.variable((panel + half).load(lanes)) for half in (0, lanes)]
            for pair, starts in _tap_groups(k, source, pixel, known, 2):
                one, other = ((start + channel).load(width).to(I16) for start in starts)
                for half, total in enumerate(sums):
                    both = one.shuffle([lane for c in halves[half] for lane in (c, width + c)], other)
                    weights = (panel + ((pair + 1) * 2 + half) * lanes).cast(I16).load(2 * lanes)
                    total.set(dot.accumulate(total.get(), both, weights))
            results = sums[0].get().shuffle([order.index(c) for c in range(width)], sums[1].get())
            store_sums(k, epilogue, results, pixel * channels + channel, channel)


@kernel
def byte_max_pool(k: Kernel, source: Type, taps: int | None, width: int) -> None:
    """A job takes a block of `pixels`, `width` channels at a time."""
    ((first, count),) = shares(k, "pixels")
    channels = k.size("channels")
    with k.loop(first, first + count) as pixel:
        known = [tap_start(k, source, pixel, tap) for tap in range(taps or 0)]
        with k.loop(0, channels, width) as position:
            channel = position.min(channels - width)
            peak = k.variable(k.constant(-128 if source == I8 else 0, source.times(width)))
            for _, (start,) in _tap_groups(k, source, pixel, known, 1):
                peak.set(
                    peak.get().intrinsic("smax" if source == I8 else "umax", (start + channel).load(width))
                )
            k.pointer("target", source)[pixel * channels + channel] = peak.get()
