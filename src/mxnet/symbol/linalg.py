"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .symbol import Symbol

__all__ = [
    "det", "extractdiag", "extracttrian", "gelqf", "gemm", "gemm2", "inverse", "makediag", "maketrian",
    "potrf", "potri", "slogdet", "sumlogdiag", "syevd", "syrk", "trmm", "trsm",
]

det = SymbolFunction("_linalg_det", Symbol)
extractdiag = SymbolFunction("_linalg_extractdiag", Symbol)
extracttrian = SymbolFunction("_linalg_extracttrian", Symbol)
gelqf = SymbolFunction("_linalg_gelqf", Symbol)
gemm = SymbolFunction("_linalg_gemm", Symbol)
gemm2 = SymbolFunction("_linalg_gemm2", Symbol)
inverse = SymbolFunction("_linalg_inverse", Symbol)
makediag = SymbolFunction("_linalg_makediag", Symbol)
maketrian = SymbolFunction("_linalg_maketrian", Symbol)
potrf = SymbolFunction("_linalg_potrf", Symbol)
potri = SymbolFunction("_linalg_potri", Symbol)
slogdet = SymbolFunction("_linalg_slogdet", Symbol)
sumlogdiag = SymbolFunction("_linalg_sumlogdiag", Symbol)
syevd = SymbolFunction("_linalg_syevd", Symbol)
syrk = SymbolFunction("_linalg_syrk", Symbol)
trmm = SymbolFunction("_linalg_trmm", Symbol)
trsm = SymbolFunction("_linalg_trsm", Symbol)
