"""Timing every kernel of the process, eager or compiled.

While a profiler runs, a back end that times its plans stands in for the real one. So nothing is paid at
other times, and plans and compiled graphs are made again after a start and after a stop.
"""

import contextlib
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias

from ..core import plans
from ..core.backend import Backend, Plan
from ..core.dtypes import DType
from ..core.errors import TransformError
from ..core.primitive import Primitive
from ..core.values import Array, Shape, Spec, Value, spec_of
from ..graph.backend import GraphBackend, GraphPlan
from ..graph.cost import Cost, primitive_cost, size_in_bytes
from ..graph.ir import Graph, Node
from . import memory
from .compile import Executable
from .profile import Event, Profile, Work
from .segments import SegmentedPlan

# Takes what ran, when it began and how long it took.
Report: TypeAlias = Callable[[Work, int, int], None]

_OURS = ("tensorkiln", "megengine", "megenginelite", "mxnet", "contextlib")
_MOST_NAMES = 4

_now = time.perf_counter_ns
_running: list["Profiler"] = []
_stand_in = contextlib.ExitStack()
_lock = threading.Lock()


class Profiler(Profile):
    """Measures from `start` to `stop`, or inside `with`, except while `paused`. Measurements add up.

    With `memory`, events hold the bytes in use, and with `lines` the user's line that caused them.
    """

    def __init__(self, memory: bool = False, lines: bool = False) -> None:
        super().__init__()
        self.memory, self.lines, self.paused = memory, lines, False

    @property
    def running(self) -> bool:
        return self in _running

    def start(self) -> None:
        with _lock:
            if not _running:
                _stand_in.enter_context(plans.use_backend(_timed(plans.current_backend(), _report)))
            if not self.running:
                _running.append(self)

    def stop(self) -> None:
        with _lock:
            if self.running:
                _running.remove(self)
            if not _running:
                _stand_in.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def is_profiling() -> bool:
    return any(not profiler.paused for profiler in _running)


@contextlib.contextmanager
def scope(name: str, category: str = "scope") -> Iterator[None]:
    """Name a stretch of time in the trace of every running profiler."""
    start = _now()
    try:
        yield
    finally:
        _report(Work(str(name), category), start, _now() - start)


def _report(work: Work, start: int, duration: int) -> None:
    for profiler in tuple(_running):
        if not profiler.paused:
            used = memory.statistics().allocated if profiler.memory else None
            line = _users_line() if profiler.lines else None
            profiler.add(Event(work, start, duration, threading.get_native_id(), used, line))


def _users_line() -> str | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    return None if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


class _TimedBackend:
    def __init__(self, inner: Any, report: Report) -> None:
        self.inner, self.report = inner, report
        self.name: str = inner.name
        self.signature = inner.signature
        self._thread = threading.local()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self.inner.empty(shape, dtype)  # type: ignore[no-any-return]

    def plan(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan:
        return self._timing(self.inner.plan(prim, args), prim, args)

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan | None:
        plan = self.inner.plan_in_place(prim, args)
        return None if plan is None else self._timing(plan, prim, args)

    def _timing(self, plan: Plan, prim: Primitive[Any], args: Sequence[Array]) -> Plan:
        specs = list(map(spec_of, args))
        work = Work(prim.name, "eager", _listed(specs), *_cost(prim, specs, prim.infer(*specs)))
        thread = self._thread

        def run(*values: Array) -> Any:
            # The primitives of a decomposition count as part of their composite.
            if getattr(thread, "busy", False):
                return plan(*values)
            thread.busy, start = True, _now()
            try:
                result = plan(*values)
            finally:
                thread.busy = False
            self.report(work, start, _now() - start)
            return result

        return run


class _TimedGraphBackend(_TimedBackend):
    def supports(self, prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
        return bool(self.inner.supports(prim, specs))

    def plan_graph(self, graph: Graph, args: Sequence[Array], donated: int) -> GraphPlan:
        if self.name != "cpu":
            whole: GraphPlan = self.inner.plan_graph(graph, args, donated)
            return whole._replace(run=functools.partial(self._run_whole, whole, _fused(graph.nodes(), ())))
        from ..backends.cpu.timing import plan_timed

        plan, spans = plan_timed(self.inner, graph, args, donated)
        works = [_fused(*span) for span in spans]
        return plan._replace(run=functools.partial(self._run_stamped, plan, works))

    def _run_whole(self, plan: GraphPlan, work: Work, *args: Array) -> tuple[Array, ...]:
        start, results = _now(), plan.run(*args)
        self.report(work, start, _now() - start)
        return results

    def _run_stamped(self, plan: GraphPlan, works: Sequence[Work], *args: Array) -> tuple[Array, ...]:
        start = _now()
        *results, stamps = plan.run(*args)
        times = [seconds * 10**9 + rest for seconds, rest in stamps.tolist()]
        for work, before, after in zip(works, times, times[1:], strict=False):
            self.report(work, start + before - times[0], after - before)
        return tuple(results)


def _timed(backend: Backend, report: Report) -> Any:
    return (_TimedGraphBackend if isinstance(backend, GraphBackend) else _TimedBackend)(backend, report)


def _cost(prim: Primitive[Any], specs: Sequence[Spec], result: Any) -> Cost:
    try:
        return primitive_cost(prim, specs, result)
    except TransformError:  # Its decomposition depends on the numbers.
        return Cost(0, 0)


def _listed(specs: Sequence[Spec]) -> str:
    return " ".join(map(repr, [spec for spec in specs if spec.shape] or specs))


def _fused(nodes: Sequence[Node], kernels: tuple[str, ...]) -> Work:
    """The work of `nodes` done together, so that only what enters and leaves is moved."""
    applied = {node: node.op for node in nodes if isinstance(node.op, Primitive)}
    flops = sum(_cost(op, [arg.spec for arg in node.args], node.spec).flops for node, op in applied.items())
    used = dict.fromkeys(arg for node in applied for arg in node.args)
    read = [arg.spec for arg in used if arg not in applied]
    moved = size_in_bytes((*read, *[node.spec for node in applied if node not in used]))
    names = list(dict.fromkeys(op.name for op in applied.values())) or list(kernels)
    name = "+".join(names[:_MOST_NAMES]) + "+..." * (len(names) > _MOST_NAMES)
    return Work(name, "compiled", _listed(read[:_MOST_NAMES]), flops, moved, kernels)


class TimedExecutable(Executable):
    """An executable that adds its own kernels to `profile`, with no profiler running."""

    def __init__(self, profile: Profile, graph: Graph, updated: int = 0) -> None:
        super().__init__(graph, updated)
        self._profile = profile
        self._timed_plans = functools.lru_cache(2)(self._timed_plan)

    def _add(self, work: Work, start: int, duration: int) -> None:
        self._profile.add(Event(work, start, duration, threading.get_native_id()))
        _report(work, start, duration)

    def _timed_plan(self, generation: int, donated: int) -> Callable[..., tuple[Value, ...]]:
        backend: Any = plans.current_backend()
        backend = backend.inner if isinstance(backend, _TimedBackend) else backend
        if isinstance(backend, GraphBackend):
            return SegmentedPlan(self.optimized(), _TimedGraphBackend(backend, self._add), donated)
        work = _fused(self.graph.nodes(), ())

        def run(*args: Value) -> tuple[Value, ...]:
            start, results = _now(), self._evaluate(*args)
            self._add(work, start, _now() - start)
            return results

        return run

    def _plan(self, args: Sequence[Value], donated: int) -> Callable[..., tuple[Value, ...]]:
        return self._timed_plans(plans.generation, donated)
