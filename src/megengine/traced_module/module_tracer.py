"""Recording a module's `forward` as it runs on example tensors."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError, TransformError
from tensorkiln.core.interpreter import Interpreter, stack, top_level
from tensorkiln.core.primitive import Primitive
from tensorkiln.runtime.replay.handles import rolled_back

from ..core._imperative_rt import core2
from ..core._imperative_rt.ops import GetVarShape
from ..module import Module, Sequential
from ..random import rng
from ..tensor import Tensor
from . import interception, serialization
from .expr import (
    Apply,
    CallFunction,
    CallMethod,
    Expr,
    GetAttr,
    Input,
    duplicate,
    forward_signature,
    is_call_tensor_method,
    positional,
)
from .graph import InternalGraph
from .interception import BUILTIN_ARRAY_METHOD, IN_PLACE_METHODS, plain_call, suspended
from .node import ModuleNode, Node, TensorNode
from .pytree import TreeDef, variables_in
from .scope import Scope
from .tm_config import checks
from .traced_module import TracedModule

__all__ = ["BUILTIN_ARRAY_METHOD", "register_as_builtin", "trace_module", "wrap"]

_Class = TypeVar("_Class", bound=type[Module])
_Call = tuple[Sequence[Any], Mapping[str, Any]]

_registered: set[type] = set()
_ADVICE = (
    "Put that code in a function marked with `wrap`, or in a module class given to `register_as_builtin`"
)


class MismatchError(TransformError, AssertionError):
    """A traced module does not compute what its source did."""


def register_as_builtin(mod_cls: _Class) -> _Class:
    """Record calls of this class as one expression, as for a built-in layer. Loading then needs the class."""
    if not (isinstance(mod_cls, type) and issubclass(mod_cls, Module)):
        raise DTypeError(f"register_as_builtin: expected a subclass of Module, not {mod_cls!r}")
    _registered.add(mod_cls)
    return mod_cls


def wrap(func: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose calls are recorded as one expression. Loading then needs the function."""
    if not callable(func):
        raise DTypeError(f"wrap: expected a function, not {type(func).__name__}")

    @functools.wraps(func)
    def whole(*args: Any, **kwargs: Any) -> Any:
        active = interception.tracer.get()
        return func(*args, **kwargs) if active is None else active.call_function(whole, args, kwargs)

    serialization.wrapped[whole.__module__, whole.__qualname__] = whole
    return whole


def _is_builtin(item: Any) -> bool:
    cls = type(item)
    is_ours = cls.__module__.startswith("megengine.") and cls not in (Sequential, TracedModule)
    return is_ours or cls in _registered


class _Guard(Interpreter):
    """Refuses computation that no expression records, whose result would become a constant."""

    name = "module tracing"

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.level = tracer, top_level()

    def dispatch(self, prim: Primitive[Any], args: Sequence[Any]) -> Any:
        if interception.tracer.get() is self.tracer and any(id(arg) in self.tracer.varying for arg in args):
            where = self.tracer.scope.graph.qualname
            raise TransformError(f"{where} computes {prim.name} in a way that cannot be recorded. {_ADVICE}")
        token = stack.set(stack.get()[:-1])
        try:
            return prim(*args)
        finally:
            stack.reset(token)


class Tracer:
    """Receives the calls that `interception` diverts."""

    scope: Scope

    def __init__(self) -> None:
        self.varying: dict[int, Any] = {}
        # By the id of a module or a container: it, and the traced module that takes its place.
        self._shells: dict[int, tuple[Any, TracedModule]] = {}
        self._edits = False

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = stack.set((*stack.get(), _Guard(self)))
        try:
            with interception.installed():
                yield
        finally:
            stack.reset(token)

    def call_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with suspended():
            if function is core2.apply:
                name = f"def_{str(args[0]).lower()}"
                return self._record(
                    Apply(args[0]), functools.partial(function, args[0]), (args[1:], {}), name
                )
            return self._record(CallFunction(function), function, (args, kwargs), f"func_{function.__name__}")

    def shape_of(self, tensor: Any) -> Any:
        return self.call_function(core2.apply, (GetVarShape(), tensor), {})[0]

    def call_method(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def run(target: Tensor, *args: Any, **kwargs: Any) -> Any:
            result = getattr(target, name)(*args, **kwargs)
            return target if name in IN_PLACE_METHODS else result

        with suspended():
            target = self.scope.node_of(args[0])
            expr = CallMethod(target, name)
            if name in IN_PLACE_METHODS:
                # Others can see a write to an argument or a member.
                expr._disable_remove = isinstance(target.expr, Input | GetAttr) or target.expr._disable_remove
                if isinstance(args[0], Node) and not name.startswith("__i"):
                    raise TransformError(
                        f"{name} cannot change the node {target}; use a function such as F.where"
                    )
            return self._record(expr, run, (args, kwargs), f"method_{name.strip('_')}")

    def member_node(self, node: ModuleNode, name: str) -> Any:
        """An attribute of the module of `node`, as a node if it is a module or a tensor."""
        with suspended():
            member = getattr(node.owner, name)
            return self.scope.node_of(member) if isinstance(member, Module | Tensor) else member

    def call_module(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with suspended():
            module = target.owner if isinstance(target, ModuleNode) else target
            node = target if isinstance(target, ModuleNode) else self.scope.find(module)
            # An activation that is made on the spot is recorded as its function.
            is_function = type(module).__module__ == "megengine.module.activation" and not list(
                module.tensors()
            )
            if node is None and _is_builtin(module) and not is_function:
                node = self.scope.node_of(module)
            if node is not None and module is not self.scope.module:
                expr, label = CallMethod(node), self.scope.labels.get(node, node.name)
                call = self._normalized(module, (module, *args), kwargs)
                run = plain_call if _is_builtin(module) else functools.partial(self._descend, node.qualname)
                return self._record(expr, run, ((node, *call[0][1:]), call[1]), label, node.qualname)
        return plain_call(module, *args, **kwargs)

    @staticmethod
    def _normalized(module: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call:
        try:
            return positional(forward_signature(module), args, kwargs)
        except TypeError:  # A hook may change the arguments; otherwise the call itself will raise.
            return args, kwargs

    def _example(self, leaf: Any) -> Any:
        if isinstance(leaf, ModuleNode):
            known = self.scope.objects.get(leaf)
            return leaf.owner if known is None else known
        return duplicate(leaf.value) if isinstance(leaf, TensorNode) else leaf

    def _record(
        self, expr: Expr, run: Callable[..., Any], call: _Call, label: str, module_path: str = ""
    ) -> Any:
        """Make the call, and append `expr` for it."""
        scope = self.scope
        if not module_path and (signature := expr._signature()) is not None:
            call = positional(signature, *call)
        leaves, form = variables_in((tuple(call[0]), call[1]))
        nodes, examples = list(map(scope.node_of, leaves)), list(map(self._example, leaves))
        if isinstance(expr, Apply):
            nodes = [scope.node_of(x if isinstance(x, Tensor | Node) else Tensor(x)) for x in call[0]]
            expr._read(nodes)
        else:
            expr._set_call(*form.filled(nodes))
        varies = any(isinstance(x, Tensor) and id(x.value) in self.varying for x in examples)
        args, kwargs = form.filled(examples)
        checked = checks.exprs and not isinstance(run, functools.partial)
        if checked:
            expected, _ = _rehearsed(lambda: list(map(duplicate, expr.interpret(*examples))))
        with rolled_back() if scope.inserting else contextlib.nullcontext():
            outputs, nesting = variables_in(run(*args, **kwargs))
            if scope.inserting or not is_call_tensor_method(expr, IN_PLACE_METHODS):
                # The call may have returned an argument, which must keep its own node.
                outputs = [duplicate(x) if isinstance(x, Tensor) else x for x in outputs]
        expr.out_def = None if isinstance(expr, Apply) else nesting
        expr.add_outputs(outputs)
        if module_path:
            scope.add(expr, f"{label}_out", f"{module_path}.[out]")
        else:
            scope.add(expr, f"{label.partition('_')[2]}_out", f"{scope.graph.qualname}.[{label}]")
        if checked:
            _compare(f"the expression {expr}", expected, outputs)
        for output, node in zip(outputs, expr.outputs, strict=True):
            scope.bind(output, node)
            if isinstance(output, Tensor) and varies:
                self.varying[id(output.value)] = output.value
            if scope.inserting and isinstance(node, TensorNode):
                node.value = output
        return nesting.filled(expr.outputs if scope.inserting else outputs)

    def _shell(self, item: Any) -> TracedModule:
        if self._edits and isinstance(item, TracedModule):
            return item
        if id(item) not in self._shells:
            shell = TracedModule(False, {}, {})
            if isinstance(item, Module):
                shell.training, shell.name = item.training, item.name
                shell.quantize_disabled, shell.argspec = item.quantize_disabled, _argspec(item)
            self._shells[id(item)] = item, shell
        return self._shells[id(item)][1]

    def _descend(self, qualname: str, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        """Call a module that is not built in, and record a graph for it unless it has one for this form."""
        shell, outer = self._shell(module), getattr(self, "scope", None)
        leaves, form = variables_in(((module, *args), kwargs))
        if form in shell.argdef_graph_map or shell is module:
            return plain_call(module, *args, **kwargs)
        graph = InternalGraph(qualname.replace(".", "_"), qualname)
        graph._owner, graph._parent = shell, None if outer is None else outer.graph
        self.scope = scope = Scope(graph, module, self.varying, inserting=False)
        try:
            # One tensor that is passed twice still needs two nodes.
            seen: set[int] = set()
            for at, (leaf, name) in enumerate(zip(leaves, _leaf_names(module, form), strict=True)):
                if id(leaf) in seen and isinstance(leaf, Tensor):
                    leaves[at] = leaf = duplicate(leaf)
                seen.add(id(leaf))
                scope.bind(leaf, graph._add_input(name, leaf))
            (_, *given), kwargs = form.filled(leaves)
            with interception.reporting_to(self):
                result = plain_call(module, *given, **kwargs)
            outputs, shell.argdef_outdef_map[form] = variables_in(result)
            graph._outputs = list(map(scope.node_of, outputs))
        finally:
            if outer is not None:
                self.scope = outer
        graph._exprs, shell.argdef_graph_map[form] = scope.exprs, graph
        graph.compile()
        self._give_members(scope)
        return result

    def _give_members(self, scope: Scope) -> None:
        """Put what the graph reads on the traced module, with traced modules along the way."""
        for expr in [*scope.graph._input_exprs(), *scope.exprs]:
            for node in expr.outputs:
                if isinstance(node, ModuleNode) and not _is_builtin(scope.objects.get(node)):
                    node.module_type = Module
            owner = self._shell(scope.module)
            for name, member in (
                scope.chains.get(expr.outputs[0], ()) if expr.top_graph and expr.outputs else ()
            ):
                is_whole = isinstance(member, Tensor) or _is_builtin(member)
                if vars(owner).get(name) is not (kept := member if is_whole else self._shell(member)):
                    setattr(owner, name, kept)
                if is_whole:
                    break
                owner = kept


def _argspec(module: Module) -> inspect.FullArgSpec | None:
    """The parameters of `forward`, unless a default could not be saved."""
    if isinstance(module, TracedModule):
        return module.argspec
    spec = inspect.getfullargspec(inspect.unwrap(type(module).forward))._replace(annotations={})
    with contextlib.suppress(DTypeError):
        variables_in((spec.defaults, spec.kwonlydefaults))
        return spec
    return None


def _leaf_names(module: Module, form: TreeDef) -> list[str]:
    """For each tensor and module among the arguments, the name of the parameter that holds it."""
    parameters = list(forward_signature(module).parameters.values())[1:]
    names = ["self", *[p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    args, kwargs = form.filled(iter(lambda: module, None))
    named = [(names[at] if at < len(names) else rest, arg) for at, arg in enumerate(args)]
    return [name for name, item in [*named, *sorted(kwargs.items())] for _ in variables_in(item)[0]]


def _rehearsed(action: Callable[[], Any]) -> tuple[Any, int]:
    """Run `action` and undo it: what follows sees the same tensors and the same random numbers.

    With its result comes the position that the random stream had reached.
    """
    start = rng._stream.tell()
    try:
        with rolled_back():
            return action(), rng._stream.tell()
    finally:
        rng._stream.seek(start)


def _compare(what: str, found: Sequence[Any], expected: Sequence[Any]) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(ours, Tensor):
            a, b = (np.asarray(tensor.numpy(), np.float64) for tensor in (ours, theirs))
            if a.shape != b.shape or not np.allclose(a, b, 1e-4, 1e-6, equal_nan=True):
                raise MismatchError(
                    f"{what} gives other results than the code that was traced, which may depend on Python "
                    f"state or on the numbers in a tensor. {_ADVICE}"
                )


def trace_module(mod: Module, *args: Any, **kwargs: Any) -> Any:
    """A `TracedModule` that does what `mod(*args, **kwargs)` did, and shares its layers and tensors.

    Python's branches and loops are fixed as they ran. A built-in layer is returned as it is.
    """
    if not isinstance(mod, Module):
        raise DTypeError(f"trace_module: expected a Module, not {type(mod).__name__}")
    if interception.tracer.get() is not None:
        raise TransformError("trace_module cannot be called while another module is being traced")
    if _is_builtin(mod):
        return mod
    tracer = Tracer()
    leaves, form = variables_in(tracer._normalized(mod, (mod, *args), kwargs))

    def fresh_call() -> tuple[Any, Any]:
        return form.filled([duplicate(x) if isinstance(x, Tensor) else x for x in leaves])  # type: ignore[no-any-return]

    def record() -> list[Any]:
        tracer.varying.update({id(x.value): x.value for x in leaves if isinstance(x, Tensor)})
        given, named = fresh_call()
        with tracer.active():
            result = tracer._descend(mod.name or type(mod).__name__, *given, **named)
        return [duplicate(x) if isinstance(x, Tensor) else x for x in variables_in(result)[0]]

    expected, drawn = _rehearsed(record) if checks.outputs else (record(), 0)
    traced = tracer._shell(mod)
    traced._is_top = True
    traced.graph._renumber()
    if checks.outputs:
        given, named = fresh_call()
        found = variables_in(traced(*given[1:], **named))[0]
        if rng._stream.tell() != drawn:
            raise MismatchError(f"forward draws random numbers, which would become constants. {_ADVICE}")
        _compare("the traced module", found, expected)
    return traced


@contextlib.contextmanager
def inserting(graph: InternalGraph, after: Expr | None) -> Iterator[None]:
    """See `InternalGraph.insert_exprs`. If the block fails, the graph stays as it was."""
    place = -1 if after is None else graph._position(after)
    tracer = Tracer()
    tracer._edits = True
    tracer.scope = scope = Scope(graph, graph._owner, tracer.varying, inserting=True)
    scope.bind(graph._owner, graph.inputs[0])
    try:
        with tracer.active(), interception.reporting_to(tracer):
            yield
        new = set(scope.exprs)
        read = [node for expr in scope.exprs for node in expr.inputs if node.expr not in new]
        last = max((graph._position(node.expr) for node in read), default=-1)
        if after is not None and last > place:
            raise ArgumentError(f"insert_exprs: {graph._exprs[last]} is needed, but comes after {after}")
    except BaseException:
        for expr in scope.exprs:
            expr._graph = None
        raise
    finally:
        # A call that failed has left an expression among the users of its nodes.
        for node in graph.nodes(recursive=False):
            node.users = [user for user in node.users if user.top_graph is graph]
    start = max(place, last) + 1
    graph._exprs[start:start] = scope.exprs
    tracer._give_members(scope)
