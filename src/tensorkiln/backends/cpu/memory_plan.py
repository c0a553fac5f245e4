"""The static memory plan: where in one workspace each temporary block lies."""

import bisect
from collections.abc import Sequence

from ...native.allocator import ALIGNMENT
from ..buffer import Block, Buffer
from .program import Step, round_up


def _buffers(step: Step) -> list[Buffer]:
    return [value for value in step.arguments.values() if isinstance(value, Buffer)]


def lifetimes(steps: Sequence[Step]) -> tuple[dict[Block, int], dict[Block, int]]:
    """The first and the last step that touches each block."""
    touches = [(buffer.block, index) for index, step in enumerate(steps) for buffer in _buffers(step)]
    return dict(reversed(touches)), dict(touches)


def may_share(step: Step, new: Block, old: Block) -> bool:
    """Whether `step` can write all of `new` over `old` as it reads that."""
    views = [buffer for buffer in _buffers(step) if buffer.block in (new, old)]
    return step.pointwise and all(
        not view.offset and view.size * view.dtype.itemsize == new.size and view.same_layout(views[0])
        for view in views
    )


def plan_memory(steps: Sequence[Step], results: Sequence[Block]) -> tuple[dict[Block, int], int]:
    """Offsets for the temporary blocks, which share memory if their lives do not overlap, and the total."""
    _, last_use = lifetimes(steps)
    offsets: dict[Block, int] = {}
    # Ranges of the workspace, in order.
    live: list[tuple[int, int]] = []
    total, outside = 0, set(results)
    for index, step in enumerate(steps):
        blocks = [
            block
            for block in dict.fromkeys(buffer.block for buffer in _buffers(step))
            if block.position is None and block.constant is None and block not in outside
        ]
        dying = [block for block in blocks if block in offsets and last_use[block] == index]
        for block in [block for block in blocks if block not in offsets]:
            # Memory that was just read is in the cache, which saves fetching it for the write.
            heir = next(
                (old for old in dying if old.size == block.size and may_share(step, block, old)), None
            )
            if heir is not None:
                dying.remove(heir)
                blocks.remove(heir)
                offsets[block] = offsets[heir]
                continue
            offsets[block] = _first_gap(live, round_up(block.size, ALIGNMENT))
            bisect.insort(live, _extent(block, offsets))
            total = max(total, _extent(block, offsets)[1])
        for block in blocks:
            if last_use[block] == index:
                del live[bisect.bisect_left(live, _extent(block, offsets))]
    return offsets, total


def _extent(block: Block, offsets: dict[Block, int]) -> tuple[int, int]:
    return offsets[block], offsets[block] + round_up(block.size, ALIGNMENT)


def _first_gap(live: Sequence[tuple[int, int]], size: int) -> int:
    start = 0
    for begin, end in live:
        if begin - start >= size:
            break
        start = max(start, end)
    return start
