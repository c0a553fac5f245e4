"""One executor for each device, each with its slice of the batch."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ShapeError

from .. import autograd
from .. import ndarray as nd
from .._host_arrays import as_list
from ..context import cpu
from ..executor_manager import _split_input_slice
from ..io import DataDesc


def assign(target: Any, source: Any, name: str) -> None:
    source = source if isinstance(source, nd.NDArray) else nd.array(source, dtype=target.dtype)
    if source.shape != target.shape:
        raise ShapeError(f"{name} has shape {target.shape}, but the given array has {source.shape}")
    with autograd.pause():
        source.copyto(target)


def total(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else nd.add_n(*[x.as_in_context(arrays[0].context) for x in arrays])


class DataParallelExecutorGroup:
    """`pools` has each device's weights, gradients and statistics, which other groups may share."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Any],
        workload: Sequence[float],
        param_names: list[str],
        grad_req: dict[str, str],
        pools: list[dict[str, Any]],
    ) -> None:
        self.symbol, self.contexts, self.workload, self.pools = symbol, contexts, workload, pools
        self.param_names, self.aux_names, self.grad_req = (
            param_names,
            symbol.list_auxiliary_states(),
            grad_req,
        )
        self.execs: list[Any] = []
        self.monitor: Any = None
        attributes = symbol.attr_dict() if len(contexts) > 1 else {}
        layouts = [
            attributes.get(name.removesuffix("_output"), {}).get("__layout__")
            for name in symbol.list_outputs()
        ]
        self._output_axes = [DataDesc.get_batch_axis(layout) for layout in layouts]

    def bind(self, data_shapes: list[DataDesc], label_shapes: list[DataDesc]) -> None:
        self.data_shapes, self.label_shapes = data_shapes, label_shapes
        self._axes = {x.name: DataDesc.get_batch_axis(x.layout) for x in data_shapes + label_shapes}
        self.batch_size = next(
            (x.shape[self._axes[x.name]] for x in data_shapes if self._axes[x.name] >= 0), 1
        )
        self.slices = _split_input_slice(self.batch_size, self.workload)
        self.execs = [self._executor(device) for device in range(len(self.contexts))]
        if self.monitor is not None:
            self.install_monitor(self.monitor)

    def _executor(self, device: int) -> Any:
        inputs = [x for x in self.data_shapes + self.label_shapes if x.name in self.grad_req]
        part, pool, shapes = self.slices[device], self.pools[device], {x.name: list(x.shape) for x in inputs}
        for name, shape in shapes.items():
            if len(self.contexts) > 1 and self._axes[name] >= 0:
                shape[self._axes[name]] = part.stop - part.start
        types = {x.name: x.dtype for x in inputs}
        executor = self.symbol.simple_bind(
            self.contexts[device],
            self.grad_req,
            types,
            shared_buffer=dict(pool),
            **{k: tuple(x) for k, x in shapes.items()},
        )
        weights = {name: executor.arg_dict[name] for name in self.param_names} | executor.aux_dict
        grads = {f"grad of {name}": executor.grad_dict[name] for name in self.param_names}
        for name, array in (weights | grads).items():
            if array is not None and pool.setdefault(name, array) is not array and name in weights:
                raise ShapeError(
                    f"{name} is {pool[name].dtype.__name__} of shape {pool[name].shape}, "
                    f"but inputs of {shapes} need {array.dtype.__name__} of {array.shape}"
                )
        if self.execs:
            executor._op = self.execs[device]._op  # It keeps what it compiled for earlier shapes.
        return executor

    def arrays(self, kind: str, names: Sequence[str]) -> list[list[Any]]:
        """For each name, its array on each device."""
        return [[getattr(executor, kind)[name] for executor in self.execs] for name in names]

    @property
    def param_arrays(self) -> list[list[Any]]:
        return self.arrays("arg_dict", self.param_names)

    @property
    def grad_arrays(self) -> list[list[Any]]:
        return self.arrays("grad_dict", self.param_names)

    @property
    def aux_arrays(self) -> list[list[Any]]:
        return self.arrays("aux_dict", self.aux_names)

    @property
    def data_names(self) -> list[str]:
        return [x.name for x in self.data_shapes]

    @property
    def label_names(self) -> list[str]:
        return [x.name for x in self.label_shapes]

    @property
    def arg_names(self) -> list[str]:
        return list(self.grad_req)

    @property
    def input_grad_arrays(self) -> list[list[Any]]:
        return self.arrays("grad_dict", self.data_names)

    def _with_slices(self, names: Sequence[str]) -> list[list[tuple[slice, Any]]]:
        return [list(zip(self.slices, xs, strict=True)) for xs in self.arrays("arg_dict", names)]

    @property
    def data_arrays(self) -> list[list[tuple[slice, Any]]]:
        return self._with_slices(self.data_names)

    @property
    def label_arrays(self) -> list[list[tuple[slice, Any]]]:
        return self._with_slices(self.label_names)

    def _share(self, array: Any, axis: int, device: int) -> Any:
        """A device's part of an array; a list already has one for each."""
        if isinstance(array, list):
            return array[device]
        if len(self.execs) == 1 or axis < 0:
            return array
        return array[(slice(None),) * axis + (self.slices[device],)].as_in_context(self.contexts[device])

    def merged(self, parts: list[list[Any]], axes: Sequence[int]) -> list[Any]:
        return [
            xs[0]
            if len(xs) == 1 or axis < 0
            else nd.concat(*[x.as_in_context(xs[0].context) for x in xs], dim=axis)
            for xs, axis in zip(parts, axes, strict=True)
        ]

    def get_params(self, arg_params: dict[str, Any], aux_params: dict[str, Any]) -> None:
        """Make these hold the weights, and the devices' mean statistics, in their own arrays if they fit."""
        weights = {name: xs[0] for name, xs in zip(self.param_names, self.param_arrays, strict=True)}
        means = {name: total(xs) / len(xs) for name, xs in zip(self.aux_names, self.aux_arrays, strict=True)}
        for held, current in ((arg_params, weights), (aux_params, means)):
            for name, array in current.items():
                old: Any = held.get(name)
                fits = isinstance(old, nd.NDArray) and (old.shape, old.dtype) == (array.shape, array.dtype)
                with autograd.pause():
                    held[name] = array.copyto(old if fits and old.stype == array.stype else cpu())

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_output_shapes(self) -> list[tuple[str, Any]]:
        return list(zip(self.symbol.list_outputs(), [x.shape for x in self.get_outputs()], strict=True))

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        inputs = dict(zip(self.data_names, data_batch.data, strict=True))
        inputs |= zip(self.label_names, data_batch.label or (), strict=False)
        if is_train is None:
            is_train = any(request != "null" for request in self.grad_req.values())
        for device, executor in enumerate(self.execs):
            for name, array in inputs.items():
                if name in executor.arg_dict:
                    assign(executor.arg_dict[name], self._share(array, self._axes[name], device), name)
            executor.forward(is_train)

    def backward(self, out_grads: Any = None) -> None:
        out_grads = as_list(out_grads)
        for device, executor in enumerate(self.execs):
            executor.backward(
                [self._share(x, axis, device) for x, axis in zip(out_grads, self._output_axes, strict=False)]
            )

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [list(xs) for xs in zip(*[executor.outputs for executor in self.execs], strict=True)]
        return self.merged(parts, self._output_axes) if merge_multi_context else parts

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        parts, names = self.input_grad_arrays, self.data_names
        return self.merged(parts, [self._axes[name] for name in names]) if merge_multi_context else parts

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool) -> None:
        for device, executor in enumerate(self.execs):
            given = zip(self.label_shapes, (labels[device] if pre_sliced else labels) or (), strict=False)
            own = {
                x.name: array if pre_sliced else self._share(array, self._axes[x.name], device)
                for x, array in given
            }
            eval_metric.update_dict(own, executor.output_dict)

    def install_monitor(self, mon: Any) -> None:
        self.monitor = mon
        for executor in self.execs:
            mon.install(executor)
