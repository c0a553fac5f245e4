"""Doing work on constants, such as packing weights, once while a program is made."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ...core.spill import let_go
from ..buffer import Block, Buffer
from .linking import link
from .loops import copy
from .program import Program


def is_constant(buffer: Buffer) -> bool:
    return buffer.block.constant is not None


def ahead(
    program: Program, sources: Sequence[Buffer], key: Hashable, make: Callable[[Program], Buffer]
) -> Buffer:
    """What `make` returns after it has appended steps that read only `sources`.

    If those are constants, the steps run now, once for each `key`, and the result is a constant.
    """
    if not all(map(is_constant, sources)):
        return make(program)
    key = key, tuple(sources)
    if key not in program.prepared:
        side = Program(*program.machine)
        made = make(side)
        if not is_constant(made):
            whole = Buffer(made.block, 0, (made.block.size // made.dtype.itemsize,), (1,), made.dtype)
            block = Block(constant=link(side, [whole], False, np.empty)())
            made = Buffer(block, made.offset, made.shape, made.strides, made.dtype)
        program.prepared[key] = made
        for source in sources:
            assert source.block.constant is not None
            let_go(source.block.constant)
    return program.prepared[key]


def recurs(program: Program, source: Buffer) -> bool:
    """Count a use of `source`, and say whether there have been enough to expect more."""
    program.uses[source] += 1
    return program.uses[source] > 2


def once(
    program: Program, sources: Sequence[Buffer], key: Hashable, make: Callable[[Program], Buffer]
) -> Buffer:
    """Like `ahead`, but what is made from variables serves later steps too, until any update in place."""
    if all(map(is_constant, sources)):
        return ahead(program, sources, key, make)
    if (key := (key, tuple(sources))) not in program.derived:
        program.derived[key] = make(program)
    return program.derived[key]


def arranged_ahead(program: Program, source: Buffer, order: Sequence[int]) -> Buffer:
    """Like `arranged`, for weights."""
    if source.is_dense(order):
        return source
    return ahead(program, [source], tuple(order), lambda side: copy(side, source, order))
