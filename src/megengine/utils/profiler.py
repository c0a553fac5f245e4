"""Timing kernels, for a table and for Perfetto or chrome://tracing."""

import atexit
import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.atomic import StrPath, atomic_write
from tensorkiln.formats.errors import FileFormatError
from tensorkiln.runtime import profiler as engine

from ..autodiff import GradManager
from ..module import Module
from ..optimizer import Optimizer

_MEMORY_FLOW = "memory_flow.svg"
_MERGED = "merge"


class Profiler(contextlib.ContextDecorator):
    """Measures every kernel between `start` and `stop`, inside `with`, or in a decorated function.

    `dump` writes the results under `path`; if nothing calls it, that happens when the process ends.
    `with_backtrace` notes the line that caused each kernel, and `with_scopes` names modules, backward
    passes and optimizer steps. The `valid_options` tune MegEngine's sampling, and have no effect.
    """

    CHROME_TIMELINE = "chrome_timeline.json"
    valid_formats: ClassVar[set[str]] = {CHROME_TIMELINE, _MEMORY_FLOW}
    valid_options: ClassVar[dict[str, int]] = {
        "sample_rate": 0,
        "profile_device": 1,
        "num_tensor_watch": 10,
        "enable_cupti": 0,
    }

    def __init__(
        self,
        path: StrPath = "profile",
        format: str = "chrome_timeline.json",
        formats: Iterable[str] | None = None,
        with_backtrace: bool = False,
        with_scopes: bool = False,
        **kwargs: int,
    ) -> None:
        self._formats = [formats] if isinstance(formats, str) else list(formats or [format])
        for kind, given, valid in (
            ("format", self._formats, self.valid_formats),
            ("option", kwargs, self.valid_options),
        ):
            if unknown := [name for name in given if name not in valid]:
                raise ArgumentError(
                    f"Profiler: there is no {kind} {unknown[0]!r}; use one of {sorted(valid)}"
                )
        self._directory, self._with_scopes = os.fspath(path), with_scopes
        self._measured = engine.Profiler(memory=_MEMORY_FLOW in self._formats, lines=with_backtrace)
        self._running = contextlib.ExitStack()
        self._pid = os.getpid()

    @property
    def directory(self) -> str:
        return self._directory

    @property
    def formats(self) -> list[str]:
        return list(self._formats)

    @property
    def path(self) -> str:
        """The pattern of the files that `dump` writes."""
        suffix = self._formats[0] if len(self._formats) == 1 else f"{{{','.join(self._formats)}}}"
        return self.format_path(self._directory, "<PID>", suffix)

    def format_path(self, path: StrPath, pid: int | str, format: str) -> str:
        return os.path.join(path, f"{pid}.{format}")

    def start(self) -> Self:
        if self._measured.running:
            raise ArgumentError("Profiler.start: this profiler is already running")
        self._running.enter_context(self._measured)
        if self._with_scopes:
            for owner, method in (Module, "__call__"), (GradManager, "backward"), (Optimizer, "step"):
                self._running.enter_context(_scoped(owner, method))
        self._pid = os.getpid()
        atexit.unregister(self._dump_at_exit)
        atexit.register(self._dump_at_exit)
        return self

    def stop(self) -> None:
        self._running.close()

    def step(self) -> None:
        """Mark the end of a training step in the trace."""
        with engine.scope("step", "step"):
            pass

    def summary(self, sort_by: str = "total") -> str:
        """The time and the GFLOP/s of each kernel, ordered by "total", "avg", "min", "max" or "count"."""
        return self._measured.table(sort_by)

    def dump(self) -> None:
        """Write a file for each format, and print the `summary`."""
        atexit.unregister(self._dump_at_exit)
        os.makedirs(self._directory, exist_ok=True)
        for kind in self._formats:
            path = self.format_path(self._directory, os.getpid(), kind)
            if kind == self.CHROME_TIMELINE:
                self._measured.write_chrome_trace(path)
            else:
                with atomic_write(path) as file:
                    file.write(self._measured.memory_svg().encode())
        print(self.summary())

    def _dump_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.dump()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, val: object, tp: object, trace: object) -> None:
        self.stop()

    def __call__(self, func: Callable[..., Any]) -> Any:
        wrapped: Any = super().__call__(func)
        wrapped.__profiler__ = self
        return wrapped


@contextlib.contextmanager
def _scoped(owner: type, method: str) -> Iterator[None]:
    plain = getattr(owner, method)

    @functools.wraps(plain)
    def named(self: object, *args: Any, **kwargs: Any) -> Any:
        with engine.scope(type(self).__name__ + ("" if owner is Module else f".{method}")):
            return plain(self, *args, **kwargs)

    setattr(owner, method, named)
    try:
        yield
    finally:
        setattr(owner, method, plain)


def profile(*args: Any, **kwargs: Any) -> Any:
    """`Profiler(...)`, or given only a function, that function under a profiler with the defaults."""
    if len(args) == 1 and not kwargs and callable(args[0]):
        return Profiler()(args[0])
    return Profiler(*args, **kwargs)


def scope(name: str) -> contextlib.AbstractContextManager[None]:
    """Name a block in the trace."""
    return engine.scope(name)


def is_profiling() -> bool:
    """Whether a profiler is running."""
    return engine.is_profiling()


def merge_trace_events(directory: StrPath) -> None:
    """Join the traces that several processes wrote to `directory` into merge.chrome_timeline.json."""
    merged = Path(directory, f"{_MERGED}.{Profiler.CHROME_TIMELINE}")
    paths = sorted(set(Path(directory).glob(f"*.{Profiler.CHROME_TIMELINE}")) - {merged})
    if not paths:
        raise ArgumentError(f"merge_trace_events: {os.fspath(directory)} holds no traces")
    events: list[Any] = []
    for path in paths:
        try:
            events += json.loads(path.read_bytes())["traceEvents"]
        except (ValueError, KeyError, TypeError) as error:
            raise FileFormatError(f"merge_trace_events: {path} is not a Chrome trace") from error
    with atomic_write(merged) as file:
        file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())
