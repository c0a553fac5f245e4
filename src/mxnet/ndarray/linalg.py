"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

__all__ = [
    "det", "extractdiag", "extracttrian", "gelqf", "gemm", "gemm2", "inverse", "makediag", "maketrian",
    "potrf", "potri", "slogdet", "sumlogdiag", "syevd", "syrk", "trmm", "trsm",
]

det = ArrayFunction("_linalg_det", NDArray)
extractdiag = ArrayFunction("_linalg_extractdiag", NDArray)
extracttrian = ArrayFunction("_linalg_extracttrian", NDArray)
gelqf = ArrayFunction("_linalg_gelqf", NDArray)
gemm = ArrayFunction("_linalg_gemm", NDArray)
gemm2 = ArrayFunction("_linalg_gemm2", NDArray)
inverse = ArrayFunction("_linalg_inverse", NDArray)
makediag = ArrayFunction("_linalg_makediag", NDArray)
maketrian = ArrayFunction("_linalg_maketrian", NDArray)
potrf = ArrayFunction("_linalg_potrf", NDArray)
potri = ArrayFunction("_linalg_potri", NDArray)
slogdet = ArrayFunction("_linalg_slogdet", NDArray)
sumlogdiag = ArrayFunction("_linalg_sumlogdiag", NDArray)
syevd = ArrayFunction("_linalg_syevd", NDArray)
syrk = ArrayFunction("_linalg_syrk", NDArray)
trmm = ArrayFunction("_linalg_trmm", NDArray)
trsm = ArrayFunction("_linalg_trsm", NDArray)
