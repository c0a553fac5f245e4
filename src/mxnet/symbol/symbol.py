"""Symbols: graphs of operators that are described first and run later."""

from __future__ import annotations

import builtins
import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from tensorkiln.core import dtypes as engine_dtypes
from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.locations import writing
from tensorkiln.mxnet_graph.inference import Inference, is_whole
from tensorkiln.mxnet_graph.nodes import Entry, Graph, Node, from_json
from tensorkiln.mxnet_ops import Operator, lookup

from ..base import MXNetError, NotImplementedForSymbol
from ..context import Context, current_context
from ..operator_calls import OperatorMethods
from ..util import is_np_shape
from .core import ANNOTATIONS, SymbolBase, compose, stored_key

# Automatic names come from the function that was called, where a method's operator has another.
_METHOD_HINTS = {
    "SliceChannel": "split",
    "SwapAxis": "swapaxes",
    "reverse": "flip",
    "broadcast_axis": "broadcast_axes",
}
_BACKENDS = "MKLDNN", "default"


def _binary(both: str | None, scalar: str) -> Callable[[Any, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if isinstance(other, Symbol) and both is not None:
            return self._apply(both, self, other)
        if isinstance(other, numbers.Number | np.generic):
            return self._apply(scalar, self, scalar=other)
        return NotImplemented

    return method


def _arrays_only(name: str) -> Callable[..., NoReturn]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedForSymbol(name)

    return method


def _shown(attrs: Mapping[str, str]) -> dict[str, str]:
    return {**attrs, **{key: attrs[f"__{key}__"] for key in ANNOTATIONS if f"__{key}__" in attrs}}


class Symbol(SymbolBase, OperatorMethods):
    """One or more outputs of a graph. Arithmetic between symbols needs equal shapes."""

    # So that NumPy's scalars leave arithmetic to the symbol.
    __array_ufunc__ = None

    def _apply(self, function: str, *args: Any, **kwargs: Any) -> Any:
        op = lookup(function)
        return compose(type(self), op.name, op, function.lower(), args, kwargs)

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return compose(type(self), op.name, op, _METHOD_HINTS.get(op.name, op.name.lower()), args, kwargs)

    __add__ = __radd__ = _binary("_Plus", "_PlusScalar")
    __mul__ = __rmul__ = _binary("_Mul", "_MulScalar")
    __sub__, __rsub__ = _binary("_Minus", "_MinusScalar"), _binary(None, "_RMinusScalar")
    __truediv__, __rtruediv__ = _binary("_Div", "_DivScalar"), _binary(None, "_RDivScalar")
    __div__, __rdiv__ = __truediv__, __rtruediv__
    __mod__, __rmod__ = _binary("_Mod", "_ModScalar"), _binary(None, "_RModScalar")
    __pow__, __rpow__ = _binary("_Power", "_PowerScalar"), _binary(None, "_rpower_scalar")
    __eq__, __ne__ = _binary("_equal", "_equal_scalar"), _binary("_not_equal", "_not_equal_scalar")
    __gt__, __ge__ = (
        _binary("_greater", "_greater_scalar"),
        _binary("_greater_equal", "_greater_equal_scalar"),
    )
    __lt__, __le__ = _binary("_lesser", "_lesser_scalar"), _binary("_lesser_equal", "_lesser_equal_scalar")
    # A symbol cannot change, so `x += y` names a new one.
    __iadd__, __isub__, __imul__, __itruediv__ = __add__, __sub__, __mul__, __truediv__
    __hash__ = object.__hash__

    __bool__ = _arrays_only("bool")
    asnumpy, asscalar = _arrays_only("asnumpy"), _arrays_only("asscalar")
    as_in_context, wait_to_read = _arrays_only("as_in_context"), _arrays_only("wait_to_read")
    copy, detach, backward = _arrays_only("copy"), _arrays_only("detach"), _arrays_only("backward")

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Any:
        return self.abs()

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("copy", None)
        return self._apply("cast", self, *args, **kwargs)

    def reshape(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and all(type(length) is int for length in args):
            args = (args,)
        return self._apply("reshape", self, *args, **kwargs)

    def broadcast_to(self, *args: Any, **kwargs: Any) -> Any:
        return self._apply("broadcast_to", self, *args, **kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> Any:
        return self._apply("expand_dims", self, axis=axis, **kwargs)

    def flatten(self, inplace: bool = False, **kwargs: Any) -> Any:
        return self._apply("flatten", self, **kwargs)

    def squeeze(self, axis: Any = None, inplace: bool = False, **kwargs: Any) -> Any:
        return self._apply("squeeze", self, axis=axis, **kwargs)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Split into a number of equal parts, or at the given positions."""
        even = isinstance(indices_or_sections, numbers.Integral)
        parts = {"sections": indices_or_sections} if even else {"indices": [0, *indices_or_sections]}
        return self._apply(
            "_split_v2", self, axis=axis, squeeze_axis=squeeze_axis, **{"indices": [], **parts}
        )

    def as_nd_ndarray(self) -> Symbol:
        return self

    def as_np_ndarray(self) -> Any:
        from .numpy import _Symbol

        return _Symbol(self.handle)

    def _like(self, other: Any) -> Any:
        """This symbol, with NumPy's semantics if the array or symbol `other` has them."""
        return self.as_nd_ndarray() if other.as_nd_ndarray() is other else self.as_np_ndarray()

    def __repr__(self) -> str:
        name = self.name or f"group [{', '.join(node.name for node, _ in self.handle)}]"
        return f"<{type(self).__name__} {name}>"

    def __len__(self) -> int:
        return len(self.handle)

    def __iter__(self) -> Iterator[Self]:
        return (type(self)([entry]) for entry in self.handle)

    def __getitem__(self, index: int | str | builtins.slice) -> Any:
        """Outputs by position or by name."""
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                raise ValueError(f"{names.count(index) or 'no'} outputs are named {index!r}")
            index = names.index(index)
        return type(self)(self.handle[index] if isinstance(index, builtins.slice) else [self.handle[index]])

    def __copy__(self) -> Self:
        return type(self)(self._graph.rebuilt(lambda node, inputs: None).heads)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, str]:
        return {"handle": self.tojson(remove_amp_cast=False)}

    def __setstate__(self, state: dict[str, str]) -> None:
        self.handle = from_json(state["handle"]).heads

    def __call__(self, *args: Symbol, **kwargs: Any) -> Self:
        """A copy whose arguments are replaced by other symbols, in order or by name."""
        name, graph = kwargs.pop("name", None), self._graph
        if args and kwargs:
            raise TypeError("give the replacements either in order or by name, not both")
        given = dict(zip(graph.arguments, args, strict=False)) | kwargs
        if len(args) > len(given) or not given.keys() <= graph.variables.keys():
            raise ArgumentError(f"the symbol has only the arguments {graph.arguments}")
        if not all(isinstance(x, Symbol) for x in given.values()):
            raise TypeError("only symbols can replace a symbol's arguments")

        def replace(node: Node, inputs: list[Entry]) -> Sequence[Entry] | None:
            if node.is_variable:
                return [given[node.name]._only(node.name) if node.name in given else (node, 0)]
            return Symbol._of(node.with_inputs(inputs, name)).handle if node is self._node else None

        return type(self)(graph.rebuilt(replace).heads)

    @property
    def _node(self) -> Node | None:
        """The node that all outputs come from, if there is just one."""
        nodes = {node for node, _ in self.handle}
        return nodes.pop() if len(nodes) == 1 else None

    @property
    def name(self) -> Any:
        """The name of the last node, or None for a group."""
        return self._node and self._node.name

    def attr(self, key: str) -> str | None:
        return self._node.attrs.get(stored_key(key)) if self._node else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The attributes of the last node."""
        if recursive:
            raise DeprecationWarning("list_attr(recursive=True) was replaced by attr_dict()")
        return _shown(self.handle[0][0].attrs)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has some, by its name."""
        return {node.name: _shown(node.attrs) for node in self._graph.nodes if node.attrs}

    def _set_attr(self, **kwargs: str) -> None:
        if self._node is None or not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError("attributes must be strings, and cannot be set on a group")
        self._node.attrs.update({stored_key(key): value for key, value in kwargs.items()})
        vars(self._node).pop("attributes", None)

    def get_internals(self) -> Self:
        """Every variable, and every output of every operator."""
        return type(self)([entry for node in self._graph.nodes for entry in Symbol._of(node).handle])

    def get_children(self) -> Self | None:
        """The inputs of the last node, or None for a variable."""
        entries = [entry for node in dict.fromkeys(node for node, _ in self.handle) for entry in node.inputs]
        return type(self)(entries) if entries else None

    def list_arguments(self) -> list[str]:
        return list(self._graph.arguments)

    def list_outputs(self) -> list[str]:
        return self._graph.output_names

    def list_auxiliary_states(self) -> list[str]:
        """The variables that operators update, such as running means."""
        return list(self._graph.states)

    def list_inputs(self) -> list[str]:
        """Arguments and auxiliary states together."""
        return list(self._graph.variables)

    def _known(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if args and kwargs:
            raise ValueError("give the arguments either in order or by name, not both")
        graph = self._graph
        if len(args) > len(graph.arguments) or not kwargs.keys() <= graph.variables.keys():
            raise ArgumentError(
                f"got {list(kwargs) or len(args)}, but the symbol has the arguments {graph.arguments}"
            )
        given = dict(zip(graph.arguments, args, strict=False)) | dict(kwargs)
        return {name: value for name, value in given.items() if value is not None}

    def _report(self, look_up: Callable[[Entry], Any]) -> tuple[list[Any], list[Any], list[Any]]:
        graph = self._graph
        arguments, states = (
            [look_up((graph.variables[n], 0)) for n in names] for names in (graph.arguments, graph.states)
        )
        return arguments, list(map(look_up, self.handle)), states

    def _infer_variables(self, shapes: Any = None, dtypes: Any = None) -> dict[str, Any]:
        """What `shapes`, or else `dtypes`, imply for each variable."""
        inference = Inference(self._graph, shapes, {name: np.dtype(x) for name, x in (dtypes or {}).items()})
        look_up: Any = inference.dtype if shapes is None else inference.shape
        return {name: look_up((node, 0)) for name, node in self._graph.variables.items()}

    def _shapes(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], list[Any], list[Any]]:
        known = self._known(args, kwargs)
        for name, shape in known.items():
            if not isinstance(shape, tuple | list):
                raise TypeError(f"the shape of {name} must be a tuple, not {shape!r}")
        shapes = {name: shape for name, shape in known.items() if len(shape) or is_np_shape()}
        return self._report(Inference(self._graph, shapes).shape)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The shapes of the arguments, outputs and auxiliary states, or three Nones if some stay unknown."""
        found = self._shapes(args, kwargs)
        if all(is_whole(shape) for part in found for shape in part):
            return found
        unknown = [
            name for name, shape in zip(self.list_arguments(), found[0], strict=True) if not is_whole(shape)
        ]
        warnings.warn(f"Cannot decide shape for {', '.join(unknown[:10]) or 'the outputs'}", stacklevel=2)
        return None, None, None

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Any:
        """As `infer_shape`, with 0 for an unknown length and () for an unknown rank."""
        found = self._shapes(args, kwargs)
        if is_np_shape():
            return tuple([shape and tuple(n or -1 for n in shape) for shape in part] for part in found)
        return tuple([shape or () for shape in part] for part in found)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Any:
        """As `infer_type`, with None for each dtype that stays unknown."""
        known = {name: engine_dtypes.canonical(x) for name, x in self._known(args, kwargs).items()}
        inference = Inference(self._graph, None, known, default=None)
        return self._report(lambda entry: getattr(inference.dtype(entry), "type", None))

    def infer_type(self, *args: Any, **kwargs: Any) -> Any:
        """The dtypes of the arguments, outputs and auxiliary states, or three Nones if some stay unknown."""
        found = self.infer_type_partial(*args, **kwargs)
        return (None, None, None) if any(None in part for part in found) else found

    def debug_str(self) -> str:
        """The graph, for people to read."""
        lines = [
            "Symbol Outputs:",
            *(f"\toutput[{i}]={node.name}({at})" for i, (node, at) in enumerate(self.handle)),
        ]
        for node in self._graph.nodes:
            if node.is_variable:
                lines.append(f"Variable:{node.name}")
                continue
            lines += ["-" * 20, f"Op:{node.kind}, Name={node.name}", "Inputs:"]
            lines += [f"\targ[{i}]={source.name}({at})" for i, (source, at) in enumerate(node.inputs)]
            lines += ["Attrs:"] * bool(node.attrs) + [
                f"\t{key}={value}" for key, value in sorted(node.attrs.items())
            ]
        return "\n".join(lines) + "\n"

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The text of a symbol file."""
        graph: Graph = self._graph
        if remove_amp_cast and any(node.kind.startswith("amp_") for node in graph.nodes):
            graph = graph.rebuilt(lambda node, inputs: inputs if node.kind.startswith("amp_") else None)
        return graph.to_json({"is_np_shape": ["int", 1]} if is_np_shape() else {})

    def save(self, fname: Any, remove_amp_cast: bool = True) -> None:
        text = self.tojson(remove_amp_cast)
        with writing(fname) as file:
            file.write(text.encode())

    def bind(
        self, ctx: Context, args: Any, args_grad: Any = None, grad_req: Any = "write", aux_states: Any = None,
        group2ctx: Any = None, shared_exec: Any = None,
    ) -> Any:  # fmt: skip
        """An executor on these arrays, given as lists or dicts. Gradients are written to `args_grad`."""
        from ..executor import Executor

        return Executor(self, ctx, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self, ctx: Context, grad_req: Any = "write", type_dict: Any = None, stype_dict: Any = None,
        group2ctx: Any = None, shared_arg_names: Any = None, shared_exec: Any = None,
        shared_buffer: Any = None, **kwargs: Any,
    ) -> Any:  # fmt: skip
        """An executor on new arrays of zeros, whose shapes follow from those in `kwargs`.

        It shares `shared_arg_names`, their gradients, and all auxiliary states with `shared_exec`.
        """
        from ..executor import allocate

        shapes = self._known((), kwargs)
        return allocate(
            self,
            ctx,
            grad_req,
            shapes,
            type_dict or {},
            stype_dict or {},
            shared_arg_names or (),
            shared_exec,
            shared_buffer,
        )

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> Any:
        """The outputs, for arguments given by name."""
        return self.bind(ctx or current_context(), kwargs).forward()

    def gradient(self, wrt: Sequence[str]) -> NoReturn:
        raise MXNetError("as in MXNet, a symbol has no symbolic gradient; bind it and call backward")

    def get_backend_symbol(self, backend: str) -> Self:
        """A copy. Our compiler optimises every graph when it runs."""
        if backend not in _BACKENDS:
            raise ArgumentError(f"there is no back end {backend!r}")
        return self.__copy__()

    def optimize_for(
        self, backend: str, args: Any = None, aux: Any = None, ctx: Any = None, shape_dict: Any = None,
        type_dict: Any = None, stype_dict: Any = None, skip_infer: bool = False, **kwargs: Any,
    ) -> Self:  # fmt: skip
        """As `get_backend_symbol`."""
        return self.get_backend_symbol(backend)
