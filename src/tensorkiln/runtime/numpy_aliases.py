"""Names that NumPy 1 had and old programs use. Nothing here runs unless the user asks for it."""

import math
from typing import Any

import numpy as np


def _as_float_array(a: Any, dtype: Any = np.float64) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def restore_numpy_aliases() -> None:
    """Put `np.int`, `np.float` and other removed aliases back into NumPy, for the whole process.

    Setting `TENSORKILN_NUMPY_ALIASES=1` does this when Tensorkiln is imported. Existing names are kept.
    """
    aliases = {
        **{kind.__name__: kind for kind in (int, float, complex, object, str)},
        **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], math.inf),
        **dict.fromkeys(["NaN", "NAN"], math.nan),
        "NINF": -math.inf,
        "unicode": str,
        "bool8": np.bool_,
        "int0": np.intp,
        "float_": np.float64,
        "complex_": np.complex128,
        "string_": np.bytes_,
        "unicode_": np.str_,
        "alltrue": np.all,
        "sometrue": np.any,
        "product": np.prod,
        "cumproduct": np.cumprod,
        "round_": np.round,
        "row_stack": np.vstack,
        "trapz": np.trapezoid,
        "mat": np.asmatrix,
        "math": math,
        "asfarray": _as_float_array,
        "asscalar": lambda a: a.item(),
    }
    for name, value in aliases.items():
        vars(np).setdefault(name, value)
