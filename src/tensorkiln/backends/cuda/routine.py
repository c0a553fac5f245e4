"""Running a program: launch by launch on pooled memory, or as one CUDA graph on memory of its own."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.errors import DeviceMemoryError
from ...core.values import Array
from ..buffer import Block, Buffer
from .arrays import DeviceArray, Memory
from .program import Address, Launch, Program

if TYPE_CHECKING:
    from .device import CudaDevice

# A graph works at fixed addresses, so operands that move are copied in, and results out. That pays only
# if it saves more launches than it adds copies, and these are small.
_LAUNCHES_PER_COPY = 2
_MOST_COPIED_BYTES = 1 << 28


class CheckFailedError(Exception):
    """An index was out of range. Nothing was written after that was found."""


class _Call(NamedTuple):
    """A step: its words, the (word, slot, offset) of each address, and the slots that it makes and ends."""

    function: Callable[[Sequence[int]], None]
    words: list[int]
    patches: list[tuple[int, int, int]]
    made: list[int]
    ended: list[int]

    def queue(self, addresses: Sequence[int]) -> None:
        words = self.words.copy()
        for word, slot, offset in self.patches:
            words[word] = addresses[slot] + offset
        self.function(words)


def bits_of(number: Array) -> int:
    return int.from_bytes(number.flat[:1].tobytes(), "little", signed=True)


class Routine:
    """A program that is ready to run. Each block has a slot: inputs first, and then the others."""

    def __init__(
        self, device: CudaDevice, program: Program, inputs: Sequence[Buffer], results: Sequence[Buffer]
    ) -> None:
        self.device, self.checks = device, program.last_check >= 0
        blocks = dict.fromkeys([*[x.block for x in inputs], *program.spans, *[x.block for x in results]])
        slots = {block: slot for slot, block in enumerate(blocks)}
        slots |= {new: slots[old] for new, old in program.aliases.items()}
        self.sizes = [block.size for block in blocks]
        self.memories: list[Any] = [None] * len(blocks)
        self.addresses = [0] * len(blocks)
        for slot, block in enumerate(blocks):
            if block.constant is not None and block in program.by_value:
                self.addresses[slot] = bits_of(block.constant)
            elif block.constant is not None or block is program.failed:
                self.memories[slot] = (
                    device.failed if block.constant is None else device.upload(block.constant)
                )
                self.addresses[slot] = self.memories[slot].address
        self.results = [
            (slots[x.block], x.offset * x.dtype.itemsize, x.shape, x.strides, x.dtype) for x in results
        ]
        self.calls = [self._call(step.action, step.words, slots) for step in program.steps]
        kept = {x.block for x in results}
        # The slots of results that the program makes, and among them those that no step writes.
        self.fresh = [slots[block] for block in kept if self._is_temporary(program, block)]
        self.unwritten = [slots[block] for block in kept - program.spans.keys() if slots[block] in self.fresh]
        for block, (first, last) in program.spans.items():
            if self._is_temporary(program, block):
                self.calls[first].made.append(slots[block])
                if block not in kept:
                    self.calls[last].ended.append(slots[block])

    @staticmethod
    def _is_temporary(program: Program, block: Block) -> bool:
        given = block.position is not None or block.constant is not None or block is program.failed
        return not given and block not in program.aliases

    def _call(self, action: Any, words: Sequence[int | Address], slots: dict[Block, int]) -> _Call:
        if isinstance(action, Launch):
            name = self.device.kernels.request(action.source)
            action = functools.partial(self.device.kernels.launch, name, action.blocks, action.threads)
        patches = [(at, slots[x.block], x.offset) for at, x in enumerate(words) if isinstance(x, Address)]
        return _Call(action, [0 if isinstance(x, Address) else x for x in words], patches, [], [])

    def bind(self, args: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """The memory and the address of each slot, as far as they are known before a run."""
        memories, addresses = self.memories.copy(), self.addresses.copy()
        for slot, arg in enumerate(args):
            if type(arg) is DeviceArray:
                memories[slot], addresses[slot] = arg.base, arg.address
            else:
                addresses[slot] = bits_of(arg)
        return memories, addresses

    def allocate(self, slots: Sequence[int], memories: list[Any], addresses: list[int]) -> None:
        for slot in slots:
            memories[slot] = self.device.allocate(self.sizes[slot])
            addresses[slot] = memories[slot].address

    def finish(self, memories: Sequence[Any], addresses: Sequence[int]) -> tuple[DeviceArray, ...]:
        if self.checks and self.device.take_failure():
            raise CheckFailedError
        return tuple(
            [
                DeviceArray(self.device, memories[slot], addresses[slot] + offset, shape, strides, dtype)
                for slot, offset, shape, strides, dtype in self.results
            ]
        )

    def __call__(self, args: Sequence[Any]) -> tuple[DeviceArray, ...]:
        memories, addresses = self.bind(args)
        if not self.calls and not self.unwritten:
            return self.finish(memories, addresses)
        with self.device.lock, self.device.driver.active():
            try:
                self.allocate(self.unwritten, memories, addresses)
                for call in self.calls:
                    self.allocate(call.made, memories, addresses)
                    call.queue(addresses)
                    for slot in call.ended:
                        memories[slot] = None
            except BaseException:
                # The traceback must not hold on to memory, nor a later program meet this one's failure.
                memories.clear()
                if self.checks:
                    self.device.take_failure()
                raise
            return self.finish(memories, addresses)


class Replayed:
    """A routine that is captured at its second run, when its kernels are compiled and its libraries warm.

    Operands that stay where they are, as parameters do, are used in place. One that has moved is from then
    on copied to a fixed place, and back again if the routine overwrites it.
    """

    def __init__(self, routine: Routine, overwritten: frozenset[int]) -> None:
        self._routine, self._overwritten = routine, overwritten
        self._seen: list[int] | None = None
        self._moving: set[int] = set()
        self._replay: Callable[[], None] | None = None
        self._workspace: list[Memory] = []
        self._fixed: list[int] = []
        self._pays = True

    def __call__(self, args: Sequence[DeviceArray]) -> tuple[DeviceArray, ...]:
        routine, device = self._routine, self._routine.device
        with device.lock, device.driver.active():
            seen, self._seen = self._seen, [arg.address for arg in args]
            if seen is None or not self._pays:
                return routine(args)
            if moved := {at for at, old in enumerate(seen) if old != self._seen[at]} - self._moving:
                self._moving |= moved
                self._replay, self._workspace = None, []
            if self._replay is None:
                self._capture(args)
            if self._replay is None:
                return routine(args)
            memories, addresses = routine.bind(args)
            routine.allocate(routine.fresh, memories, addresses)
            for at in self._moving:
                start, size = args[at].extent()
                device.driver.copy(self._fixed[at] + start, addresses[at] + start, size)
            self._replay()
            for at in self._moving & self._overwritten:
                start, size = args[at].extent()
                device.driver.copy(addresses[at] + start, self._fixed[at] + start, size)
            for slot in routine.fresh:
                device.driver.copy(addresses[slot], self._fixed[slot], routine.sizes[slot])
            return routine.finish(memories, addresses)

    def _capture(self, args: Sequence[DeviceArray]) -> None:
        routine = self._routine
        sizes = [
            *[args[at].extent()[1] for at in self._moving],
            *[routine.sizes[slot] for slot in routine.fresh],
        ]
        self._pays = len(routine.calls) > _LAUNCHES_PER_COPY * len(sizes) and sum(sizes) <= _MOST_COPIED_BYTES
        if not self._pays:
            return
        try:
            self._fixed = fixed = self._lay_out(args)
        except DeviceMemoryError:
            self._pays, self._workspace = False, []
            return

        def queue() -> None:
            for call in routine.calls:
                call.queue(fixed)

        self._replay = routine.device.driver.capture(queue)

    def _lay_out(self, args: Sequence[DeviceArray]) -> list[int]:
        """A lasting address for each slot. Temporaries whose lives do not overlap share memory."""
        routine = self._routine
        _, fixed = routine.bind(args)

        def new(size: int) -> Memory:
            self._workspace.append(routine.device.allocate(size))
            return self._workspace[-1]

        for at in self._moving:
            start, size = args[at].extent()
            # The copy is aligned as the operand is.
            lead = (args[at].address + start) % 16
            fixed[at] = new(lead + size).address + lead - start
        idle: list[tuple[int, int]] = []
        taken: dict[int, tuple[int, int]] = {}
        for call in routine.calls:
            for slot in call.made:
                fit = bisect.bisect_left(idle, (size := routine.sizes[slot], 0))
                reuse = fit < len(idle) and idle[fit][0] <= 4 * size
                taken[slot] = idle.pop(fit) if reuse else (size, new(size).address)
                fixed[slot] = taken[slot][1]
            for slot in call.ended:
                bisect.insort(idle, taken.pop(slot))
        return fixed
