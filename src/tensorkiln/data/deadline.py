"""A time limit for iterators that can stall."""

import queue
import threading
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def with_timeout(items: Iterator[T], seconds: float) -> Iterator[T]:
    """Yield from `items`, and raise RuntimeError if one takes more than `seconds` to arrive.

    One other thread reads them, each only when it is asked for.
    """
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
    replies: queue.SimpleQueue[tuple[T] | BaseException] = queue.SimpleQueue()

    def read() -> None:
        try:
            while wanted.get():
                replies.put((next(items),))
        except BaseException as error:
            replies.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            wanted.put(True)
            try:
                reply = replies.get(timeout=seconds)
            except queue.Empty:
                raise RuntimeError(f"timeout: the dataset gave no sample in {seconds} s") from None
            if isinstance(reply, StopIteration):
                return
            if isinstance(reply, BaseException):
                raise reply
            yield reply[0]
    finally:
        wanted.put(False)
