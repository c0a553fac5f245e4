"""Recording operators on arrays, and differentiating what was recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.dtypes import FLOATS
from tensorkiln.core.interpreter import top_level
from tensorkiln.core.primitive import Derivatives
from tensorkiln.core.values import Value
from tensorkiln.formats.mxnet.symbols import VARIABLE, GraphRecord, NodeRecord, write_symbol
from tensorkiln.mxnet_ops import as_text
from tensorkiln.prims.broadcast import full, or_zeros, zeros_like
from tensorkiln.prims.elementwise import add
from tensorkiln.prims.gather import scatter_add
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import reshape
from tensorkiln.transforms.custom import Pullback, call_with_derivative
from tensorkiln.transforms.tape import Tracked, tape_at

from .base import MXNetError
from .ndarray.dispatch import apply_function, results, step_of
from .ndarray.ndarray import NDArray
from .ndarray.recording import Entry, Rows, Step, Variable, history, modes, recorder, tracked

Arrays = NDArray | Sequence[NDArray]
HeadGradients = NDArray | Sequence[NDArray | None] | None
# A variable's dense gradient if it has one, and the (row numbers, rows) to add to it.
Parts = tuple[Value | None, list[tuple[Value, Value]]]


def is_recording() -> bool:
    return modes.recording


def is_training() -> bool:
    return modes.training


def set_recording(is_recording: bool) -> bool:
    """Returns the setting before."""
    before, modes.recording = modes.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Returns the setting before."""
    before, modes.training = modes.training, bool(train_mode)
    return before


class _RecordingStateScope:
    """None leaves a setting as it is."""

    def __init__(self, is_record: bool | None, train_mode: bool | None) -> None:
        self.wanted = is_record, train_mode

    def __enter__(self) -> None:
        recording, training = self.wanted
        self.before = modes.recording, modes.training, modes.tape
        if recording and not modes.recording:
            modes.tape = tape_at(top_level() + 1)
        modes.recording = self.before[0] if recording is None else bool(recording)
        modes.training = self.before[1] if training is None else bool(training)

    def __exit__(self, *exception: object) -> None:
        if self.wanted[0] is not None:
            modes.recording, modes.tape = self.before[0], self.before[2]
        if self.wanted[1] is not None:
            modes.training = self.before[1]


def record(train_mode: bool = True) -> _RecordingStateScope:
    """A `with` block whose operators `backward` can differentiate."""
    return _RecordingStateScope(True, train_mode)


def pause(train_mode: bool = False) -> _RecordingStateScope:
    """A `with` block in which nothing is recorded."""
    return _RecordingStateScope(False, train_mode)


def train_mode() -> _RecordingStateScope:
    """A `with` block in which layers such as dropout behave as in training."""
    return _RecordingStateScope(None, True)


def predict_mode() -> _RecordingStateScope:
    """A `with` block in which layers such as dropout behave as in inference."""
    return _RecordingStateScope(None, False)


def _listed(arrays: Any) -> list[Any]:
    return [arrays] if isinstance(arrays, NDArray) else list(arrays)


def mark_variables(variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write") -> None:
    """Make arrays variables whose gradients go to `gradients`."""
    arrays = _listed(variables)
    requests = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    for array, gradient, request in zip(arrays, _listed(gradients), requests, strict=True):
        array._mark(gradient, request)


def _recorded(head: NDArray) -> Entry:
    if head._entry is None or head._entry[0].inputs is None:
        raise MXNetError(
            "Cannot differentiate node because it is not in a computational graph. Compute it inside "
            "autograd.record(), and pass retain_graph=True to differentiate the same graph twice."
        )
    return head._entry


def _cotangent(head: NDArray, given: NDArray | None) -> Value:
    if given is None:
        return full(head.shape, 1, head._dtype)
    value = cast(given._operand(), head._dtype)
    return reshape(value, head.shape) if value.size == head.size else value


def _pull_back(heads: list[NDArray], head_grads: HeadGradients, retain: bool) -> dict[Variable, Parts]:
    """The gradients of all the variables that `heads` came from."""
    given = [None] * len(heads) if head_grads is None else _listed(head_grads)
    if len(given) != len(heads):
        raise MXNetError(f"there are {len(heads)} heads, but {len(given)} head gradients")
    steps = history(list(map(_recorded, heads)))
    found: dict[Variable, Parts] = {
        step: (None, []) for step in steps if type(step) is Variable and step.request != "null"
    }
    if not found:
        raise MXNetError("There are no inputs in computation graph that require gradients.")
    leaves = [step for step in steps if isinstance(step, Variable | Rows) and step.node is not None]
    live = [(head, grad) for head, grad in zip(heads, given, strict=True) if head._dtype in FLOATS]
    outputs = [tracked(head._read(), head._entry) for head, _ in live]
    # Only the node of a source is looked at.
    sources = [
        Tracked(modes.tape, full((), 0, heads[0]._dtype), leaf.node, 0) for leaf in leaves if leaf.node
    ]
    grads = recorder.gradients(outputs, [_cotangent(*pair) for pair in live], sources, retain)
    for leaf, value in zip(leaves, grads, strict=True):
        if isinstance(leaf, Variable):
            found[leaf] = value, found[leaf][1]
        elif value is not None:
            found[leaf.variable][1].append((leaf.numbers, value))
    if not retain:
        for step in steps:
            if type(step) is not Variable:
                step.inputs = None
    return found


def _dense(variable: Variable, parts: Parts) -> Value:
    total = full(variable.grad.shape, 0, variable.grad._dtype) if parts[0] is None else parts[0]
    for numbers, rows in parts[1]:
        total = scatter_add(total, cast(rows, total.dtype), numbers)
    return total


def backward(
    heads: Arrays, head_grads: HeadGradients = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Give each variable that `heads` were computed from its gradient. Head gradients default to ones."""
    with _RecordingStateScope(False, train_mode):
        for variable, parts in _pull_back(_listed(heads), head_grads, retain_graph).items():
            target, accumulate = variable.grad, variable.request == "add"
            variable.fresh = True
            if target.stype == "row_sparse" and parts[0] is None:
                target._store_rows(parts[1], accumulate)
            elif not accumulate:
                target._write(cast(_dense(variable, parts), target._dtype))
            elif parts[0] is not None or parts[1]:
                target._write(add(target._read(), cast(_dense(variable, parts), target._dtype)))


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: HeadGradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[Any]:
    """The gradients of `variables` as new arrays. With `create_graph` they can be differentiated in turn."""
    outputs, arrays = _listed(heads), _listed(variables)
    for position, array in enumerate(arrays):
        if array._variable is None or array._variable.request == "null":
            raise MXNetError(
                f"Cannot differentiate with respect to variable {position}: call its attach_grad()"
            )
    given = [x for x in (() if head_grads is None else _listed(head_grads)) if x is not None]
    step = step_of(outputs + given) if create_graph else None
    with _RecordingStateScope(create_graph, train_mode):
        found = _pull_back(outputs, head_grads, bool(retain_graph or create_graph))
        grads = []
        for position, array in enumerate(arrays):
            if (variable := array._variable) is None or variable not in found:
                raise MXNetError(
                    f"Cannot differentiate with respect to variable {position}: no head depends on it"
                )
            cls = type(array) if array.stype == "default" else NDArray
            grads += results(cls, [_dense(variable, found[variable])], step, array.context)
    return grads


def get_symbol(x: NDArray) -> Any:
    """The recorded computation of `x` as a symbol. Its arguments are named var0, var1 and so on."""
    from .symbol import load_json

    nodes: list[NodeRecord] = []
    places: dict[Step | int, int] = {}

    def place(source: Entry | int) -> tuple[int, int]:
        key, output = (source, 0) if isinstance(source, int) else source[:2]
        if key not in places:
            places[key] = len(nodes)
            nodes.append(NodeRecord(VARIABLE, f"var{sum(node.op == VARIABLE for node in nodes)}"))
        return places[key], output if nodes[places[key]].op != VARIABLE else 0

    entry = _recorded(x)
    for step in history([entry]):
        if step.op is not None and step.inputs is not None:
            inputs, defaults = tuple(map(place, step.inputs)), step.op.defaults
            attrs = {
                name: as_text(value)
                for name, value in step.attributes.items()
                if name not in defaults or as_text(value) != as_text(defaults[name])
            }
            places[step] = len(nodes)
            nodes.append(NodeRecord(step.op.name, f"node_{len(nodes)}", attrs, inputs))
        elif step.inputs:
            raise MXNetError("get_symbol: a step of the computation, such as a Function, has no symbol")
    head = place(entry)
    return load_json(write_symbol(GraphRecord(tuple(nodes), (head,))))


class Function:
    """A function with its own gradient. Give it `forward` and `backward`, and call each instance once."""

    _used = False
    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        """One gradient for each input of `forward`, given one for each of its outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def __call__(self, *inputs: Any) -> Any:
        if self._used:
            raise AssertionError(
                "Each Function instance can only be called once. Please create another instance."
            )
        self._used = True
        arrays = [x for x in inputs if isinstance(x, NDArray)]
        # A function transform runs `forward` on values of its own, perhaps more than once.
        transformed, training = bool(arrays and top_level()), modes.training
        returned: Any = None
        if not transformed:
            with _RecordingStateScope(False, None):
                returned = self.forward(*inputs)
            if not modes.recording:
                return returned

        def run(*operands: Value) -> tuple[Sequence[Value], Pullback]:
            nonlocal returned
            if transformed:
                stand_ins = (x._wrap(value, x.context) for x, value in zip(arrays, operands, strict=True))
                with _RecordingStateScope(False, training):
                    returned = self.forward(
                        *[next(stand_ins) if isinstance(x, NDArray) else x for x in inputs]
                    )
            outputs = _listed(returned)
            return [x._read() for x in outputs], self._pullback(inputs, outputs)

        def differentiable(*operands: Value) -> tuple[Value, ...]:
            return call_with_derivative(type(self).__name__, run, operands)

        made = apply_function(
            type(arrays[0] if transformed else _listed(returned)[0]), differentiable, arrays
        )
        return made[0] if isinstance(returned, NDArray) else type(returned)(made)

    def _pullback(self, inputs: Sequence[Any], outputs: Sequence[NDArray]) -> Pullback:
        cls, ctx, blanks = type(outputs[0]), outputs[0].context, [zeros_like(x._read()) for x in outputs]

        def pullback(grads: Derivatives) -> Derivatives:
            step = Step(None, {}, ()) if modes.recording else None
            given = results(cls, list(map(or_zeros, grads, blanks)), step, ctx)
            found = _listed(self.backward(*given))
            if len(found) == len(inputs):
                found = [grad for grad, x in zip(found, inputs, strict=True) if isinstance(x, NDArray)]
            return [None if grad is None else grad._operand() for grad in found]

        return pullback
