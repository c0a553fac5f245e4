"""A stand-in for a GPU: the generated CUDA C is compiled by g++, and NumPy does the libraries' work."""

import contextlib
import ctypes
import functools
import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tensorkiln.backends.cuda.driver import Prepared, Properties, Versions
from tensorkiln.backends.cuda.kernels import OPTIONS, module_source, prelude
from tensorkiln.core import dtypes
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose
from tensorkiln.runtime import devices

SHIM = Path(__file__).with_name("host_gpu.h")
KERNEL = re.compile(r'extern "C" __global__ void (\w+)\((.*?)\) \{\n(.*?)\n\}(?=\nextern|\Z)', re.DOTALL)
GUARD = 256
EVERYTHING = os.environ.get("TENSORKILN_ALL_KERNELS") == "1"
# The entry point of every kernel that has been compiled in this process, by name.
_entries = {}


def view(address, shape, strides, dtype):
    """Memory as an array. Strides count elements, and are not negative."""
    size = (
        sum(step * (length - 1) for step, length in zip(strides, shape, strict=True)) + 1
    ) * dtype.itemsize
    data = np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
    return np.ndarray(shape, dtype, data, 0, [step * dtype.itemsize for step in strides])


def _build(source):
    parts = [SHIM.read_text(), prelude()]
    new = [match for match in KERNEL.finditer(source) if match[1] not in _entries]
    for match in new:
        name, parameters, _ = match.groups()
        kinds = [parameter.split()[0] for parameter in parameters.split(", ")]
        call = f"{name}({', '.join(f'({kind})words[{i}]' for i, kind in enumerate(kinds))});"
        parts.append(f'{match[0]}\nextern "C" void run_{name}() {{ {call} }}')
    if not new:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        flags = ["-xc++", "-O0", "-w", "-pipe", "-shared", "-fPIC", "-fno-exceptions", "-nostdlib"]
        command = ["g++", *flags, "-o", path, "-", "-lm", "-lc", "-lgcc"]
        done = subprocess.run(command, input="\n".join(parts), text=True, capture_output=True)
        assert not done.returncode, done.stderr[:3000]
        library = ctypes.PyDLL(str(path))
    for match in new:
        _entries[match[1]] = library.launch, getattr(library, f"run_{match[1]}"), "__syncthreads" in match[3]


class Allocation:
    """Filled with a pattern that reads as NaN, and checked for writes past either end."""

    def __init__(self, driver, size):
        self.driver, self.size = driver, size
        self.bytes = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        self.start = GUARD + -self.bytes.ctypes.data % GUARD
        self.ptr = self.bytes.ctypes.data + self.start
        driver.held += size

    def __del__(self):
        self.driver.held -= self.size
        if self.bytes[: self.start].min() < 0xFF or self.bytes[self.start + self.size :].min() < 0xFF:
            self.driver.overruns += 1
        self.bytes[:] = 0xFF


class HostDriver:
    def __init__(self, number=0, capacity=1 << 30, cudnn=False):
        self.number, self.capacity, self.cudnn = number, capacity, cudnn
        self.held = self.overruns = self.captures = self.replays = self.uploads = self.downloads = 0
        self.largest_upload = self.largest_download = 0
        self.problems, self.gemms, self.sources = [], [], {}
        self._recording, self._depth = None, 0

    @contextlib.contextmanager
    def active(self):
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _outside_capture(self):
        assert self._depth and self._recording is None

    def _queue(self, work):
        assert self._depth
        work() if self._recording is None else self._recording.append(work)

    def properties(self):
        return Properties("Stand-in", self.capacity, 8, 0)

    def versions(self):
        return Versions(12090, 12090, 90000 * self.cudnn)

    def allocate(self, size):
        self._outside_capture()
        if self.held + size > self.capacity:
            raise MemoryError
        return Allocation(self, size)

    def upload(self, data):
        assert data.flags.c_contiguous
        self.uploads += 1
        self.largest_upload = max(self.largest_upload, data.nbytes)
        memory = self.allocate(data.nbytes)
        ctypes.memmove(memory.ptr, data.ctypes.data, data.nbytes)
        return memory

    def download(self, address, data):
        self._outside_capture()
        self.downloads += 1
        self.largest_download = max(self.largest_download, data.nbytes)
        ctypes.memmove(data.ctypes.data, address, data.nbytes)

    def copy(self, target, source, size):
        self._queue(lambda: ctypes.memmove(target, source, size))

    def synchronize(self):
        self._outside_capture()

    def reserved(self):
        return self.held

    def free_memory(self):
        return self.capacity - self.held

    def release(self):
        self._outside_capture()

    def compile(self, source, names):
        self._outside_capture()
        _build(source)
        self.sources |= {match[1]: match[0][match[0].index("(") :] for match in KERNEL.finditer(source)}
        return {name: functools.partial(self._launch, *_entries[name]) for name in names}

    def _launch(self, launch, entry, has_barriers, blocks, threads, words):
        assert 0 < blocks < 1 << 31 and 0 < threads <= 256 and all(type(word) is int for word in words)
        packed = (ctypes.c_longlong * len(words))(*words)
        self._queue(lambda: launch(entry, packed, blocks, threads, has_barriers))

    def gemm(self, p, addresses):
        """As the cuBLAS manual defines it, with its conditions on leading dimensions."""
        self.gemms.append(p)

        def operand(address, turned, rows, columns, pitch, step):
            assert pitch >= (columns if turned else rows)
            return view(
                address, (p.batch, rows, columns), (step, *((pitch, 1) if turned else (1, pitch))), p.dtype
            )

        a = operand(addresses[0], p.transpose_a, p.m, p.k, p.lda, p.stride_a)
        b = operand(addresses[1], p.transpose_b, p.k, p.n, p.ldb, p.stride_b)
        c = operand(addresses[2], False, p.m, p.n, p.m, p.m * p.n)

        @np.errstate(all="ignore")
        def work():
            c[...] = a.astype(np.float64) @ b.astype(np.float64)

        self._queue(work)

    def prepare(self, problem):
        if not self.cudnn:
            return None
        self.problems.append(problem)

        def run(addresses):
            assert not any(address % 16 for address in addresses)
            pairs = zip(addresses[:-1], problem.operands, strict=True)
            arrays = [view(at, *x[:2], dtypes.float32 if x.wide else problem.dtype) for at, x in pairs]
            count, solve = (3, _normalize) if "norm" in problem.kind else (1, lambda *args: [_solve(*args)])

            def work():
                found = solve(problem, *[x.astype(np.float64) for x in arrays[:-count]])
                for out, result in zip(arrays[-count:], found, strict=True):
                    np.copyto(out, result, "unsafe")

            self._queue(work)

        return Prepared(run, 64)

    def capture(self, queue):
        self._outside_capture()
        self._recording = recorded = []
        try:
            queue()
        finally:
            self._recording = None
        self.captures += 1

        def replay():
            self.replays += 1
            for work in recorded:
                work()

        return replay

    def export(self, owner, address, shape, dtype, **options):
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        return view(address, shape, strides, dtype).copy().__dlpack__()

    def adopt(self, tensor):
        class OnHost:
            __dlpack__ = staticmethod(lambda **options: tensor.__dlpack__())

        array = np.array(np.from_dlpack(OnHost()), order="C")
        return self.upload(array.reshape(-1).view(np.uint8)), array.shape, array.dtype

    def collectives(self, size, rank, share):
        return SharedCollectives(rank, share)


def _solve(problem, x, y, *values):
    if problem.kind == "attention":
        weights = np.exp(x @ y.mT * problem.scale)
        return weights / weights.sum(-1, keepdims=True) @ values[0]
    result = problem.operands[-1].shape
    if problem.kind == "fprop":
        return Conv(problem.window, x.shape[1] // y.shape[1]).reference(x, y)
    if problem.kind == "dgrad":
        return ConvTranspose(problem.window, result[1] // y.shape[1], result[2:]).reference(x, y)
    return ConvFilterGrad(problem.window, x.shape[1] // result[1]).reference(x, y)


def _normalize(problem, *args):
    """As cuDNN's manual defines its norms."""
    axes = (0, 2, 3) if problem.kind.startswith("batch") else (1, 2, 3)
    if problem.eps is not None:
        x, scale, bias = args
        mean, inverse = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + problem.eps) ** -0.5
        return (x - mean) * inverse * scale + bias, mean, inverse
    grad, x, scale, mean, inverse = args
    unit, h = (x - mean) * inverse, grad * scale
    by_x = inverse * (h - h.mean(axes, keepdims=True) - unit * (h * unit).mean(axes, keepdims=True))
    return by_x, (grad * unit).sum((0, 2, 3), keepdims=True), grad.sum((0, 2, 3), keepdims=True)


class SharedCollectives:
    """NCCL's operations as its manual defines them."""

    def __init__(self, rank, share):
        self.rank, self.share = rank, share

    def all_reduce(self, source, target, count, dtype):
        view(target, (count,), (1,), dtype)[:] = sum(self.share(view(source, (count,), (1,), dtype).copy()))

    def reduce_scatter(self, source, target, count, dtype):
        whole = view(source, (len(self.share(None)), count), (count, 1), dtype).copy()
        view(target, (count,), (1,), dtype)[:] = sum(self.share(whole))[self.rank]

    def broadcast(self, source, target, size, root):
        ctypes.memmove(target, self.share(ctypes.string_at(source, size))[root], size)

    def all_gather(self, source, target, size):
        joined = b"".join(self.share(ctypes.string_at(source, size)))
        ctypes.memmove(target, joined, len(joined))

    def exchange(self, sent, received):
        everything = self.share(list(itertools.starmap(ctypes.string_at, sent)))
        for parts, (address, size) in zip(everything, received, strict=True):
            assert len(parts[self.rank]) == size
            ctypes.memmove(address, parts[self.rank], size)


@contextlib.contextmanager
def stand_in_gpus(count=2, **options):
    """Make the process see that many GPUs."""
    if shutil.which("g++") is None:
        pytest.skip("g++ is needed to run CUDA C on the host")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_count", lambda: count)
        patch.setattr(devices, "_open_driver", lambda number: HostDriver(number, **options))
        before = dict(devices.started)
        devices.started.clear()
        try:
            yield
            assert not any(device.driver.overruns for device in devices.started.values())
        finally:
            devices.started.clear()
            devices.started.update(before)


def installed_file(package, pattern):
    """A file of one of NVIDIA's wheels, or a skip."""
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        for path in Path(folder, package).glob(pattern):
            return path
    pytest.skip(f"NVIDIA's {package} wheel is not installed")


def check_with_nvrtc(gpu, architecture, sample):
    """Compile one in `sample` of the kernels that a stand-in has run to machine code, with no warning."""
    if not isinstance(gpu.driver, HostDriver):
        pytest.skip("a real GPU has compiled these kernels already")
    ctypes.CDLL(installed_file("cuda_nvrtc", "lib/libnvrtc-builtins.so.*"))
    nvrtc = ctypes.CDLL(installed_file("cuda_nvrtc", "lib/libnvrtc.so.*"))
    gpu.put(np.zeros(1)).copy()  # Compiles whatever is only planned.
    kernels = sorted(gpu.driver.sources.items())
    kernels = kernels if EVERYTHING else kernels[architecture == "sm_90" :: sample]
    options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
    for start in range(0, len(kernels), 200):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        source = module_source(dict(kernels[start : start + 200])).encode()
        assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
        nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        assert not status and size.value and not log.value, log.value.decode()[:3000]
