"""Statistics of the arrays that pass through executors."""

import logging
import re
from typing import Any

from . import ndarray as nd
from ._host_arrays import as_list


class Monitor:
    """Every `interval` batches, applies `stat_func` (the root mean square) to arrays whose names match."""

    def __init__(
        self,
        interval: int,
        stat_func: Any = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.sort, self.monitor_all = interval, sort, monitor_all
        self.stat_func = stat_func or (lambda x: nd.norm(x) / x.size**0.5)
        self.re_prog, self.activated, self.step = re.compile(pattern), False, 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def _note(self, name: str, array: Any) -> None:
        if self.activated and self.re_prog.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def install(self, exe: Any) -> None:
        exe.set_monitor_callback(lambda name, handle: self._note(name, nd.NDArray(handle)), self.monitor_all)
        self.exes.append(exe)

    def tic(self) -> None:
        """Call this before a batch."""
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call this after a batch, for its step, and each array's name and statistics."""
        for exe in self.exes:
            for name, array in (exe.arg_dict | exe.aux_dict).items():
                self._note(name, array)
        found, self.queue, self.activated = self.queue, [], False
        return [
            (
                step,
                name,
                "".join(f"{x.asscalar() if x.shape == (1,) else x.asnumpy()!s}\t" for x in as_list(values)),
            )
            for step, name, values in (sorted(found, key=lambda row: row[1]) if self.sort else found)
        ]

    def toc_print(self) -> None:
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)
