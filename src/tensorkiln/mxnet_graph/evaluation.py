"""Running a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..core.errors import ShapeError, TensorkilnError
from ..core.values import Spec, Value, concrete, spec_of
from ..mxnet_ops import Attributes, Results, Run
from ..ops.rearrange import stack
from ..prims.broadcast import zeros_like
from ..prims.shape import reshape
from ..prims.slicing import Slice
from .inference import Inference, blamed, is_open, settled_attributes
from .nodes import Graph, Node

Item = TypeVar("Item")


def walk(
    graph: Graph, variables: dict[str, Item], specs: Callable[[], Mapping[str, Spec]],
    apply: Callable[[Node, list[Item], Attributes], Sequence[Item]],
) -> list[Item]:  # fmt: skip
    """The outputs, where `apply` runs one operator. `variables` is read afresh at each use."""
    settled = settled_attributes(graph, specs()) if any(map(is_open, graph.nodes)) else {}
    last_user = {source: node for node in graph.nodes for source, _ in node.inputs}
    for node, _ in graph.heads:
        last_user.pop(node, None)
    results: dict[Node, Sequence[Item]] = {}

    def read(node: Node, index: int) -> Item:
        return variables[node.name] if node.is_variable else results[node][index]

    for node in graph.nodes:
        if node.is_variable:
            continue
        try:
            results[node] = apply(
                node, [read(*entry) for entry in node.inputs], settled.get(node, node.attributes)
            )
        except TensorkilnError as error:
            raise blamed(error, node) from None
        for source, _ in node.inputs:
            if last_user.get(source) is node:
                results.pop(source, None)
    return [read(*entry) for entry in graph.heads]


def evaluate(graph: Graph, given: Mapping[str, Value], run: Run) -> tuple[list[Value], dict[str, Value]]:
    """The outputs, and the new values of the variables that were updated. It works under any transform."""
    variables, updated = dict(given), {}

    def apply(node: Node, inputs: list[Value], attributes: Attributes) -> Sequence[Value]:
        outputs, updates = (
            control_flow(node, inputs, run) if node.subgraphs else node.op.apply(inputs, attributes, run)
        )
        for position, value in updates.items():
            if (source := node.inputs[position][0]).is_variable:
                variables[source.name] = updated[source.name] = value
        return outputs

    return walk(graph, variables, lambda: {name: spec_of(x) for name, x in given.items()}, apply), updated


def control_flow(node: Node, inputs: Sequence[Value], run: Run) -> Results:
    """Run a node with subgraphs. Loops are unrolled, and conditions are read on the host."""
    current = list(inputs)
    updates: dict[int, Value] = {}

    def call(which: int) -> list[Value]:
        feed = node.feeds[which]
        outputs, updated = evaluate(
            node.subgraphs[which], {name: current[at] for name, at in feed.items()}, run
        )
        for name, value in updated.items():
            current[feed[name]] = updates[feed[name]] = value
        return outputs

    if node.kind == "_cond":
        outputs = call(1 if _is_true(call(0)[0]) else 2)
    else:
        outputs = (_foreach if node.kind == "_foreach" else _while_loop)(node, current, call)
    return Results(tuple(outputs), updates)


def _is_true(condition: Value) -> bool:
    if condition.size != 1:
        raise ShapeError(f"a condition must be one number, but has shape {condition.shape}")
    return bool(concrete(condition).item())


def _carry(current: list[Value], places: Sequence[int], states: Sequence[Value]) -> None:
    for at, state in zip(places, states, strict=True):
        if state.shape != current[at].shape:
            raise ShapeError(f"a loop's state changes its shape from {current[at].shape} to {state.shape}")
        current[at] = state


def _foreach(node: Node, current: list[Value], call: Callable[[int], list[Value]]) -> list[Value]:
    sequences = current[: len(node.locations("in_data_locs"))]
    places = range(len(sequences), len(sequences) + len(node.locations("in_state_locs")))
    lengths = {sequence.shape[:1] for sequence in sequences}
    if len(lengths) != 1 or not all(length and length[0] for length in lengths):
        raise ShapeError(
            f"the data must share a first axis that is not empty: {[x.shape for x in sequences]}"
        )
    count, steps = int(node.attrs["num_out_data"]), []
    for step in range(sequences[0].shape[0]):
        for at, sequence in enumerate(sequences):
            region = range(step, step + 1), *map(range, sequence.shape[1:])
            current[at] = reshape(Slice(region)(sequence), sequence.shape[1:] or (1,))
        found = call(0)
        steps.append(found[:count])
        _carry(current, places, found[count:])
    return [stack(column, 0) for column in zip(*steps, strict=True)] + [current[at] for at in places]


def _while_loop(node: Node, current: list[Value], call: Callable[[int], list[Value]]) -> list[Value]:
    sources = node.locations("func_input_locs")
    places = [sources[at] for at in node.locations("func_var_locs")]
    count, limit = int(node.attrs["num_out_data"]), int(node.attrs["max_iterations"])
    steps: list[Any] = []
    while len(steps) < limit and _is_true(call(0)[0]):
        found = call(1)
        steps.append(found[:count])
        _carry(current, places, found[count:])
    if count:
        body, known = node.subgraphs[1], {name: spec_of(current[at]) for name, at in node.feeds[1].items()}
        like = steps[0] if steps else Inference.of(body, known).abstract(body.heads[:count])
        steps += [list(map(zeros_like, like))] * (limit - len(steps))
    return [stack(column, 0) for column in zip(*steps, strict=True)] + [current[at] for at in places]
