"""One GPU: its memory, and its plans for primitives and graphs."""

import collections
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from ...core import plans
from ...core.backend import Plan
from ...core.devices import Device
from ...core.dtypes import DType
from ...core.errors import BoundsError, DeviceMemoryError, TransformError
from ...core.interpreter import no_transforms
from ...core.primitive import Composite, Primitive
from ...core.settings import settings
from ...core.values import Array, Shape, Spec, Tracer, Value, concrete, spec_of
from ...graph.backend import GraphPlan, UnsupportedError
from ...graph.evaluate import evaluate
from ...graph.ir import Graph
from ...prims.broadcast import Reduction
from ...prims.slicing import Update
from ...transforms.tracing import trace
from ..buffer import Block, Buffer, dense_strides
from ..fusion import is_elementwise
from .arrays import DeviceArray, Memory, Usage
from .driver import Allocation, Driver
from .kernels import Kernels
from .lowering import lower_graph, supports
from .program import ALIGNMENT, Program, packed
from .routine import CheckFailedError, Replayed, Routine
from .rules import has_rule, rule_for

Answer = TypeVar("Answer")


def _signature(*args: Any) -> Hashable | None:
    key = []
    for arg in args:
        if type(arg) is DeviceArray:
            key.append((arg.shape, arg.strides, arg.dtype, arg.address % ALIGNMENT))
        elif type(arg) is np.ndarray:
            key.append((arg.shape, arg.strides, arg.dtype, -1))
        else:
            return None
    return tuple(key)


def _is_array(value: Value) -> bool:
    """Whether `value` is on the host, and more than one number."""
    return type(value) is np.ndarray and (any(value.strides) or not value.size)


def _is_for_host(prim: Primitive[Any]) -> bool:
    """Whether there is no kernel for `prim` at all, so that its operands are better left where they are."""
    return not (isinstance(prim, Composite | Reduction) or has_rule(prim) or is_elementwise(prim))


class CudaDevice(Device):
    def __init__(self, number: int, driver: Driver) -> None:
        self.number, self.label, self.driver = number, f"gpu{number}", driver
        self.signature: Callable[..., Hashable | None] = _signature
        self.usage, self.kernels, self.lock = Usage(), Kernels(driver), threading.RLock()
        # How often each primitive had to run on the host.
        self.host_runs: collections.Counter[str] = collections.Counter()
        self._plans: dict[Hashable, tuple[Plan | None, Primitive[Any]]] = {}
        self._generation = plans.generation
        self._zero, self.failed = self.upload(np.zeros(1, np.int32)), self.upload(np.zeros(1, np.int32))

    def _memory(self, make: Callable[[Any], Allocation], argument: Any, size: int) -> Memory:
        try:
            return Memory(make(argument), size, self.usage)
        except MemoryError:
            raise DeviceMemoryError(
                f"{self.label} is out of memory: {size:,} more bytes are needed, and "
                f"{self.usage.allocated:,} are in use; try a smaller batch, autocast or DTR"
            ) from None

    def allocate(self, size: int) -> Memory:
        """The driver must be active."""
        return self._memory(self.driver.allocate, max(size, 1), size)

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        with self.lock, self.driver.active():
            return self.row_major(self.allocate(Spec(shape, dtype).size * dtype.itemsize), shape, dtype)

    def row_major(self, memory: Memory, shape: Shape, dtype: DType) -> DeviceArray:
        return DeviceArray(
            self, memory, memory.address, shape, dense_strides(shape, range(len(shape))), dtype
        )

    def upload(self, vector: Array) -> Memory:
        with self.lock, self.driver.active():
            if not vector.size:
                return self.allocate(0)
            return self._memory(self.driver.upload, vector.view(np.uint8), vector.nbytes)

    def download(self, address: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        with self.lock, self.driver.active():
            self.driver.download(address, data)
        return data

    def put(self, array: Array) -> DeviceArray:
        vector, strides = packed(array)
        memory = self.upload(vector)
        return DeviceArray(self, memory, memory.address, array.shape, strides, array.dtype)

    def take_failure(self) -> bool:
        """Wait for the device, and say whether a check has failed since the last time."""
        failed = bool(self.download(self.failed.address, 4).any())
        if failed:
            self.driver.copy(self.failed.address, self._zero.address, 4)
        return failed

    def _operands(self, args: Sequence[Any]) -> list[Any]:
        """Arrays on the host are copied here, except single numbers, which become kernels' arguments."""
        return [self.put(x) if _is_array(x) else x for x in args]

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        self.check_operands(prim, args)
        if type(prim).evaluate is Primitive.evaluate:
            if _is_for_host(prim):
                return self._on_host(prim, *args)
            operands = self._operands(args)
            plan: Any = self.plan(prim, operands)
            return plan(*operands)
        # These run Python of their own, which either applies primitives or needs the numbers.
        has_reference = type(prim).reference is not Primitive.reference
        if has_reference and not getattr(prim, "takes_placed", False):
            return self._on_host(prim, *args)
        return prim.evaluate(args)

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Value]) -> Plan | None:
        if any(isinstance(arg, Tracer) and arg.interpreter is not self for arg in args):
            return None
        if type(prim).evaluate is not Primitive.evaluate:
            return None
        # A copy of a target would take the result in its place, so those must be here already.
        specs = (
            prim.infer(*map(spec_of, args)) if prim.multiple_results and any(map(_is_array, args)) else [None]
        )
        if any(type(arg) is np.ndarray for arg in args[: len(specs)]):
            return None
        operands = self._operands(args)
        plan = self.plan(prim, operands, in_place=True)
        return None if plan is None else lambda *same: plan(*operands)

    def plan(self, prim: Primitive[Any], args: Sequence[Any], in_place: bool = False) -> Plan | None:
        """The cached plan. Only one that works in place can be None."""
        key = (id(prim), in_place, _signature(*args))
        if self._generation == plans.generation and (known := self._plans.get(key)) is not None:
            return known[0]
        if key[2] is None:
            kinds = ", ".join(type(arg).__name__ for arg in args)
            raise TypeError(f"{prim.name}: operands must be engine values, not ({kinds})")
        with self.lock, self.driver.active(), no_transforms():
            if self._generation != plans.generation or len(self._plans) >= plans.CAPACITY:
                self._generation, self._plans = plans.generation, {}
            prim.infer(*map(spec_of, args))
            plan = self._plan(prim, args, in_place)
            # Holding the primitive keeps its id from being used again.
            self._plans[key] = plan, prim
        return plan

    def _plan(self, prim: Primitive[Any], args: Sequence[Any], in_place: bool) -> Plan | None:
        def apply(*values: Value) -> Sequence[Value]:
            result = prim(*values)
            return result if prim.multiple_results else [result]

        try:
            graph = trace(apply, list(map(spec_of, args)), self._has_kernel)
            donated = len(graph.outputs) if in_place else 0
            if donated > len(args) or any(type(arg) is np.ndarray for arg in args[:donated]):
                return None
            routine, overwritten = self._routine(graph, args, donated, in_place and isinstance(prim, Update))
        except (UnsupportedError, TransformError):  # The latter if a decomposition reads its operands.
            if in_place:
                return None
            return prim.decompose if isinstance(prim, Composite) else functools.partial(self._on_host, prim)
        if len(overwritten) < donated:
            return None

        def run(*values: Any) -> Any:
            try:
                results = routine(values)
            except CheckFailedError:
                _explain_failure(graph, values)
            return results if in_place or prim.multiple_results else results[0]

        return run

    def _has_kernel(self, prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
        return rule_for(prim, specs, self.driver) is not None

    def _routine(
        self, graph: Graph, args: Sequence[Any], donated: int, updates_first: bool = False
    ) -> tuple[Routine, frozenset[int]]:
        program, inputs = Program(self.driver, settings.tf32), []
        for position, arg in enumerate(args):
            block = Block(position=position)
            if type(arg) is DeviceArray:
                inputs.append(arg.over(block))
                program.misalignments[block] = arg.address % ALIGNMENT
            else:
                inputs.append(Buffer.over(block, arg))
                program.by_value.add(block)
        if updates_first and inputs[0].distinct == inputs[0].size:
            program.donated.add(inputs[0].block)
        results = lower_graph(program, graph, inputs, donated)
        overwritten = frozenset(at for at, result in enumerate(results) if result is None)
        return Routine(self, program, inputs, list(filter(None, results))), overwritten

    def _on_host(self, prim: Primitive[Any], *args: Value) -> Any:
        self.host_runs[prim.name] += 1
        result = prim.evaluate(list(map(concrete, args)))
        return tuple(map(self.put, result)) if prim.multiple_results else self.put(result)

    def supports(self, prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
        return self.ask(lambda driver: supports(prim, specs, driver))

    def plan_graph(self, graph: Graph, args: Sequence[Any], donated: int) -> GraphPlan:
        # A captured graph cannot take numbers as arguments, so those are copied here too.
        on_host = [at for at, arg in enumerate(args) if type(arg) is np.ndarray]

        def placed(values: Sequence[Any]) -> list[DeviceArray]:
            found = list(values)
            for at in on_host:
                found[at] = self.put(values[at])
            return found

        with self.lock, self.driver.active():
            routine, overwritten = self._routine(graph, placed(args), min([donated, *on_host]))
        replayed = Replayed(routine, overwritten)

        def run(*values: Any) -> Any:
            try:
                return replayed(placed(values))
            except CheckFailedError:
                _explain_failure(graph, values)

        return GraphPlan(run, overwritten)

    def compile(
        self, build: Callable[[Any], Callable[..., tuple[Value, ...]]]
    ) -> Callable[..., tuple[Value, ...]]:
        return build(self)

    def ask(self, question: Callable[[Driver], Answer]) -> Answer:
        with self.lock, self.driver.active():
            return question(self.driver)

    def statistics(self) -> tuple[int, int, int, int]:
        """The bytes in use, those that the pool holds, and the peaks of both."""
        usage, reserved = self.usage, self.ask(lambda driver: driver.reserved())
        usage.peak_reserved = max(usage.peak_reserved, reserved, usage.peak)
        return usage.allocated, reserved, usage.peak, usage.peak_reserved

    def reset_peaks(self) -> None:
        self.usage.peak, self.usage.peak_reserved = self.usage.allocated, 0

    def release(self) -> None:
        # The pool shrinks only here, so this is the last moment to see its peak.
        self.statistics()
        self.ask(lambda driver: driver.release())

    def synchronize(self) -> None:
        self.ask(lambda driver: driver.synchronize())

    def export(self, x: DeviceArray, **options: Any) -> Any:
        """A DLPack capsule on a copy of `x`, since its consumer may write to it."""
        copy = x.copy("C")
        with self.lock, self.driver.active():
            return self.driver.export(copy.base, copy.address, copy.shape, copy.dtype, **options)

    def adopt(self, tensor: Any) -> DeviceArray:
        with self.lock, self.driver.active():
            allocation, shape, dtype = self.driver.adopt(tensor)
        return self.row_major(
            Memory(allocation, Spec(shape, dtype).size * dtype.itemsize, self.usage), shape, dtype
        )


def _explain_failure(graph: Graph, args: Sequence[Value]) -> NoReturn:
    """Let the host raise the error, which names the index."""
    try:
        with no_transforms():
            evaluate(graph, list(map(concrete, args)))
    except BoundsError as error:
        raise error from None
    raise BoundsError("an index is out of range") from None
