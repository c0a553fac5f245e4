"""Loops and branches within a symbol."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.mxnet.symbols import VARIABLE
from tensorkiln.mxnet_graph.nodes import Entry, Graph, Node, in_order, serials

from .. import name as naming
from .symbol import Symbol

__all__ = ["cond", "foreach", "while_loop"]


def _leaves(nested: Any) -> list[Entry]:
    if isinstance(nested, Symbol):
        return list(nested.handle)
    if not isinstance(nested, list | tuple):
        raise ArgumentError(f"control flow works on symbols and nested lists of them, not {nested!r}")
    return [entry for part in nested for entry in _leaves(part)]


def _nested_like(model: Any, entries: Sequence[Entry]) -> Any:
    remaining = iter(entries)

    def fill(part: Any) -> Any:
        return (
            type(part)([next(remaining) for _ in part.handle])
            if isinstance(part, Symbol)
            else list(map(fill, part))
        )

    return fill(model)


class _Construction:
    """One control-flow node in the making. `formal` are the symbols that its bodies get stand-ins for."""

    def __init__(self, kind: str, name: str, formal: Any = ()) -> None:
        self.kind, self.name = kind, naming.current().get(None, name)
        self.start = next(serials)
        self.inputs = _leaves(formal)
        self.stand_ins = [(Node(VARIABLE, f"{self.name}_in{at}", {}), 0) for at in range(len(self.inputs))]
        self.arguments = _nested_like(formal, self.stand_ins)
        self.places = {entry: at for at, entry in enumerate(self.stand_ins)}
        self.subgraphs: list[Graph] = []

    def add(self, results: Any) -> list[int]:
        """Make a subgraph of `results`, and return the input that each of its variables reads."""

        def is_outside(node: Node) -> bool:
            return node.is_variable or node.serial < self.start

        copies: dict[Node, Node] = {}
        variables: dict[int, Node] = {}

        def inside(entry: Entry) -> Entry:
            node, index = entry
            if not is_outside(node):
                return copies[node], index
            if entry not in self.places:
                self.places[entry] = len(self.inputs)
                self.inputs.append(entry)
            at = self.places[entry]
            return variables.setdefault(at, Node(VARIABLE, f"{self.name}_in{at}", {})), 0

        heads = _leaves(results)
        for node in in_order(heads, is_outside):
            if not is_outside(node):
                copies[node] = node.with_inputs(list(map(inside, node.inputs)))
        heads = list(map(inside, heads))
        # MXNet wants each output of a subgraph to be made there, and to be used only once.
        graph = Graph(
            [(Node("_copy", f"{self.name}_out{at}", {}, [head]), 0) for at, head in enumerate(heads)]
        )
        self.subgraphs.append(graph)
        sources = {node: at for at, node in variables.items()}
        return [sources[node] for node in graph.variables.values()]

    def finish(self, results: Any, **attrs: Any) -> Any:
        counts = {"num_args": len(self.inputs) + len(self.subgraphs), "num_outputs": len(_leaves(results))}
        text = {key: str(value) for key, value in (attrs | counts).items()}
        node = Node(self.kind, self.name, text, self.inputs, self.subgraphs)
        node.check()
        return _nested_like(results, Symbol._of(node).handle)


def _check_states(before: Any, after: Any) -> None:
    if len(_leaves(before)) != len(_leaves(after)):
        raise ArgumentError(f"a loop with {len(_leaves(before))} states returned {len(_leaves(after))}")


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """Run `body(slice, states) -> (outputs, states)` along the first axis, and stack the outputs."""
    loop = _Construction("_foreach", name, [data, init_states])
    outputs, states = body(*loop.arguments)
    _check_states(init_states, states)
    sources, sequences, formal = loop.add([outputs, states]), len(_leaves(data)), len(loop.stand_ins)
    places = [sources.index(at) if at in sources else -1 for at in range(len(loop.inputs))]
    found = loop.finish(
        [outputs, states], num_out_data=len(_leaves(outputs)), in_data_locs=places[:sequences],
        in_state_locs=places[sequences:formal], remain_locs=places[formal:],
    )  # fmt: skip
    return tuple(found)


def while_loop(
    cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:  # fmt: skip
    """Run `func(*loop_vars) -> (outputs, loop_vars)` while `cond(*loop_vars)` holds.

    Returns the stacked outputs, padded with zeros to `max_iterations`, and the last `loop_vars`.
    """
    if max_iterations is None or not _leaves(loop_vars):
        raise ValueError("while_loop needs max_iterations, and at least one loop variable")
    loop = _Construction("_while_loop", name, loop_vars)
    arguments = [loop.arguments] if isinstance(loop_vars, Symbol) else loop.arguments
    tested = loop.add(cond(*arguments))
    outputs, states = func(*arguments)
    outputs = [] if outputs is None else outputs
    _check_states(loop_vars, states)
    sources = loop.add([outputs, states])
    if unused := [at for at in range(len(loop.stand_ins)) if at not in sources]:
        raise ValueError(f"func must use every loop variable, but does not use number {unused[0]}")
    found = loop.finish(
        [outputs, states], max_iterations=int(max_iterations), num_out_data=len(_leaves(outputs)),
        cond_input_locs=tested, func_input_locs=sources,
        func_var_locs=list(map(sources.index, range(len(loop.stand_ins)))),
    )  # fmt: skip
    return tuple(found)


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """What `then_func()` gives if `pred` is not zero, and otherwise what `else_func()` gives."""
    choice = _Construction("_cond", name)
    tested, first, second = choice.add(pred), then_func(), else_func()
    if len(_leaves(first)) != len(_leaves(second)):
        raise ValueError("both branches must return the same number of symbols")
    sources = {"then_input_locs": choice.add(first), "else_input_locs": choice.add(second)}
    return choice.finish(first, cond_input_locs=tested, **sources)
