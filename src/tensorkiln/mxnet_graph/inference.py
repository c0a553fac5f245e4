"""The shapes and dtypes that a graph implies, forwards and backwards.

Operators can only map whole input shapes to output shapes, and say what their parameters must look like.
The rest comes from probing: unknown lengths are given trial values, to see which output lengths follow them.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import DTypeError, ShapeError, TensorkilnError, TransformError
from ..core.interpreter import Abstract
from ..core.values import Shape, Spec, Value
from ..mxnet_ops import Attributes
from .nodes import Entry, Graph, Node

# A length of 0 is not known yet, and None leaves even the rank open.
Partial: TypeAlias = Shape | None
# A variable's name, or an operator's output.
_Key: TypeAlias = str | Entry

# Trial lengths, which divide into the usual numbers of parts. The second serves where the first fails.
_TRIALS = 24, 840
_FIXED_DTYPES = {"shape_array": dtypes.int64, "size_array": dtypes.int64, "_image_to_tensor": dtypes.float32}


def is_whole(shape: Partial) -> bool:
    return shape is not None and 0 not in shape


def is_open(node: Node) -> bool:
    """Whether it makes an array whose shape is left to its users, as the first state of a recurrent cell."""
    if node.inputs or node.is_variable or node.kind.startswith("_npi_"):
        return False
    shape = node.attributes.get("shape")
    return shape is not None and min(shape, default=1) < 1


def blamed(error: TensorkilnError, node: Node) -> TensorkilnError:
    error.args = (f"Error in operator {node.name}: {error.args[0] if error.args else ''}", *error.args[1:])
    return error


def _key(entry: Entry) -> _Key:
    return entry[0].name if entry[0].is_variable else entry


def _outputs(node: Node) -> list[Entry]:
    return [(node, index) for index in range(len(node.output_names))]


def _partial(shape: Sequence[int]) -> Shape:
    return tuple(max(int(length), 0) for length in shape)


def _own_dtype(node: Node) -> DType | None:
    """The dtype of a node's first output, where its inputs have no say."""
    if node.kind in _FIXED_DTYPES:
        return _FIXED_DTYPES[node.kind]
    if node.kind == "topk" and node.attributes["ret_typ"] != "indices":
        return None
    found = node.attributes.get("dtype", node.attributes.get("out_dtype"))
    return found if isinstance(found, np.dtype) else None


def _states_dtypes(node: Node) -> bool:
    return not node.subgraphs and node.op.output_dtypes is not None


class Inference:
    """What is known of each value, given the shapes and dtypes of some variables.

    With `default`, variables whose dtype nothing settles are given it.
    """

    def __init__(
        self, graph: Graph, shapes: Mapping[str, Sequence[int]] | None = None,
        types: Mapping[str, DType] | None = None, default: DType | None = dtypes.float32,
    ) -> None:  # fmt: skip
        self.graph = graph
        self._operators = [node for node in graph.nodes if not node.is_variable]
        self._shapes: dict[_Key, Shape] = {}
        self._dtypes: dict[_Key, DType] = {}
        self._changed = False
        for name, variable in graph.variables.items():
            if (dtype := (types or {}).get(name, variable.declared_dtype)) is not None:
                self._dtypes[name] = dtype
            if shapes is not None:
                given, declared = shapes.get(name), variable.declared_shape
                # A given shape overrides a declared one.
                if (shape := declared if given is None else _partial(given)) is not None:
                    self._shapes[name] = shape
        self._spread_dtypes(default)
        if shapes is not None:
            self._spread_shapes()

    @classmethod
    def of(cls, graph: Graph, specs: Mapping[str, Spec]) -> Inference:
        return cls(
            graph, {name: x.shape for name, x in specs.items()}, {name: x.dtype for name, x in specs.items()}
        )

    def shape(self, entry: Entry) -> Partial:
        return self._shapes.get(_key(entry))

    def dtype(self, entry: Entry) -> DType | None:
        return self._dtypes.get(_key(entry))

    def abstract(self, entries: Sequence[Entry]) -> list[Value]:
        return [Abstract(Spec(self._shapes[_key(entry)], self._dtypes[_key(entry)])) for entry in entries]

    def _spread_dtypes(self, default: DType | None) -> None:
        unknown = iter(self.graph.variables)
        while True:
            before = len(self._dtypes)
            for node in [*self._operators, *reversed(self._operators)]:
                self._relate_dtypes(node)
            if len(self._dtypes) > before:
                continue
            name = next((name for name in unknown if name not in self._dtypes), None)
            if name is None or default is None:
                return
            self._dtypes[name] = default

    def _relate_dtypes(self, node: Node) -> None:
        inputs, outputs, known = list(map(_key, node.inputs)), _outputs(node), self._dtypes
        if all(key in known for key in (*inputs, *outputs)):
            return
        if node.kind == "amp_multicast":  # Its inputs may differ, so it says nothing of them.
            if all(key in known for key in inputs):
                given = [Spec((), known[key]) for key in inputs]
                for output, spec in zip(outputs, node.op.infer(given, node.attributes), strict=True):
                    known.setdefault(output, spec.dtype)
            return
        if node.kind == "amp_cast" and node.inputs[0][0].is_variable:
            known.setdefault(inputs[0], dtypes.float32)
        own = _own_dtype(node)
        lead = inputs[node.kind == "where"] if inputs else None
        first = known.get(lead) if lead else dtypes.float32
        if first is None and own is None and not node.subgraphs and not _states_dtypes(node):
            # The parameters of normalisation stay float32 beside float16 data, so they say nothing of it.
            peers = [known.get(key) for key in inputs if node.op.dtypes is None]
            first = next((x for x in (known.get(outputs[0]), *peers) if x in dtypes.FLOATS), None)
        if first is not None and inputs:
            implied = (
                [first] * len(inputs)
                if node.subgraphs
                else node.op.input_dtypes(node.attributes, first, len(inputs))
            )
            for key, dtype in zip(inputs, implied, strict=False):
                # What an earlier operator makes is for that operator to say.
                if isinstance(key, str) or not _states_dtypes(key[0]):
                    known.setdefault(key, dtype)
        if not node.subgraphs and node.op.output_dtypes is not None:
            results = () if first is None else node.op.output_dtypes(node.attributes, first)
            for key, dtype in zip(outputs, results, strict=False):
                known.setdefault(key, dtype)
        elif (result := first if own is None else own) is not None:
            for key in outputs:
                known.setdefault(key, result)

    def _learn(self, entry: Entry, shape: Partial) -> None:
        if shape is None:
            return
        held = self.shape(entry)
        if held is not None:
            if len(held) != len(shape) or any(a and b and a != b for a, b in zip(held, shape, strict=True)):
                raise ShapeError(
                    f"Shape inconsistent: {entry[0].output_names[entry[1]]} is {held}, but must be {shape}"
                )
            shape = tuple(a or b for a, b in zip(held, shape, strict=True))
        if shape != held:
            self._shapes[_key(entry)], self._changed = shape, True

    def _spread_shapes(self) -> None:
        # What each node last saw, so that it is looked at again only when there is news.
        seen: dict[Node, list[Partial]] = {}
        pending, self._changed = self._operators, True
        while self._changed:
            self._changed, unfinished = False, []
            for node in pending:
                state = list(map(self.shape, (*node.inputs, *_outputs(node))))
                try:
                    finished = seen.get(node) != state and self._visit(node)
                except TensorkilnError as error:
                    raise blamed(error, node) from None
                if not finished:
                    seen[node] = state
                    unfinished.append(node)
            pending = unfinished[::-1]

    def _visit(self, node: Node) -> bool:
        """Learn what `node` implies, and say whether that is all that it ever will."""
        if node.subgraphs:
            self._visit_subgraphs(node)
            return False
        if is_open(node):
            self._learn((node, 0), _partial(node.attributes["shape"]))
            return True
        if node.kind in ("amp_cast", "amp_multicast"):  # Each result has the shape of its input.
            for entry, result in zip(node.inputs, _outputs(node), strict=True):
                self._learn(entry, self.shape(result))
                self._learn(result, self.shape(entry))
        shapes = list(map(self.shape, node.inputs))
        if not all(map(is_whole, shapes)):
            for entry, held, shape in zip(
                node.inputs, shapes, node.op.input_shapes(node.attributes, shapes), strict=False
            ):
                # A whole shape is left for the operator to judge, since some accept more than one.
                if not is_whole(held):
                    self._learn(entry, shape)
            shapes = list(map(self.shape, node.inputs))
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes):
            self._guess_rank(node)
        elif not all(map(is_whole, known)):
            if not any(self._probe(node, known, trial) for trial in _TRIALS):
                self._copy_lengths(node, known)
        else:
            # Where shapes depend on the numbers, nothing is learnt.
            with contextlib.suppress(TransformError):
                for entry, spec in zip(_outputs(node), self._specs(node, known), strict=True):
                    self._learn(entry, spec.shape)
                    self._dtypes[entry] = spec.dtype
            return True
        return False

    def _specs(self, node: Node, shapes: Sequence[Shape]) -> Sequence[Spec]:
        types = [self._dtypes.get(_key(entry), dtypes.float32) for entry in node.inputs]
        try:
            return node.op.infer(list(map(Spec, shapes, types)), node.attributes)
        except DTypeError:  # Some of those dtypes were guesses.
            return node.op.infer([Spec(shape, dtypes.float32) for shape in shapes], node.attributes)

    def _tried(self, node: Node, shapes: Sequence[Shape]) -> list[Shape] | None:
        try:
            return [spec.shape for spec in self._specs(node, shapes)]
        except TensorkilnError:
            return None

    def _guess_rank(self, node: Node) -> None:
        """Give an elementwise operator's inputs the shape of its output."""
        shape, count = self.shape((node, 0)), len(node.inputs)
        if shape is None or (count > 1 and node.op.shapes is None):
            return
        if all(self._tried(node, [trial] * count) == [trial] for trial in ((2, 3, 5), (7, 2, 3, 5))):
            for entry in node.inputs:
                self._learn(entry, shape)

    def _probe(self, node: Node, shapes: list[Shape], trial: int) -> bool:
        """Relate unknown input lengths to output lengths. Those at the same axis are taken to be one.

        False if the operator refuses the trial length.
        """

        def filled(axis: int, length: int, other: int = trial) -> list[Shape]:
            return [
                tuple(n or (length if at == axis else other) for at, n in enumerate(shape))
                for shape in shapes
            ]

        axes = {axis for shape in shapes for axis, length in enumerate(shape) if not length}
        base = self._tried(node, filled(-1, trial))
        varied = {axis: found for axis in axes if (found := self._tried(node, filled(axis, 2 * trial)))}
        if base is None or len(varied) < len(axes):
            return False
        for index, entry in enumerate(_outputs(node)):
            first = base[index]
            causes = [[axis for axis in axes if varied[axis][index][at] != n] for at, n in enumerate(first)]
            self._learn(entry, tuple(0 if cause else n for cause, n in zip(causes, first, strict=True)))
            for at, (cause, target) in enumerate(zip(causes, self._shapes[entry], strict=True)):
                if len(cause) != 1 or not target:
                    continue
                slope, uneven = divmod(varied[cause[0]][index][at] - first[at], trial)
                sharers = sum(shape[cause[0] : cause[0] + 1] == (0,) for shape in shapes)
                # Parts that add up to one length could be of any sizes, except for an RNN's directions.
                if uneven or slope < 1 or (sharers > 1 and slope > 1 and "rnn_param" not in node.kind):
                    continue
                steps, uneven = divmod(target - first[at], slope)
                if uneven or trial + steps < 1:
                    raise ShapeError(f"no inputs like {shapes} give an output of shape {self.shape(entry)}")
                for source, shape in zip(node.inputs, filled(cause[0], trial + steps, 0), strict=True):
                    self._learn(source, shape)
        return True

    def _copy_lengths(self, node: Node, shapes: list[Shape]) -> None:
        """No trial length suits, so a length may have to equal that of another input, as in `where`."""
        if node.kind.startswith(("broadcast_", "_np")):  # It could just as well be 1.
            self._broadcast_partly(node, shapes)
            return
        for model in filter(is_whole, shapes):
            filled = [
                tuple(n or m for n, m in zip(shape, model, strict=False)) + shape[len(model) :]
                for shape in shapes
            ]
            if all(map(is_whole, filled)) and self._tried(node, filled):
                for entry, shape in zip(node.inputs, filled, strict=True):
                    self._learn(entry, shape)
                return

    def _broadcast_partly(self, node: Node, shapes: list[Shape]) -> None:
        """If `node` broadcasts two inputs, its rank is known, and each length that either has above 1."""
        if len(shapes) != 2 or self._tried(node, [(2, 1, 5), (3, 1)]) != [(2, 3, 5)]:
            return
        pairs = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
        self._learn((node, 0), tuple(max(pair) if max(pair) > 1 else min(pair) for pair in pairs)[::-1])

    def _visit_subgraphs(self, node: Node) -> None:
        sequences = len(node.locations("in_data_locs")) if node.kind == "_foreach" else 0
        shapes = list(map(self.shape, node.inputs))
        steps = shapes[0][0] if sequences and shapes[0] else int(node.attrs.get("max_iterations", 0))
        inner = [
            shape and (shape[1:] or (1,)) if at < sequences else shape for at, shape in enumerate(shapes)
        ]
        for graph, feed in zip(node.subgraphs, node.feeds, strict=True):
            known = {name: shape for name, at in feed.items() if (shape := inner[at]) is not None}
            types = {name: x for name, at in feed.items() if (x := self.dtype(node.inputs[at])) is not None}
            found = Inference(graph, known, types)
            for name, at in feed.items():
                if at >= sequences:
                    self._learn(node.inputs[at], found._shapes.get(name))
            if graph is node.subgraphs[0] and not sequences:
                continue
            for entry, head in zip(_outputs(node), graph.heads, strict=False):
                shape, stacked = found.shape(head), entry[1] < int(node.attrs.get("num_out_data", 0))
                self._learn(entry, (steps, *shape) if stacked and shape is not None else shape)
                self._dtypes[entry] = found._dtypes.get(_key(head), dtypes.float32)


def settled_attributes(graph: Graph, specs: Mapping[str, Spec]) -> dict[Node, Attributes]:
    """The attributes of each open node, with the shape that these variables imply for it."""
    inference = Inference.of(graph, specs)
    settled: dict[Node, Any] = {}
    for node in filter(is_open, graph.nodes):
        if not is_whole(shape := inference.shape((node, 0))):
            raise ShapeError(f"nothing settles the shape {node.attrs['shape']} of {node.name}")
        settled[node] = {**node.attributes, "shape": shape}
    return settled
