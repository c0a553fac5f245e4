"""Optimising a traced module for inference."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError, DTypeError

from .. import functional as F
from .. import module as M
from ..tensor import Parameter, Tensor
from ..utils.bn_fusion import fold_weight_bias
from .expr import (
    CallFunction,
    CallMethod,
    Expr,
    GetAttr,
    is_call_function,
    is_call_module,
    is_call_tensor_method,
)
from .graph import InternalGraph
from .interception import IN_PLACE_METHODS
from .node import TensorNode
from .traced_module import TracedModule

_OPERATORS = {
    **dict.fromkeys(("__add__", "__radd__", "__iadd__", F.add), "+"),
    **dict.fromkeys(("__sub__", "__isub__", F.sub), "-"),
    **dict.fromkeys(("__mul__", "__rmul__", "__imul__", F.mul), "*"),
    **dict.fromkeys(("__truediv__", "__itruediv__", F.div), "/"),
}
_LAYERS = (M.Conv2d, M.ConvTranspose2d, M.Linear)
# A scale is followed back through no more expressions than this.
_FARTHEST = 64


def optimize(module: TracedModule, enabled_pass: str | Iterable[str] = ("FuseConvBn",)) -> TracedModule:
    """A flattened copy of `module` that computes the same with less work, taking its tensors as fixed.

    "FuseConvBn" folds batch norms in evaluation mode into the convolutions before them. "FuseAddMul" merges
    successive additions, or multiplications, of constants. "BackwardFoldScale" folds constant factors into
    earlier weights, and includes "FuseConvBn".
    """
    if not isinstance(module, TracedModule):
        raise DTypeError(f"optimize: expected a TracedModule, not {type(module).__name__}")
    names = {enabled_pass} if isinstance(enabled_pass, str) else set(enabled_pass)
    if unknown := sorted(names - _PASSES.keys()):
        raise ArgumentError(f"optimize: {unknown[0]!r} is not a pass; use {', '.join(_PASSES)}")
    if "BackwardFoldScale" in names:
        names.add("FuseConvBn")
    module = module.flatten()
    graph = module.graph
    for rewrite in [rewrite for name, rewrite in _PASSES.items() if name in names]:
        for expr in list(graph._exprs):
            if expr.top_graph is graph and (new := rewrite(graph, expr)) is not None:
                graph.replace_node({expr.outputs[0]: new})
                graph.compile()
    return module


def _is_private(node: Any) -> bool:
    """Whether one expression alone sees `node`, so that the two may agree on another value for it."""
    return len(node.users) == 1 and node not in node.top_graph.outputs and not node.expr._disable_remove


def _layer_of(expr: Expr, classes: tuple[type, ...]) -> Any:
    """The layer that `expr` calls, if it is a plain instance of one of `classes`."""
    layer: Any = expr.inputs[0].owner if is_call_module(expr) and len(expr.inputs) == 2 else None
    return (
        layer if type(layer) in classes and not (layer._forward_hooks or layer._forward_pre_hooks) else None
    )


def _set_weights(graph: InternalGraph, call: Expr, weight: Tensor, bias: Tensor | None) -> None:
    """Give other weights to the layer of this one call."""
    node, layer = call.inputs[0], call.inputs[0].owner
    readers = [expr for expr in graph._exprs if isinstance(expr, GetAttr)]
    shared = [layer, layer.weight, layer.bias]
    uses = sum(
        len(expr.outputs[0].users) for expr in readers if any(expr._fixed_value() is x for x in shared)
    )
    if uses != 1 or not isinstance(node.expr, GetAttr):
        layer, name = copy.copy(layer), f"{node.name}_folded"
        while hasattr(graph._owner, name):
            name += "_"
        setattr(graph._owner, name, layer)
        with graph.insert_exprs():
            node = getattr(graph.inputs[0], name)
        call.replace_inputs({call.inputs[0]: node})
    layer.weight, layer.bias = Parameter(weight), None if bias is None else Parameter(bias)


def _fuse_conv_bn(graph: InternalGraph, expr: Expr) -> Any:
    norm = _layer_of(expr, (M.BatchNorm2d,))
    if norm is None or not (norm.freeze or (norm.track_running_stats and not norm.training)):
        return None
    source = expr.inputs[1]
    conv = _layer_of(source.expr, _LAYERS[:2])
    if conv is None or not _is_private(source):
        return None
    statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
    folded = fold_weight_bias(conv.weight, conv.bias, *statistics, norm.eps, type(conv) is M.ConvTranspose2d)
    _set_weights(graph, source.expr, *folded)
    return source


class _Step(NamedTuple):
    """`node + constant`, or `node * constant`."""

    operator: str
    node: Any
    constant: Any


def _operator_of(expr: Expr) -> str | None:
    key = (
        expr.func if isinstance(expr, CallFunction) else expr.method if isinstance(expr, CallMethod) else None
    )
    return None if expr._disable_remove else _OPERATORS.get(key)


def _constant(operand: Any) -> Any:
    """A number or an array, if `operand` is the same in every call."""
    if isinstance(operand, TensorNode):
        fixed = operand.expr._fixed_value()
        writers = [user for user in operand.users if is_call_tensor_method(user, IN_PLACE_METHODS)]
        written = any(user.inputs[0] is operand for user in writers)
        return None if fixed is None or written or fixed.dtype != np.float32 else fixed.numpy()
    return operand if isinstance(operand, int | float) else None


def _as_step(expr: Expr) -> _Step | None:
    if is_call_tensor_method(expr, "__neg__") or is_call_function(expr, F.neg):
        operator, (node, other) = "*", (expr.inputs[0], -1)
    elif (operator := _operator_of(expr) or "") and len(expr.args) == 2:
        node, other = expr.args
        if operator in "+*" and _constant(other) is None:
            node, other = other, node
    else:
        return None
    constant = _constant(other)
    if constant is None or not isinstance(node, TensorNode) or node.dtype != dtypes.float32:
        return None
    if operator == "/":
        return _Step("*", node, 1 / constant) if np.all(constant) else None
    return _Step("+", node, -constant) if operator == "-" else _Step(operator, node, constant)


def _emit(graph: InternalGraph, step: _Step) -> Any:
    constant = Tensor(step.constant) if isinstance(step.constant, np.ndarray | np.generic) else step.constant
    with graph.insert_exprs():
        return step.node + constant if step.operator == "+" else step.node * constant


def _fuse_add_mul(graph: InternalGraph, expr: Expr) -> Any:
    second = _as_step(expr)
    first = None if second is None or not _is_private(second.node) else _as_step(second.node.expr)
    if first is None or second is None or first.operator != second.operator:
        return None
    both = first.constant + second.constant if first.operator == "+" else first.constant * second.constant
    return _emit(graph, _Step(first.operator, first.node, both))


def _scaling(graph: InternalGraph, node: Any, scale: Any, depth: int = 0) -> list[Callable[[], None]] | None:
    """The changes that would multiply `node` by `scale` at no cost, if there are such."""
    expr, shape = node.expr, node._shape
    fits = np.ndim(scale) <= len(shape) and np.broadcast_shapes(np.shape(scale), shape) == tuple(shape)
    if depth > _FARTHEST or not fits or not _is_private(node):
        return None
    if (layer := _layer_of(expr, _LAYERS)) is not None:
        return _scaled_layer(graph, expr, layer, scale)
    is_relu = is_call_function(expr, F.relu) or _layer_of(expr, (M.ReLU,)) is not None
    if is_relu and np.all(scale > 0):
        return _scaling(graph, expr.inputs[-1], scale, depth + 1)
    moves = is_call_tensor_method(expr, ("reshape", "transpose", "flatten"))
    if (moves or is_call_function(expr, (F.reshape, F.transpose, F.flatten))) and np.size(scale) == 1:
        return _scaling(graph, expr.inputs[0], float(np.ravel(scale)[0]), depth + 1)
    if (step := _as_step(expr)) is not None:
        before = [] if step.operator == "*" else _scaling(graph, step.node, scale, depth + 1)
        scaled = step._replace(constant=step.constant * scale)
        return None if before is None else [*before, lambda: graph.replace_node({node: _emit(graph, scaled)})]
    if _operator_of(expr) in ("+", "-") and len(expr.inputs) == 2:
        left, right = (_scaling(graph, source, scale, depth + 1) for source in expr.inputs)
        return None if left is None or right is None else left + right
    return None


def _scaled_layer(
    graph: InternalGraph, call: Expr, layer: Any, scale: Any
) -> list[Callable[[], None]] | None:
    shape = call.outputs[0]._shape
    axis = len(shape) - 1 if isinstance(layer, M.Linear) else 1
    lengths = (1,) * (len(shape) - np.ndim(scale)) + np.shape(scale)
    if np.size(scale) != lengths[axis]:
        return None
    gain = Tensor(np.broadcast_to(np.ravel(scale), shape[axis]), "float32")

    def change() -> None:
        transposed = type(layer) is M.ConvTranspose2d
        weight, bias = fold_weight_bias(layer.weight, layer.bias, gain, None, None, None, 0, transposed)
        _set_weights(graph, call, weight, None if layer.bias is None else bias)

    return [change]


def _fold_scale(graph: InternalGraph, expr: Expr) -> Any:
    step = _as_step(expr)
    changes = None if step is None or step.operator != "*" else _scaling(graph, step.node, step.constant)
    if changes is None:
        return None
    # Last first, as a change replaces the node that the changes after it would read.
    for change in reversed(changes):
        change()
    return _as_step(expr).node  # type: ignore[union-attr]


_PASSES: dict[str, Callable[[InternalGraph, Expr], Any]] = {
    "FuseConvBn": _fuse_conv_bn,
    "BackwardFoldScale": _fold_scale,
    "FuseAddMul": _fuse_add_mul,
}
