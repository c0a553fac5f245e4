"""The caching allocator, in the kernel language. Every call is made under the GIL, which is its lock.

Freed memory stays mapped, so a training loop causes no page faults. Free blocks form a list in order of
address and merge with their neighbours, so memory freed in one size serves any other, and the process
peaks near what is alive at once. A block starts with its size, and while free, the next one's address.
"""

import mmap

from .builder import Function, Module
from .types import I8, I32, I64
from .values import Ptr, Val

STATE = "allocator_state"
# Words of the state, in bytes.
ALLOCATED, RESERVED, PEAK_ALLOCATED, PEAK_RESERVED = range(4)
# A block of size 0 that heads the free list.
_LIST = 4
STATE_WORDS = 6

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_SEGMENT = 64 << 20
_LARGEST = 1 << 60
_SIZE, _NEXT = 0, 1


def _state(f: Function) -> Ptr:
    return f.global_words(STATE, STATE_WORDS)


def _round_up(size: Val, unit: int) -> Val:
    return (size + (unit - 1)) & -unit


def _count(state: Ptr, word: int, peak: int, change: Val) -> None:
    state[word] = state[word] + change
    state[peak] = state[peak].max(state[word])


def _define_insert(module: Module) -> None:
    f = Function(module, "memory_insert", 2)
    start, size = f.parameters
    with f.when(size.eq(0)):
        f.ret()
    cursor = f.variable((_state(f) + _LIST).address)

    def following() -> Val:
        return cursor.get().as_pointer(I64)[_NEXT]

    with f.while_(lambda: following().ne(0) & (following() < start)):
        cursor.set(following())
    block, before = start.as_pointer(I64), cursor.get().as_pointer(I64)
    block[_SIZE], block[_NEXT], before[_NEXT] = size, following(), start
    for low in block, before:
        with f.when((low.address + low[_SIZE]).eq(low[_NEXT])):
            high = low[_NEXT].as_pointer(I64)
            low[_SIZE], low[_NEXT] = low[_SIZE] + high[_SIZE], high[_NEXT]


def _define_release(module: Module) -> None:
    f = Function(module, "memory_release", 0)
    state = _state(f)
    cursor = f.variable(state[_LIST + _NEXT])
    state[_LIST + _NEXT] = 0
    with f.while_(lambda: cursor.get().ne(0)):
        start = cursor.get()
        end = start + start.as_pointer(I64)[_SIZE]
        cursor.set(start.as_pointer(I64)[_NEXT])
        low = _round_up(start, mmap.PAGESIZE).min(end)
        high = (end & -mmap.PAGESIZE).max(low)
        with f.when(high > low):
            f.call("munmap", I32, low, high - low)
            state[RESERVED] = state[RESERVED] - (high - low)
        f.call_void("memory_insert", start, low - start)
        f.call_void("memory_insert", high, end - high)


def _define_grow(module: Module) -> None:
    f = Function(module, "memory_grow", 1, I64)
    (need,), state = f.parameters, _state(f)
    size = _round_up(need.max(_SEGMENT), _HUGE_PAGE)
    # Much is free, yet nothing fits: the old blocks are of no use, and would only add to the peak.
    with f.when(state[RESERVED] > state[ALLOCATED] + state[ALLOCATED] // 8 + 4 * _SEGMENT):
        f.call_void("memory_release")
    modes = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1
    with f.loop(0, 2):
        start = f.call("mmap", I64, 0, size, *[f.constant(mode, I32) for mode in modes], 0)
        with f.when(start.ne(-1)):
            if hasattr(mmap, "MADV_HUGEPAGE"):
                f.call("madvise", I32, start, size, f.constant(mmap.MADV_HUGEPAGE, I32))
            _count(state, RESERVED, PEAK_RESERVED, size)
            f.call_void("memory_insert", start, size)
            f.ret(1)
        f.call_void("memory_release")
    f.ret(0)


def _define_take(module: Module) -> None:
    f = Function(module, "memory_take", 2, I64)
    (_, size), state = f.parameters, _state(f)
    need = _round_up(size, ALIGNMENT) + ALIGNMENT
    with f.while_(lambda: (size >= 0) & (size < _LARGEST)):
        cursor, best, slack = f.variable((state + _LIST).address), f.variable(0), f.variable(_LARGEST)
        with f.while_(lambda: cursor.get().as_pointer(I64)[_NEXT].ne(0) & (slack.get() > 0)):
            candidate = cursor.get().as_pointer(I64)[_NEXT]
            spare = candidate.as_pointer(I64)[_SIZE] - need
            with f.when((spare >= 0) & (spare <= slack.get())):
                best.set(cursor.get())
                slack.set(spare)
            cursor.set(candidate)
        with f.when(best.get().ne(0)):
            before = best.get().as_pointer(I64)
            block = before[_NEXT].as_pointer(I64)
            # Take the high end: new segments arrive below, and merge with what is left.
            block[_SIZE] = slack.get()
            with f.when(slack.get().eq(0)):
                before[_NEXT] = block[_NEXT]
            taken = block.address + slack.get()
            taken.as_pointer(I64)[_SIZE] = need
            _count(state, ALLOCATED, PEAK_ALLOCATED, need)
            f.ret(taken + ALIGNMENT)
        with f.when(f.call("memory_grow", I64, need).eq(0)):
            f.ret(0)
    f.ret(0)


def _define_give(module: Module) -> None:
    f = Function(module, "memory_give", 3)
    (_, address, _), state = f.parameters, _state(f)
    with f.when(address.ne(0)):
        start = address - ALIGNMENT
        size = start.as_pointer(I64)[_SIZE]
        state[ALLOCATED] = state[ALLOCATED] - size
        f.call_void("memory_insert", start, size)


def _define_zeroed_and_resize(module: Module) -> None:
    """The rest of what NumPy asks of an allocator."""
    f = Function(module, "memory_zeroed", 3, I64)
    size = f.parameters[1] * f.parameters[2]
    address = f.call("memory_take", I64, 0, size)
    with f.when(address.ne(0)):
        f.call("memset", I64, address, f.constant(0, I32), size)
    f.ret(address)

    f = Function(module, "memory_resize", 3, I64)
    _, old, size = f.parameters
    address = f.call("memory_take", I64, 0, size)
    with f.when(address.ne(0) & old.ne(0)):
        held = (old - ALIGNMENT).as_pointer(I64)[_SIZE] - ALIGNMENT
        f.call("memmove", I64, address.as_pointer(I8), old.as_pointer(I8), held.min(size))
        f.call_void("memory_give", 0, old, 0)
    f.ret(address)


def define(module: Module) -> None:
    """Adds the four functions of a NumPy allocator (`memory_take`, `memory_zeroed`, `memory_resize` and
    `memory_give`), and `memory_release()`, which returns free pages to the system."""
    for part in (
        _define_insert,
        _define_release,
        _define_grow,
        _define_take,
        _define_give,
        _define_zeroed_and_resize,
    ):
        part(module)
