"""A symbol bound to arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.mxnet_graph.inference import Inference, is_whole

from . import autograd
from . import ndarray as nd
from .context import Context
from .ndarray import NDArray
from .symbol import Symbol
from .symbol.cached import CachedOp
from .symbol.functions import STORAGE_CODES

__all__ = ["Executor"]

_STORAGES = {code: name for name, code in STORAGE_CODES.items() if code != "-1"}


def _in_order(what: str, given: Any, names: Sequence[str], optional: bool = False) -> list[Any]:
    if isinstance(given, Mapping):
        arrays = [given.get(name) for name in names]
    elif len(arrays := list(given)) != len(names):
        raise ValueError(f"{what} has {len(arrays)} arrays, but the symbol needs {names}")
    for name, array in zip(names, arrays, strict=True):
        if array is None and not optional:
            raise ValueError(f"key `{name}` is missing in `{what}`")
        if array is not None and not isinstance(array, NDArray):
            raise TypeError(f"{what} must hold NDArrays, but {name} is a {type(array).__name__}")
    return arrays


def _requests(grad_req: Any, names: Sequence[str]) -> list[str]:
    if isinstance(grad_req, Mapping):
        return [grad_req.get(name, "null") for name in names]
    requests = [grad_req] * len(names) if isinstance(grad_req, str) else list(grad_req)
    if len(requests) != len(names) or not set(requests) <= {"write", "add", "null"}:
        raise ValueError(f"grad_req must be 'write', 'add' or 'null' for each argument, not {grad_req!r}")
    return requests


class Executor:
    """Runs a symbol on `arg_arrays` and `aux_arrays`, and fills `outputs` and `grad_arrays`."""

    def __init__(
        self, symbol: Symbol, ctx: Context, args: Any, args_grad: Any = None, grad_req: Any = "write",
        aux_states: Any = None,
    ) -> None:  # fmt: skip
        if not isinstance(ctx, Context):
            raise TypeError(f"bind needs a Context, not {ctx!r}")
        self._symbol, self._ctx = symbol, ctx
        names, states = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.arg_arrays = _in_order("args", args, names)
        self.aux_arrays = _in_order("aux_states", aux_states or {}, states)
        self.grad_arrays = _in_order("args_grad", args_grad or {}, names, optional=True)
        self._grad_req = [
            "null" if grad is None else r
            for grad, r in zip(self.grad_arrays, _requests(grad_req, names), strict=True)
        ]
        self.arg_dict: dict[str, Any] = dict(zip(names, self.arg_arrays, strict=True))
        self.grad_dict: dict[str, Any] = dict(zip(names, self.grad_arrays, strict=True))
        self.aux_dict: dict[str, Any] = dict(zip(states, self.aux_arrays, strict=True))
        self._bound = self.arg_dict | self.aux_dict
        shapes = {name: array.shape for name, array in self._bound.items()}
        inference = Inference(symbol._graph, shapes, {name: x._dtype for name, x in self._bound.items()})
        self.outputs: list[Any] = [
            nd.zeros(inference.shape(head) or (0,), ctx, dtype=inference.dtype(head))
            for head in symbol.handle
        ]
        self._op = CachedOp(symbol)
        # Twins on the same storage, so that the caller's arrays do not become autograd's variables.
        self._twins = {name: array.detach() for name, array in self._bound.items()}
        for name, grad, request in zip(names, self.grad_arrays, self._grad_req, strict=True):
            if request != "null":
                autograd.mark_variables([self._twins[name]], [grad], request)
        self._differentiable = any(request != "null" for request in self._grad_req)
        self._recorded: list[Any] | None = None
        self._was_training = False

    @property
    def output_dict(self) -> dict[str, Any]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _run(self, arrays: Mapping[str, NDArray], recording: bool) -> list[Any]:
        with autograd._RecordingStateScope(recording, self._was_training):
            found = self._op(*[arrays[name] for name in self._symbol._graph.variables], default_ctx=self._ctx)
        return found if isinstance(found, list) else [found]

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[Any]:
        """Copy `kwargs` into the arguments of those names, run, and return `outputs`."""
        for name, value in kwargs.items():
            if name not in self.arg_dict:
                raise TypeError(f"Unknown argument {name}")
            if value.shape != self.arg_dict[name].shape:
                raise ValueError(
                    f"{name} was bound with shape {self.arg_dict[name].shape}, not {value.shape}"
                )
            with autograd.pause():
                self.arg_dict[name][:] = value
        self._was_training, self._recorded = bool(is_train), None
        recording = self._was_training and self._differentiable
        found = self._run(self._twins, recording)
        self._recorded = found if recording else None
        for at, (result, output) in enumerate(zip(found, self.outputs, strict=True)):
            if (result.shape, result.dtype, result.stype) == (output.shape, output.dtype, "default"):
                output._write(result._read())
            else:
                self.outputs[at] = result.detach()
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Fill `grad_arrays`. Loss layers need no `out_grads`; for other outputs they default to ones."""
        if not self._differentiable:
            return
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        grads = [out_grads] if isinstance(out_grads, NDArray) else list(out_grads or ())
        heads, self._recorded = self._recorded, None
        if heads is None:
            # Nothing was kept of the forward pass, so it runs again, on copies of the states.
            heads = self._run(self._twins | {name: x.copy() for name, x in self.aux_dict.items()}, True)
        autograd.backward(heads, grads + [None] * (len(heads) - len(grads)), train_mode=is_train)

    def set_monitor_callback(self, callback: Callable[[str, Any], object], monitor_all: bool = False) -> None:
        """Call `callback(name, array.handle)` on every operator's outputs, or also on its inputs."""
        self._op._register_op_hook(lambda name, _, array: callback(name, array.handle), monitor_all)

    def copy_params_from(
        self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:  # fmt: skip
        """Copy values into the bound arrays, by name."""
        for given, bound in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, array in given.items():
                if name in bound:
                    with autograd.pause():
                        array.astype(bound[name].dtype, copy=False).copyto(bound[name])
                elif not allow_extra_params:
                    raise ValueError(f"the executor has no array named {name!r}")

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> Executor:
        """An executor for other input shapes, which shares the arrays that keep their shapes or shrink."""
        shapes = self._symbol._infer_variables(shapes=self._symbol._known((), kwargs))

        def resized(name: str, array: Any) -> Any:
            shape = shapes[name]
            if array is None or shape == array.shape or not is_whole(shape):
                return array
            if name not in kwargs and not partial_shaping:
                raise ShapeError(
                    f"the shape of {name} would change too; set partial_shaping=True to allow it"
                )
            if math.prod(shape) <= array.size and array.stype == "default":
                return array.reshape(-1)[: math.prod(shape)].reshape(shape)
            if not allow_up_sizing:
                raise ShapeError(f"{name} would grow to {shape}; set allow_up_sizing=True to allow it")
            return nd.zeros(shape, array.context, dtype=array.dtype, stype=array.stype)

        args, grads, states = (
            {name: resized(name, array) for name, array in arrays.items()}
            for arrays in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        executor = Executor(self._symbol, self._ctx, args, grads, self._grad_req, states)
        executor._op = self._op
        return executor

    def get_optimized_symbol(self) -> Symbol:
        """The symbol. It is optimised only as it is compiled."""
        return self._symbol

    def debug_str(self) -> str:
        return self._symbol.debug_str()


def allocate(
    symbol: Symbol, ctx: Context, grad_req: Any, shapes: Mapping[str, Sequence[int]],
    types: Mapping[str, Any], storages: Mapping[str, str], shared_names: Collection[str],
    shared: Executor | None, buffer: dict[str, NDArray] | None,
) -> Executor:  # fmt: skip
    """What `Symbol.simple_bind` does."""
    graph = symbol._graph
    inference = Inference(graph, shapes, {name: dtypes.canonical(dtype) for name, dtype in types.items()})
    sparse_grads = {node.inputs[1][0].name for node in graph.nodes if _has_sparse_gradient(node, storages)}

    def array(name: str, held: Mapping[str, Any], key: str, stype: str | None = None) -> Any:
        variable = graph.variables[name]
        shape, dtype = inference.shape((variable, 0)), inference.dtype((variable, 0))
        if shape is None or not is_whole(shape):
            raise ArgumentError(f"simple_bind cannot decide the shape of {name} from {dict(shapes)}")
        stype = stype or _storage(variable, storages)
        if held.get(name) is not None:
            if held[name].shape != shape:
                raise ShapeError(f"{name} needs shape {shape}, but the shared one has {held[name].shape}")
            return held[name]
        old = (buffer or {}).get(key)
        if old is not None and (old.shape, old._dtype, old.stype) == (shape, dtype, stype):
            return old
        made = nd.zeros(shape, ctx, dtype=dtype, stype=stype)
        if buffer is not None and name not in graph.states:
            buffer[key] = made
        return made

    def lent(arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arrays.get(name) for name in shared_names}

    held_args, held_grads = (lent(shared.arg_dict), lent(shared.grad_dict)) if shared else ({}, {})
    requests = _requests(grad_req, graph.arguments)
    args = [array(name, held_args, name) for name in graph.arguments]
    grads = {
        name: array(name, held_grads, f"grad of {name}", "row_sparse" if name in sparse_grads else "default")
        for name, request in zip(graph.arguments, requests, strict=True)
        if request != "null"
    }
    states = [array(name, shared.aux_dict if shared else {}, name) for name in graph.states]
    return Executor(symbol, ctx, args, grads, requests, states)


def _storage(variable: Any, storages: Mapping[str, str]) -> str:
    return storages.get(variable.name, _STORAGES.get(variable.attrs.get("__storage_type__", ""), "default"))


def _has_sparse_gradient(node: Any, storages: Mapping[str, str]) -> bool:
    """Whether the node's second input is a table of which it reads only some rows."""
    if node.kind == "dot":
        return _storage(node.inputs[0][0], storages) == "csr" and not node.attributes["transpose_a"]
    return bool(node.kind == "_contrib_SparseEmbedding" or node.attributes.get("sparse_grad"))
