"""The size of bulks of operators, which is only a hint: each operator finishes before it returns."""

import contextlib
from collections.abc import Iterator

_size = 0


def set_bulk_size(size: int) -> int:
    """Returns the size from before."""
    global _size
    previous, _size = _size, size
    return previous


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)
