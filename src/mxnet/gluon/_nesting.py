"""Nested lists of arrays or symbols, as flat lists and back.

A format mirrors the nesting: 0 is one tensor, -1 is None, and n > 1 is a symbol with n outputs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..ndarray import NDArray
from ..symbol import Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    if isinstance(args, NDArray):
        return [args], 0
    if isinstance(args, Symbol):
        count = len(args)
        return [args], count if count > 1 else 0
    if args is None:
        return [None], -1
    if not isinstance(args, list | tuple):
        raise ArgumentError(
            f"the {inout_str} of a hybridized block must be tensors, None, or nested lists of them, "
            f"not {args!r} of {type(args)}"
        )
    parts = [_flatten(arg, inout_str) for arg in args]
    return [leaf for leaves, _ in parts for leaf in leaves], [layout for _, layout in parts]


def _regroup(args: Sequence[Any], fmt: Any) -> Any:
    return _take(iter(args), fmt)


def _take(leaves: Iterator[Any], layout: Any) -> Any:
    if isinstance(layout, list):
        return [_take(leaves, part) for part in layout]
    return [next(leaves) for _ in range(layout)] if layout > 0 else next(leaves)
