"""A function compiled together with its derivative: one graph forwards, and one backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.dtypes import FLOATS
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.values import Spec, Value, is_stored
from ..graph.evaluate import evaluate
from ..graph.ir import Constant, Graph, Input, Node, Result, in_order
from ..prims.broadcast import or_zeros
from ..transforms.tape import Recorder, vjp
from ..transforms.tracing import trace
from .compile import Executable

# Maps values to those that gradients flow through, and others, such as new running means.
Function = Callable[..., tuple[Sequence[Value], Sequence[Value]]]


class DifferentiableFunction:
    """`function` for arguments like `specs`, as one step of the tape. Gradients go where `needed` is true."""

    def __init__(self, function: Function, specs: Sequence[Spec], needed: Sequence[bool]) -> None:
        self.sources = [at for at, wanted in enumerate(needed) if wanted]
        whole = self._trace_with_gradients(function, specs)
        results, grads = whole.outputs[: self.count], whole.outputs[self.count :]
        inputs, cotangents = whole.inputs[: len(specs)], whole.inputs[len(specs) :]
        saved = _saved(inputs, results, grads)
        self.operands = [node.op.position for node in saved if isinstance(node.op, Input)]
        computed = [node for node in saved if not isinstance(node.op, Input)]
        outputs = [*results, *[node for node in computed if node not in results]]
        self.kept = [outputs.index(node) for node in computed]
        self.plain = Graph(inputs, results)
        self.forward = Executable(Graph(inputs, tuple(outputs)))
        self.backward = Executable(
            _cut([*[inputs[at] for at in self.operands], *computed, *cotangents], grads)
        )
        self._step: _Step = type.__call__(_Step, self)

    def _trace_with_gradients(self, function: Function, specs: Sequence[Spec]) -> Graph:
        """The graph from arguments and cotangents to results and gradients."""
        # The cotangents' shapes are known only once the results are, so they become inputs afterwards.
        cotangents: list[Node] = []

        def both(*args: Any) -> list[Value]:
            recorder, values = Recorder(), list(args)
            watched = [recorder.watch(args[at]) for at in self.sources]
            for at, value in zip(self.sources, watched, strict=True):
                values[at] = value
            outputs, others = function(*values)
            recorder.end()
            self.count = len(outputs) + len(others)
            self.heads = [
                at for at, output in enumerate(outputs) if recorder.follows(output) and output.dtype in FLOATS
            ]
            heads = [outputs[at] for at in self.heads]
            cotangents.extend(
                Node(Input(len(args) + i), (), Spec(x.shape, x.dtype)) for i, x in enumerate(heads)
            )
            traced = [type(args[0])(args[0].interpreter, node) for node in cotangents]
            grads = recorder.gradients(heads, traced, watched)
            self.reached = [at for at, grad in zip(self.sources, grads, strict=True) if grad is not None]
            return [*outputs, *others, *[grad for grad in grads if grad is not None]]

        graph = trace(both, specs)
        return Graph((*graph.inputs, *cotangents), graph.outputs)

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        return self._step(*args)[: self.count]


def _saved(inputs: Sequence[Node], results: Sequence[Node], grads: Sequence[Node]) -> list[Node]:
    """The values of the forward pass that the backward pass reads."""
    forward = {*inputs, *in_order(results)}

    def is_saved(node: Node) -> bool:
        if isinstance(node.op, Result):
            return node.args[0] in forward
        # Views and constants are free to make again.
        again = isinstance(node.op, Constant) or (
            isinstance(node.op, Primitive) and (node.op.is_view or not node.args)
        )
        return node in forward and not again

    read = [*grads, *[arg for node in in_order(grads, is_saved) for arg in node.args]]
    return list(dict.fromkeys(filter(is_saved, read)))


def _cut(sources: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    """The graph that computes `outputs` from `sources`."""
    inputs = tuple(Node(Input(at), (), node.spec) for at, node in enumerate(sources))
    copies = dict(zip(sources, inputs, strict=True))
    for node in in_order(outputs, copies.__contains__):
        copies[node] = Node(node.op, tuple(copies[arg] for arg in node.args), node.spec)
    return Graph(inputs, tuple(copies[node] for node in outputs))


@dataclass(frozen=True)
class _Step(Primitive[tuple[Value, ...]]):
    """Its results are the function's, and then what the backward graph needs, which the tape frees."""

    multiple_results = True
    compiled: DifferentiableFunction = field(repr=False)

    def evaluate(self, args: Sequence[Any]) -> tuple[Value, ...]:
        return self.compiled.forward(*args)

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return tuple(node.spec for node in self.compiled.forward.graph.outputs)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(len(needed)), self.compiled.kept)

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        compiled = self.compiled
        cotangents = [or_zeros(grad[at], out[at]) for at in compiled.heads]
        operands = [*[args[at] for at in compiled.operands], *[out[at] for at in compiled.kept], *cotangents]
        if not all(map(is_stored, operands)):
            found = self._differentiable_gradients(args, cotangents)
        else:
            found = compiled.backward(*operands)
        return list(map(dict(zip(compiled.reached, found, strict=True)).get, range(len(args))))

    def _differentiable_gradients(
        self, args: Sequence[Value], cotangents: Sequence[Value]
    ) -> Sequence[Value]:
        """The backward pass is being recorded too, so the function runs again, primitive by primitive."""
        compiled = self.compiled

        def heads(*sources: Value) -> list[Value]:
            given = dict(zip(compiled.reached, sources, strict=True))
            results = evaluate(compiled.plain, [given.get(at, arg) for at, arg in enumerate(args)])
            return [results[at] for at in compiled.heads]

        return vjp(heads, *[args[at] for at in compiled.reached])[1](cotangents)
