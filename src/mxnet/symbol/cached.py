"""Running a symbol on arrays, as compiled graphs."""

from __future__ import annotations

import collections
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError, TransformError
from tensorkiln.core.interpreter import top_level
from tensorkiln.core.values import Spec, Value, spec_of
from tensorkiln.mxnet_graph.evaluation import control_flow, evaluate, walk
from tensorkiln.mxnet_graph.nodes import Graph, Node
from tensorkiln.mxnet_ops import Attributes, KeyedStream, Run
from tensorkiln.prims.shape import stop_gradient
from tensorkiln.runtime.compile import Executable
from tensorkiln.runtime.differentiable import DifferentiableFunction
from tensorkiln.transforms.storage import store_as_filter
from tensorkiln.transforms.tape import Tracked
from tensorkiln.transforms.tracing import trace

from ..context import current_context
from ..ndarray import dispatch
from ..ndarray.cell import Cell
from ..ndarray.ndarray import NDArray
from ..ndarray.recording import modes, tracked

# Compiled signatures that are kept.
_CAPACITY = 32
# This many are compiled at first sight. Later ones must recur more and more often to be worth it.
_COMPILED_AT_ONCE = 4
# Each graph with constant weights holds a packed copy of them.
_MOST_FROZEN = 2
# Once weights have changed, this many calls must find them the same before they are constants again.
_STEADY_CALLS = 32
# Compiling a long unrolled sequence takes as long as many runs, so a graph this large must first recur.
_LARGE_GRAPH, _CALLS_BEFORE_LARGE = 5000, 50
_KEY = (Spec((), dtypes.uint32),) * 2
_NO_KEY = (np.zeros((), dtypes.uint32),) * 2
_WEIGHT_ROLES = "weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "parameters"

Hook = Callable[[str, str, NDArray], object]


def _needs_arrays(node: Node) -> bool:
    """Whether the node reads numbers on the host or involves sparse storage, which compiled graphs cannot."""
    if node.subgraphs:
        return node.kind != "_foreach" or any(map(_needs_arrays, node.subgraphs[0].nodes))
    if node.is_variable:
        return False
    sparse = node.attributes.get("sparse_grad") or node.attributes.get("stype", "default") != "default"
    return bool(node.op.eager_only or sparse or node.op.name in ("_contrib_SparseEmbedding", "Custom"))


class _Program:
    """The graph for one signature. It takes the variables that are not `constants`, and a random key."""

    def __init__(
        self, graph: Graph, specs: Sequence[Spec], training: bool, needed: Sequence[bool],
        constants: dict[str, Value],
    ) -> None:  # fmt: skip
        names = [name for name in graph.variables if name not in constants]

        def function(*values: Value) -> tuple[Sequence[Value], Sequence[Value]]:
            stream = KeyedStream((values[-2], values[-1]))
            outputs, updates = evaluate(
                graph, constants | dict(zip(names, values, strict=False)), Run(training, stream)
            )
            self.random, self.updated = stream.draws > 0, list(map(list(graph.variables).index, updates))
            return outputs, list(updates.values())

        self.run: Callable[..., tuple[Value, ...]]
        if any(needed):
            self.run = compiled = DifferentiableFunction(function, (*specs, *_KEY), needed)
            graphs = [compiled.forward.graph, compiled.backward.graph]
        else:
            graphs = [trace(lambda *values: [x for part in function(*values) for x in part], (*specs, *_KEY))]
            self.run = Executable(graphs[0])
        size = sum(bool(node.args) for each in graphs for node in each.nodes())
        self.calls_to_wait = _CALLS_BEFORE_LARGE * (size > _LARGE_GRAPH)

    def __call__(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return self.run(*values, *(dispatch.stream.next_key() if self.random else _NO_KEY))


class CachedOp:
    """A symbol as a function of arrays, which are given in the order of `list_inputs()`.

    In inference, the variables that `weights` names are compiled in as constants for as long as they stay
    the same. By default they are those that layers read as parameters. `flags` are hints that are not needed.
    """

    def __init__(self, sym: Any, flags: Any = (), weights: Iterable[str] | None = None) -> None:
        graph: Graph = sym._graph
        self._graph, self._is_numpy = graph, sym.as_nd_ndarray() is not sym
        names = list(graph.variables)
        fixed = set(graph.read_as(*_WEIGHT_ROLES) if weights is None else weights)
        self._weights = [at for at, name in enumerate(names) if name in fixed]
        self._others = [at for at, name in enumerate(names) if name not in fixed]
        filters = {node.inputs[1][0] for node in graph.nodes if node.kind == "Convolution"}
        self._filters = [at for at, node in enumerate(graph.variables.values()) if node in filters]
        self._compilable = not any(map(_needs_arrays, graph.nodes))
        self._programs: collections.OrderedDict[Hashable, _Program] = collections.OrderedDict()
        self._sightings: collections.Counter[Hashable] = collections.Counter()
        self._compilations = 0
        self._frozen: dict[Hashable, _Program] = {}
        # Holding a value keeps it from being overwritten in place, so the same object means the same numbers.
        self._last_weights: list[Value] | None = None
        self._calls_to_wait = 0
        self._lock = threading.RLock()
        self._hook: Hook | None = None
        self._hook_inputs = False

    def _register_op_hook(self, callback: Hook | None, monitor_all: bool = False) -> None:
        self._hook, self._hook_inputs = callback, monitor_all

    def __call__(self, *args: NDArray, out: Any = None, default_ctx: Any = None) -> Any:
        if len(args) != len(self._graph.variables):
            raise ArgumentError(
                f"the graph takes the arrays {list(self._graph.variables)}, but got {len(args)}"
            )
        found = None
        # A function transform must see each operator.
        plain = self._hook is None and not top_level()
        if self._compilable and plain and args and not any(type(x)._special for x in args):
            found = self._run_compiled(args)
        if found is None:
            with default_ctx or (args[0].context if args else current_context()):
                found = self._run_operators(args)
        if self._is_numpy:
            found = [x.as_np_ndarray() for x in found]
        if out is None:
            return found[0] if len(found) == 1 else found
        for result, target in zip(found, [out] if isinstance(out, NDArray) else out, strict=True):
            result.copyto(target)
        return out

    def _run_compiled(self, args: Sequence[NDArray]) -> list[Any] | None:
        recording, training = modes.recording, modes.training
        inference = not recording and not training
        for at in () if inference and self._frozen else self._filters:
            if type(args[at]._cell) is Cell and args[at]._window is None:
                store_as_filter(args[at]._cell, 1)
        values = [tracked(x._read(), x._entry) for x in args] if recording else [x._read() for x in args]
        with self._lock:
            try:
                program = self._frozen_program(values) if inference and self._weights else None
                if program is not None:
                    values = [values[at] for at in self._others]
                elif (program := self._program(values, training, inference)) is None:
                    return None
            except TransformError:  # An operator needed the numbers after all.
                self._compilable = False
                return None
            if program.calls_to_wait:
                program.calls_to_wait -= 1
                return None
        found, count = program(values), len(self._graph.heads)
        for at, value in zip(program.updated, found[count:], strict=True):
            args[at]._write(value.value if type(value) is Tracked else value)
        step = dispatch.step_of(args) if recording else None
        return dispatch.results(NDArray, found[:count], step, args[0].context)

    def _frozen_program(self, values: Sequence[Value]) -> _Program | None:
        weights = [values[at] for at in self._weights]
        if self._last_weights is not None and not all(map(operator.is_, weights, self._last_weights)):
            self._frozen, self._calls_to_wait = {}, _STEADY_CALLS
        self._last_weights = weights
        specs = tuple([spec_of(values[at]) for at in self._others])
        if self._calls_to_wait:
            self._calls_to_wait -= 1
        elif specs not in self._frozen and len(self._frozen) < _MOST_FROZEN:
            names = list(self._graph.variables)
            constants = {names[at]: values[at] for at in self._weights}
            self._frozen[specs] = _Program(self._graph, specs, False, (), constants)
        return self._frozen.get(specs)

    def _program(self, values: Sequence[Value], training: bool, inference: bool) -> _Program | None:
        """None for a signature that has not yet earned its compilation."""
        needed = tuple([type(value) is Tracked for value in values])
        if not inference and self._last_weights is not None and any(needed[at] for at in self._weights):
            # The weights are about to be trained, and should be free to change in place.
            self._frozen, self._last_weights, self._calls_to_wait = {}, None, _STEADY_CALLS
        key = training, needed, tuple([(value.shape, value.dtype) for value in values])
        if (program := self._programs.get(key)) is not None:
            self._programs.move_to_end(key)
            return program
        if len(self._sightings) > _CAPACITY**2:
            self._sightings.clear()
        self._sightings[key] += 1
        if self._sightings[key] <= self._compilations // _COMPILED_AT_ONCE * _COMPILED_AT_ONCE:
            return None
        program = self._programs[key] = _Program(
            self._graph, list(map(spec_of, values)), training, needed, {}
        )
        self._compilations += 1
        if len(self._programs) > _CAPACITY:
            del self._sightings[self._programs.popitem(last=False)[0]]
        return program

    def _run_operators(self, args: Sequence[NDArray]) -> list[Any]:
        """Run one operator after another, as a program without symbols would."""
        variables = dict(zip(self._graph.variables, args, strict=True))
        found = walk(
            self._graph,
            variables,
            lambda: {name: Spec(x.shape, x._dtype) for name, x in variables.items()},
            self._apply,
        )
        return [
            x.copy() if node.is_variable else x for x, (node, _) in zip(found, self._graph.heads, strict=True)
        ]

    def _apply(self, node: Node, inputs: list[Any], attributes: Attributes) -> Sequence[Any]:
        if node.subgraphs:
            outputs = dispatch.apply_function(NDArray, lambda *values: _control(node, inputs, values), inputs)
        else:
            outputs = dispatch.invoke(NDArray, node.op, inputs, attributes)
            outputs = outputs if isinstance(outputs, list) else [outputs]
        if self._hook is not None:
            shown = [(f"{node.name}_{role}", x) for role, x in zip(node.input_names, inputs, strict=False)]
            for name, array in [*shown * self._hook_inputs, *zip(node.output_names, outputs, strict=True)]:
                self._hook(name, node.kind, array)
        return outputs


def _control(node: Node, arrays: Sequence[NDArray], values: Sequence[Value]) -> Sequence[Value]:
    outputs, updates = control_flow(node, values, dispatch.current_run())
    for position, value in updates.items():
        arrays[position]._write(stop_gradient(value))
    return outputs
