"""cuBLAS, called directly, since CuPy's wrappers refuse to run while a CUDA graph is being captured."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from ...core import dtypes
from ...core.errors import TensorkilnError
from .driver import Gemm

WORKSPACE_BYTES = 32 << 20
CONSTANTS = {
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_R_16BF": 14,
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
}
# Address, type, leading dimension, and step to the next matrix.
_MATRICES = c_void_p, c_int, c_int, c_longlong
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, *[c_int] * 5),
        *(c_void_p, *_MATRICES, *_MATRICES),
        *(c_void_p, *_MATRICES),
        *[c_int] * 3,
    ),
}
_TYPES = {
    dtypes.float32: "CUDA_R_32F",
    dtypes.float64: "CUDA_R_64F",
    dtypes.float16: "CUDA_R_16F",
    dtypes.bfloat16: "CUDA_R_16BF",
}


class Cublas:
    """A handle on one stream. With a workspace of its own, it allocates nothing during a capture."""

    def __init__(self, library: Any, stream: int, workspace: int) -> None:
        self._library, self._handle = library, c_void_p()
        for name, arguments in SIGNATURES.items():
            getattr(library, name).argtypes = arguments
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)
        self._call(
            "cublasSetMathMode", self._handle, CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        )

    def _call(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, name)(*args):
            raise TensorkilnError(f"{name} failed with cuBLAS status {status}")

    def gemm(self, p: Gemm, addresses: Sequence[int]) -> None:
        (a, b, c), kind, wide = addresses, CONSTANTS[_TYPES[p.dtype]], p.dtype == dtypes.float64
        number = ctypes.c_double if wide else ctypes.c_float
        precision = "64F" if wide else "32F_FAST_TF32" if p.tf32 and p.dtype == dtypes.float32 else "32F"
        self._call(
            "cublasGemmStridedBatchedEx",
            self._handle,
            *[
                CONSTANTS["CUBLAS_OP_T" if turned else "CUBLAS_OP_N"]
                for turned in (p.transpose_a, p.transpose_b)
            ],
            *(p.m, p.n, p.k),
            *(ctypes.byref(number(1)), a, kind, p.lda, p.stride_a, b, kind, p.ldb, p.stride_b),
            *(ctypes.byref(number(0)), c, kind, p.m, p.m * p.n),
            *(p.batch, CONSTANTS[f"CUBLAS_COMPUTE_{precision}"], CONSTANTS["CUBLAS_GEMM_DEFAULT"]),
        )
