"""The calls that only a GPU can run, against the signatures and headers of the installed libraries."""

import ctypes
import inspect
import re
import types
from unittest import mock

import numpy as np
import pytest
from host_gpu import installed_file

from tensorkiln.backends.cuda import cublas
from tensorkiln.backends.cuda.cudnn import Cudnn, describe
from tensorkiln.backends.cuda.driver import Gemm, Layout, Problem
from tensorkiln.backends.cuda.nccl import Nccl
from tensorkiln.core import dtypes
from tensorkiln.prims.window import Window

WINDOW = Window((3, 3), (2, 2), (1, 1), ((1, 0), (1, 1)))
IMAGE, FILTER = Layout((2, 8, 9, 9), (648, 1, 72, 8)), Layout((16, 8, 3, 3), (72, 1, 24, 8))
OUTPUT, HEADS = Layout((2, 16, 4, 5), (320, 1, 80, 16)), Layout((2, 4, 16, 64), (4096, 1024, 64, 1))
PROBLEMS = [
    Problem("fprop", (IMAGE, FILTER, OUTPUT), dtypes.float32, False, WINDOW),
    Problem("dgrad", (OUTPUT, FILTER, IMAGE), dtypes.float16, False, WINDOW),
    Problem("wgrad", (IMAGE, OUTPUT, FILTER), dtypes.float32, True, WINDOW),
    Problem("attention", (HEADS,) * 4, dtypes.bfloat16, False, scale=0.125),
]
GAIN, ROWS = Layout((1, 8, 1, 1), (8, 1, 8, 8), True), Layout((2, 8, 1, 1), (8, 1, 8, 8))
PIXELS, BY_ROW = Layout((2, 8, 81, 1), (648, 1, 8, 8)), Layout((2, 1, 1, 1), (1, 1, 1, 1), True)
for kind, x, moment in ("batchnorm", PIXELS, GAIN), ("layernorm", ROWS, BY_ROW):
    PROBLEMS += [
        Problem(kind, (x, GAIN, GAIN, x, moment, moment), dtypes.float16, False, eps=1e-5),
        Problem(f"{kind}_backward", (x, x, GAIN, moment, moment, x, GAIN, GAIN), dtypes.float32, False),
    ]


def signature_of(function):
    try:
        return inspect.signature(function)
    except ValueError:  # Cython puts it in the first line of the documentation, with C types.
        listed = re.search(r"\((.*)\)", function.__doc__.strip().splitlines()[0])[1].split(",")
        parts = [(part.split("=")[0].split(":")[0].split()[-1], "=" in part) for part in listed if part]
        return inspect.signature(
            eval(f"lambda {', '.join(name + '=0' * optional for name, optional in parts)}: 0")
        )


class Checked:
    """Stands for `real`: names must exist, and calls must fit their signatures, but nothing runs.

    `results` gives what the function with a name returns, or the class that it returns one of.
    """

    def __init__(self, real, results, is_instance=False):
        vars(self).update(real=real, results=results, is_instance=is_instance)

    def __getattr__(self, name):
        if name == "ptr":
            return self.results["ptr"]
        found = getattr(self.real, name)
        if not callable(found) and not isinstance(found, types.ModuleType):
            return self.results.get(name, found)
        return Checked(found, self.results, self.is_instance)

    def __call__(self, *args, **kwargs):
        real = self.real
        signature_of(real).bind(*[None] * self.is_instance, *args, **kwargs)
        result = self.results.get(real.__name__, real if isinstance(real, type) else None)
        return Checked(result, self.results, True) if isinstance(result, type) else result

    def __enter__(self):
        assert hasattr(self.real, "__enter__")

    def __exit__(self, *exception):
        pass


def test_the_driver_calls_what_cupy_has(monkeypatch):
    cupy = pytest.importorskip("cupy")
    from tensorkiln.backends.cuda import cupy_driver

    cuda, data = cupy.cuda, np.zeros(1 << 20, np.uint8)
    card = {"name": b"card", "totalGlobalMem": 1, "major": 8, "minor": 0}
    results = {"ptr": data.ctypes.data, "malloc": cuda.MemoryPointer, "record": cuda.Event, "done": True}
    results |= {
        "alloc_pinned_memory": cuda.PinnedMemoryPointer,
        "end_capture": cuda.Graph,
        "copy": cupy.ndarray,
    }
    results |= {
        "getDeviceProperties": card,
        "memGetInfo": (3, 4),
        "total_bytes": 5,
        "runtimeGetVersion": 12090,
    }
    results |= {"get_function": lambda grid, block, args: None, "null": Checked(cuda.Stream, results, True)}
    results |= {"from_dlpack": np.zeros(3, np.float32)}
    monkeypatch.setattr(cupy_driver, "cupy", Checked(cupy, results))
    monkeypatch.setattr(cupy_driver, "runtime", Checked(cuda.runtime, results))
    monkeypatch.setattr(cupy_driver.CupyDriver, "_cudnn", None)
    driver = cupy_driver.CupyDriver(0)
    with driver.active():
        for size in 8, data.size, data.size:
            assert driver.upload(data[:size]).ptr == data.ctypes.data
        driver.download(1, data)
        driver.capture(lambda: driver.copy(1, 2, 3))()
        driver.compile("", ["name"])["name"](1, 32, [0])
        driver.export(None, 1, (3,), dtypes.float32, stream=None)
        assert driver.adopt(None)[1:] == ((3,), dtypes.float32)
        driver.release()
        assert (driver.properties().name, driver.versions().runtime) == ("card", 12090)
        assert (driver.free_memory(), driver.reserved()) == (3, 5)
    assert issubclass(cuda.memory.OutOfMemoryError, MemoryError)
    assert hasattr(cuda.runtime, "deviceGetPCIBusId")
    assert "abs_path" in cupy_driver.pathfinder.LoadedDL.__annotations__


def test_collectives_call_what_nccl_has():
    bindings = pytest.importorskip("cupy_backends.cuda.libs.nccl", exc_type=ImportError)
    real, communicator = bindings.NcclCommunicator, mock.Mock()
    nccl = Nccl(Checked(bindings, {}), communicator, 99)
    for dtype in dtypes.NUMBERS:
        if dtype.itemsize >= 4:
            nccl.all_reduce(1, 2, 3, dtype)
            nccl.reduce_scatter(1, 2, 3, dtype)
    nccl.broadcast(1, 2, 3, 7)
    nccl.all_gather(1, 2, 3)
    nccl.exchange([(0, 0), (1, 3)], [(0, 0), (2, 3)])
    expected = {"sendbuf": 1, "recvbuf": 2, "count": 3, "recvcount": 3, "stream": 99, "root": 7, "peer": 1}
    expected |= {"sendbuff": 1, "recvbuff": 2, "op": bindings.NCCL_SUM}
    for name, args, _ in communicator.mock_calls:
        given = signature_of(getattr(real, name)).bind(None, *args).arguments
        assert all(given[key] == expected[key] for key in given.keys() - {"self", "datatype"}), name


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.kind)
def test_cudnn_graphs(problem, monkeypatch):
    front_end = pytest.importorskip("cudnn")
    graph, tensors = describe(front_end, problem, None)
    for tensor, layout in zip(tensors, problem.operands, strict=False):
        assert (tuple(tensor.get_dim()), tuple(tensor.get_stride())) == (layout.shape, layout.strides)
    (node,) = graph.nodes
    roles = {"fprop": "image weight", "dgrad": "loss filter", "wgrad": "image loss", "attention": "q k v"}
    of_norm = "grad input scale mean inv_variance" if "backward" in problem.kind else "input scale bias"
    inputs = [node.inputs[role] for role in roles.get(problem.kind, of_norm).split()]
    assert inputs == tensors[: len(inputs)]

    checked = Checked(type(graph), {"get_workspace_size": 7}, True)
    monkeypatch.setattr("tensorkiln.backends.cuda.cudnn.describe", lambda *args: (checked, tensors))
    for name in "create_handle", "set_stream":
        monkeypatch.setattr(front_end, name, mock.create_autospec(getattr(front_end, name)))
    monkeypatch.setattr(front_end, "backend_version", lambda: 90000)
    prepared = Cudnn(front_end, 0).prepare(problem)
    prepared.run(range(len(problem.operands) + 1))
    assert prepared.workspace == 7


def test_cublas_signatures_and_constants_match_its_headers():
    files = (
        installed_file("cublas", "include/cublas_api.h"),
        installed_file("cuda_runtime", "include/library_types.h"),
    )
    header = re.sub(r"/\*.*?\*/", "", "".join(file.read_text() for file in files), flags=re.DOTALL)
    for name, value in cublas.CONSTANTS.items():
        assert int(re.search(rf"\b{name}\s*=\s*(-?\d+)", header)[1]) == value, name

    def kind(parameter):
        if re.search(r"\*|Handle_t|Stream_t", parameter):
            return ctypes.c_void_p
        return (
            ctypes.c_longlong
            if "long long" in parameter
            else ctypes.c_size_t
            if "size_t" in parameter
            else ctypes.c_int
        )

    parameters = {
        name: re.search(rf"\b{name}\((.*?)\);", header, re.DOTALL)[1].split(",") for name in cublas.SIGNATURES
    }
    assert {name: tuple(map(kind, found)) for name, found in parameters.items()} == cublas.SIGNATURES

    library = mock.Mock(**{f"{name}.return_value": 0 for name in cublas.SIGNATURES})
    cublas.Cublas(library, 0, 0).gemm(
        Gemm(True, False, 2, 3, 4, 5, 6, 7, 8, 9, dtypes.float32, True), (10, 11, 12)
    )
    names = [parameter.split()[-1] for parameter in parameters["cublasGemmStridedBatchedEx"]]
    given = dict(zip(names, library.cublasGemmStridedBatchedEx.call_args.args, strict=True))
    expected = {
        "transa": 1,
        "transb": 0,
        "m": 2,
        "n": 3,
        "k": 4,
        "lda": 5,
        "strideA": 6,
        "ldb": 7,
        "strideB": 8,
    }
    expected |= {"batchCount": 9, "A": 10, "B": 11, "C": 12, "ldc": 2, "strideC": 6, "computeType": 77}
    assert {name: given[name] for name in expected} == expected
    assert (given["alpha"]._obj.value, given["beta"]._obj.value) == (1, 0)
