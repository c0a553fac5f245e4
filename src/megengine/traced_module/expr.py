"""The steps in the graph of a traced module."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from tensorkiln.core.errors import ArgumentError, DTypeError

from ..core._imperative_rt import core2
from ..core._imperative_rt.opdef import OpDef
from ..module import Module
from ..tensor import Parameter, Tensor, wrap
from . import interception, serialization
from .node import ModuleNode, Node, TensorNode
from .pytree import TreeDef, tree_flatten, variables_in

if TYPE_CHECKING:
    from .graph import InternalGraph

_NEEDS_NODES = "an expression takes nodes; make one for a tensor inside graph.insert_exprs()"


def duplicate(tensor: Tensor) -> Tensor:
    """Another handle on the same value, with the same labels."""
    other = wrap(tensor.value)
    vars(other).update({name: item for name, item in vars(tensor).items() if name != "grad"})
    return other


def positional(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Any]:
    """The same call with every argument that can be given by position, defaults included."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args, bound.kwargs


def forward_signature(module: Any) -> inspect.Signature:
    """That of `forward`, with the module itself as the first parameter."""
    spec = vars(module).get("argspec")
    if spec is None:
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        return inspect.Signature([own, *inspect.signature(module.forward).parameters.values()])
    kind = inspect.Parameter
    defaults = dict(zip(spec.args[::-1], (spec.defaults or ())[::-1], strict=False)) | (
        spec.kwonlydefaults or {}
    )
    groups = [
        (spec.args, kind.POSITIONAL_OR_KEYWORD),
        ([spec.varargs], kind.VAR_POSITIONAL),
        (spec.kwonlyargs, kind.KEYWORD_ONLY),
        ([spec.varkw], kind.VAR_KEYWORD),
    ]
    listed = [(name, how) for names, how in groups for name in names if name]
    return inspect.Signature(
        [kind(name, how, default=defaults.get(name, kind.empty)) for name, how in listed]
    )


class Expr:
    """Computes the nodes in `outputs` from those in `inputs`.

    For a call, `arg_def` says how the arguments are nested, and `const_val` lists (position, value) for the
    leaves that are not nodes. `out_def` says how the results are nested.
    """

    arg_def: TreeDef | None = None
    out_def: TreeDef | None = None
    const_val: Sequence[tuple[int, Any]] = ()
    _graph: InternalGraph | None = None

    def __init__(self) -> None:
        self._id, self._disable_remove = -1, False
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    @property
    def top_graph(self) -> InternalGraph | None:
        """The graph that it belongs to."""
        return self._graph

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        """The values of the outputs, given those of the inputs."""
        raise NotImplementedError

    def _fixed_value(self) -> Any:
        """The module or tensor that it gives in every call, or None."""

    def _signature(self) -> inspect.Signature | None:
        return None

    def add_inputs(self, vals: Any) -> None:
        """Append nodes to `inputs`, and anything else to `const_val`."""
        for item in vals if isinstance(vals, list | tuple) else [vals]:
            if isinstance(item, Node):
                self.inputs.append(item)
                item.users.append(self)
            elif isinstance(item, Tensor | Module):
                raise DTypeError(_NEEDS_NODES)
            else:
                self.const_val = [*self.const_val, (len(self.inputs) + len(self.const_val), item)]

    def add_outputs(self, outputs: Any) -> None:
        """Append a node for each tensor or module in `outputs`."""
        for item in variables_in(outputs)[0]:
            self.outputs.append(node := ModuleNode(self) if isinstance(item, Module) else TensorNode(self))
            if isinstance(node, TensorNode):
                node._describe(item)
            elif not hasattr(item, "argdef_graph_map"):
                node.module_type = type(item)

    def unflatten_args(self, inputs: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        """(args, kwargs), with `inputs` in the places of the input nodes."""
        if self.arg_def is None:
            return inputs, {}
        leaves = list(inputs)
        for position, constant in self.const_val:
            leaves.insert(position, constant)
        args, kwargs = self.arg_def.unflatten(leaves)
        return args, kwargs

    @property
    def args(self) -> Any:
        return self.unflatten_args(self.inputs)[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self.unflatten_args(self.inputs)[1]

    def _bound(self) -> inspect.BoundArguments:
        signature = self._signature()
        if signature is None:
            raise ArgumentError(f"{self} is not a call, so its arguments have no names")
        bound = signature.bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound

    @property
    def named_args(self) -> dict[str, Any]:
        """The arguments by the names of their parameters."""
        return dict(self._bound().arguments)

    def set_arg(self, name: str, val: Any) -> None:
        """Give the parameter `name` another node or constant."""
        bound = self._bound()
        if name not in bound.arguments:
            raise ArgumentError(f"{self} has no argument {name!r}; it takes {', '.join(bound.arguments)}")
        bound.arguments[name] = val
        self.set_args_kwargs(*bound.args, **bound.kwargs)

    def set_args_kwargs(self, *args: Any, **kwargs: Any) -> None:
        """Replace all the arguments by these nodes and constants."""
        if (signature := self._signature()) is not None:
            args, kwargs = positional(signature, args, kwargs)
        nodes = variables_in((args, kwargs))[0]
        if not all(isinstance(node, Node) for node in nodes):
            raise DTypeError(_NEEDS_NODES)
        self._check_available(nodes)
        self._set_call(args, kwargs)

    def _set_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        leaves, arg_def = tree_flatten((args, kwargs))
        self._leave_inputs()
        self.inputs, self.const_val, self.arg_def = [], [], arg_def
        self.add_inputs(leaves)

    @property
    def return_val(self) -> Any:
        """The output nodes, nested as the call returned them."""
        if self.out_def is None:
            return self.outputs[0] if len(self.outputs) == 1 else self.outputs
        return self.out_def.filled(self.outputs)

    def replace_inputs(self, repl_dict: Mapping[Any, Any]) -> None:
        """Read each value of `repl_dict` in the place of its key."""
        for old, new in repl_dict.items():
            if old not in self.inputs or type(old) is not type(new):
                raise ArgumentError(
                    f"replace_inputs: {old} must be an input of {self}, and {new} of its kind"
                )
        self._check_available(repl_dict.values())
        self._read([repl_dict.get(node, node) for node in self.inputs])

    def _check_available(self, nodes: Iterable[Node]) -> None:
        if (graph := self._graph) is not None:
            earlier = {*graph._input_exprs(), *graph._exprs[: graph._position(self)]}
            for node in nodes:
                if node.expr not in earlier:
                    raise ArgumentError(f"{node} is not computed before {self} in the same graph")

    def _read(self, nodes: Sequence[Node]) -> None:
        self._leave_inputs()
        self.inputs = list(nodes)
        for node in nodes:
            node.users.append(self)

    def _leave_inputs(self) -> None:
        for node in self.inputs:
            if self in node.users:
                node.users.remove(self)

    def disable_remove(self) -> None:
        """Keep this expression even if no output needs it."""
        self._disable_remove = True

    def enable_remove(self) -> None:
        """Let `compile` remove this expression if no output needs it."""
        self._disable_remove = False

    def _call_text(self, callee: str, skip: int = 0) -> str:
        args = ", ".join(map(str, self.args[skip:]))
        return f"{callee}({args}, {', '.join(f'{key}={item}' for key, item in self.kwargs.items())})"

    def _text(self) -> str:
        return f"{type(self).__name__}()"

    def __repr__(self) -> str:
        return f"%{self._id}:\t{self.return_val} = {self._text()}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_graph"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Not by way of a file's state, in which a function is only a name.
        memo[id(self)] = other = object.__new__(type(self))
        vars(other).update(copy.deepcopy(Expr.__getstate__(self), memo))
        return other


def _kind_of(node: Node) -> str:
    return node.module_type.__name__ if isinstance(node, ModuleNode) else "Tensor"


class Input(Expr):
    """An argument of the graph. `type` is the class of its node."""

    def __init__(self, type: type[TensorNode | ModuleNode], name: str = "args", qualname: str = "") -> None:
        super().__init__()
        self.name, self.outputs = name, [type(self, name, qualname)]

    def _fixed_value(self) -> Any:
        graph = self._graph
        return graph._owner if graph is not None and graph._inputs[0].expr is self else None


def member_at(owner: Any, path: str) -> Any:
    """The module or tensor at a dotted path, through modules and containers."""
    for part in path.split("."):
        if isinstance(owner, list | tuple | dict):
            owner = owner[part] if isinstance(owner, dict) else owner[int(part)]
        else:
            owner = getattr(owner, part) if isinstance(owner, Module) and not part.startswith("__") else None
    if not isinstance(owner, Module | Tensor):
        raise DTypeError(f"a traced module reads {path!r}, which is neither a module nor a tensor")
    return owner


class GetAttr(Expr):
    """The member of `module` at the dotted path `name`. `type` is the class of its node."""

    def __init__(
        self, module: ModuleNode, type: type[TensorNode | ModuleNode], attr_name: str, name: str = ""
    ) -> None:
        super().__init__()
        self.name = attr_name
        self.add_inputs(module)
        self.outputs = [type(self, name or attr_name.replace(".", "_"), f"{module.qualname}.{attr_name}")]

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        return (member_at(inputs[0], self.name),)

    def _fixed_value(self) -> Any:
        owner = self.inputs[0].owner
        return None if owner is None else member_at(owner, self.name)

    def _text(self) -> str:
        return f'getattr({self.inputs[0]}, "{self.name}") -> ({_kind_of(self.outputs[0])})'


class Constant(Expr):
    """A tensor or a built-in module that is not a member of the traced module."""

    def __init__(self, c: Tensor | Module, name: str = "", qualname: str = "") -> None:
        super().__init__()
        if not isinstance(c, Tensor | Module):
            raise DTypeError(f"a Constant holds a tensor or a module, not a {type(c).__name__}")
        self.value, self.name = c, name
        self.add_outputs(c)
        self.outputs[0]._name, self.outputs[0]._qualname = name, qualname

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        # A later step may write to the result, as in `total += x`.
        return (self.value if isinstance(self.value, Module | Parameter) else duplicate(self.value),)

    def _fixed_value(self) -> Any:
        return self.value

    def _text(self) -> str:
        return f"Constant() -> ({_kind_of(self.outputs[0])})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, value=serialization.restored(state["value"]))


def _results(result: Any) -> Sequence[Any]:
    return (result,) if isinstance(result, Tensor) else variables_in(result)[0]


class CallMethod(Expr):
    """A call of the module `node`, or of a method of the tensor `node`."""

    def __init__(self, node: Node, method: str = "__call__") -> None:
        super().__init__()
        self.method = method
        self.add_inputs(node)

    @property
    def graph(self) -> InternalGraph | None:
        """The graph that runs, if this calls a traced module."""
        graphs = getattr(self.inputs[0].owner, "argdef_graph_map", None) if is_call_module(self) else None
        return graphs.get(self.arg_def) if graphs else None

    def _signature(self) -> inspect.Signature | None:
        if self.method != "__call__":
            return inspect.signature(getattr(Tensor, self.method))
        return None if (owner := self.inputs[0].owner) is None else forward_signature(owner)

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        (target, *args), kwargs = self.unflatten_args(inputs)
        if self.method == "__call__" and isinstance(target, Module):
            return _results(target(*args, **kwargs))
        if self.method == "__new__" and target is Tensor:
            return (Tensor(*args, **kwargs),)
        # The name comes from a file, so it must not reach any other attribute.
        if self.method not in _METHODS or not isinstance(target, Tensor):
            raise DTypeError(f"a traced module cannot call {self.method!r} of a {type(target).__name__}")
        result = getattr(target, self.method)(*args, **kwargs)
        return (target if result is None else result,)

    def _text(self) -> str:
        return self._call_text(f"{self.args[0]}{'' if self.method == '__call__' else f'.{self.method}'}", 1)


_METHODS = frozenset(interception.TENSOR_METHODS)


class CallFunction(Expr):
    """A call of a function of `megengine.functional`, or of one marked with `wrap`."""

    def __init__(self, func: Callable[..., Any]) -> None:
        super().__init__()
        self.func = func

    def _signature(self) -> inspect.Signature:
        return interception.signatures.get(self.func) or inspect.signature(self.func)

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        args, kwargs = self.unflatten_args(inputs)
        return _results(self.func(*args, **kwargs))

    def _text(self) -> str:
        return self._call_text(f"{self.func.__module__.rpartition('.')[2]}.{self.func.__name__}")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"func": (self.func.__module__, self.func.__qualname__)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, func=serialization.function_at(state["func"]))


class Apply(Expr):
    """An application of the built-in operator `opdef`."""

    def __init__(self, opdef: OpDef) -> None:
        super().__init__()
        self.opdef = opdef

    def interpret(self, *inputs: Any) -> Sequence[Any]:
        return core2.apply(self.opdef, *inputs)

    def _text(self) -> str:
        return f"{self.opdef}({', '.join(map(str, self.inputs))})"

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["opdef_state"] = state.pop("opdef").__getstate__() | {"opdef_type": type(self.opdef)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        settings = dict(state["opdef_state"])
        cls = settings.pop("opdef_type")
        if not (isinstance(cls, type) and issubclass(cls, OpDef)):
            raise DTypeError(f"{cls!r} is not a built-in operator")
        vars(self).update({name: item for name, item in state.items() if name != "opdef_state"})
        self.opdef = cls(**settings)


def is_input(expr: Expr) -> bool:
    return isinstance(expr, Input)


def is_constant(expr: Expr) -> bool:
    return isinstance(expr, Constant)


def is_getattr(expr: Expr) -> bool:
    return isinstance(expr, GetAttr)


def is_call_module(expr: Expr, module_cls: Any = None) -> bool:
    """Whether `expr` calls a module, and if a class is given, an instance of it."""
    if not (
        isinstance(expr, CallMethod) and expr.method == "__call__" and isinstance(expr.inputs[0], ModuleNode)
    ):
        return False
    return module_cls is None or isinstance(expr.inputs[0].owner, module_cls)


def is_call_tensor_method(expr: Expr, method: str | Iterable[str] | None = None) -> bool:
    """Whether `expr` calls a method of a tensor, and if any are named, one of those."""
    if not isinstance(expr, CallMethod) or is_call_module(expr):
        return False
    return method is None or expr.method in ([method] if isinstance(method, str) else method)


def is_call_function(expr: Expr, func: Any = None) -> bool:
    """Whether `expr` calls a function, and if any are given, one of those."""
    return isinstance(expr, CallFunction) and (
        func is None or expr.func in ([func] if callable(func) else func)
    )


def is_apply_def(expr: Expr, opdef: Any = None) -> bool:
    """Whether `expr` applies a built-in operator, and if a class is given, one of it."""
    return isinstance(expr, Apply) and (opdef is None or isinstance(expr.opdef, opdef))
