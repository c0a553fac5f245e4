"""Comparisons, random inputs and data for tests and tutorials."""

import bz2
import os
import shutil
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorkiln.data import archives
from tensorkiln.formats.atomic import atomic_write

from . import ndarray as nd
from ._host_arrays import as_list, to_host
from .context import Context, current_context, num_gpus
from .gluon import utils
from .io import DataIter, NDArrayIter

# The relative and absolute tolerance, by the size of a float.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}


def default_context() -> Context:
    return current_context()


def set_default_context(ctx: Context) -> None:
    ctx.__enter__()


def default_dtype() -> Any:
    return np.float32


def list_gpus() -> range:
    return range(num_gpus())


def _tolerances(a: Any, b: Any, rtol: float | None, atol: float | None) -> dict[str, Any]:
    loosest = max(
        _TOLERANCES.get(x.dtype.itemsize, (0, 0)) if x.dtype.kind == "f" else (0, 0) for x in (a, b)
    )
    return {"rtol": loosest[0] if rtol is None else rtol, "atol": loosest[1] if atol is None else atol}


def same(a: Any, b: Any) -> bool:
    return np.array_equal(to_host(a), to_host(b))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    a, b = to_host(a), to_host(b)
    return (use_broadcast or a.shape == b.shape) and np.allclose(
        a, b, equal_nan=equal_nan, **_tolerances(a, b, rtol, atol)
    )


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Any = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Any = (10, 10),
) -> None:
    a, b = np.broadcast_arrays(to_host(a), to_host(b)) if use_broadcast else (to_host(a), to_host(b))
    np.testing.assert_equal(a.shape, b.shape)
    np.testing.assert_allclose(
        a, b, equal_nan=equal_nan, err_msg=" and ".join(names), **_tolerances(a, b, rtol, atol)
    )


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    np.testing.assert_raises(exception_type, f, *args, **kwargs)


def same_array(array1: Any, array2: Any) -> bool:
    """Whether the two are on the same memory."""
    return bool(array1._cell is array2._cell and array1._window == array2._window)


def random_arrays(*shapes: Any) -> Any:
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_shape_nd(num_dim: int, dim: Any = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(not allow_zero_size, np.add(dim, 1), num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_nd(2, (dim0, dim1), allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> tuple[int, ...]:
    return rand_shape_nd(3, (dim0, dim1, dim2), allow_zero_size)


def rand_ndarray(
    shape: Any, stype: str = "default", density: float | None = None, dtype: Any = None, *, ctx: Any = None
) -> Any:
    """Uniform numbers. Of a sparse array's elements or rows, a share of `density` is kept."""
    values = np.random.uniform(size=shape)
    if stype != "default":
        places = values.shape if stype == "csr" else (len(values), *[1] * (values.ndim - 1))
        values *= np.random.uniform(size=places) < (np.random.rand() if density is None else density)
    return nd.array(values, ctx, dtype).tostype(stype)


def _by_name(names: list[str], values: Any) -> dict[str, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(zip(names, values or (), strict=False))


def _bound(sym: Any, location: Any, aux_states: Any, ctx: Any, dtype: Any, grad_req: Any = "write") -> Any:
    args, aux = (
        {
            name: x.copy() if isinstance(x, nd.NDArray) else nd.array(x, ctx, dtype)
            for name, x in given.items()
        }
        for given in (
            _by_name(sym.list_arguments(), location),
            _by_name(sym.list_auxiliary_states(), aux_states),
        )
    )
    grads = {name: nd.zeros(x.shape, ctx, dtype=x.dtype) for name, x in args.items()}
    return sym.bind(ctx or current_context(), args, grads, grad_req, aux)


def simple_forward(sym: Any, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [x.asnumpy() for x in _bound(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    executor = _bound(sym, location, aux_states, ctx, dtype)
    executor.forward()
    for name, wanted in _by_name(sym.list_outputs(), expected).items():
        assert_almost_equal(executor.output_dict[name], wanted, rtol, atol, (name, "expected"), equal_nan)
    return executor.outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    *,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    executor = _bound(sym, location, aux_states, ctx, dtype, grad_req)
    executor.forward(True)
    given = _by_name(
        sym.list_outputs(), as_list(out_grads) if isinstance(out_grads, nd.NDArray) else out_grads
    )
    executor.backward([nd.array(given[name], ctx, dtype) for name in sym.list_outputs() if name in given])
    requests = dict(zip(sym.list_arguments(), executor._grad_req, strict=True))
    for name, wanted in _by_name(sym.list_arguments(), expected).items():
        if requests[name] != "null":
            assert_almost_equal(executor.grad_dict[name], wanted, rtol, atol, (name, "expected"), equal_nan)
    return executor.grad_dict


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    *,
    dtype: Any = np.float32,
) -> None:
    """Compare the gradient of a random projection of the output with central differences."""
    executor, step = _bound(sym, location, aux_states, ctx, dtype), numeric_eps or 2**-8
    projection = np.random.uniform(0.1, 1.1, executor.forward(use_forward_train)[0].shape)
    executor.backward(nd.array(projection, ctx, dtype))
    for name in sym.list_arguments() if grad_nodes is None else grad_nodes:
        centre = executor.arg_dict[name].asnumpy()
        slopes = np.zeros(centre.shape)
        for place in np.ndindex(centre.shape):
            for sign in (1, -1):
                (moved := centre.copy())[place] += sign * step / 2
                output = executor.forward(use_forward_train, **{name: moved})[0].asnumpy()
                slopes[place] += sign * (output * projection).sum() / step
        executor.arg_dict[name][:] = centre
        assert_almost_equal(executor.grad_dict[name], slopes, rtol or 1e-2, atol, (name, "differences"))


class DummyIter(DataIter):
    """Gives another iterator's first batch for ever, for measuring speed."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch = next(real_iter)

    def next(self) -> Any:
        return self.the_batch


def download(
    url: str, fname: Any = None, dirname: Any = None, overwrite: bool = False, retries: int = 5
) -> str:
    name = fname or urllib.parse.urlsplit(url).path.rpartition("/")[2]
    return utils.download(url, os.path.join(dirname or "", name), overwrite, retries=retries)


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    archives.extract(download(url, data_origin_name, data_dir), data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    if not os.path.exists(path := os.path.join(data_dir, data_name)):
        with bz2.open(download(url, data_origin_name, data_dir)) as packed, atomic_write(path) as file:
            shutil.copyfileobj(packed, file)


def get_mnist(path: str = "data") -> dict[str, Any]:
    """MNIST as NumPy arrays, with images of (1, 28, 28) from 0 to 1."""
    from .gluon.data.vision import MNIST

    found = {}
    for part in ("train", "test"):
        digits = MNIST(path, part == "train")
        found[f"{part}_data"] = digits._data.asnumpy().transpose(0, 3, 1, 2) / np.float32(255)
        found[f"{part}_label"] = digits._label.astype(np.int8)
    return found


def get_mnist_iterator(
    batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0
) -> tuple[Any, ...]:
    """Iterators for training and for validation."""
    mnist, mine = get_mnist(), slice(part_index, None, num_parts)
    return tuple(
        NDArrayIter(
            mnist[f"{part}_data"][mine].reshape(-1, *input_shape),
            mnist[f"{part}_label"][mine],
            batch_size,
            True,
            "discard",
        )
        for part in ("train", "test")
    )
