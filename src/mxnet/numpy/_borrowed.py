"""Functions that NumPy itself computes, on copies. They have no gradient, and take no symbols."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base import MXNetError
from ..ndarray.ndarray import NDArray
from ..ndarray.recording import modes
from ..operator_calls import OperatorMethods
from .multiarray import ndarray

NAMES = """
    allclose apply_along_axis apply_over_axes argpartition argwhere array_equal array_equiv bincount
    blackman choose compress corrcoef correlate count_nonzero cov delete diag_indices_from digitize divmod
    extract flatnonzero float_power frexp genfromtxt hamming hanning heaviside histogram
    histogram2d histogram_bin_edges histogramdd i0 insert interp intersect1d isclose isin ix_ lcm
    lexsort median min_scalar_type modf nanargmax nanargmin nancumprod nancumsum nanmax nanmedian nanmin
    nanpercentile nanprod nanquantile ndim packbits partition percentile piecewise poly polyadd polydiv
    polyfit polyint polymul polysub positive promote_types ptp quantile real resize result_type rollaxis
    roots searchsorted select set_printoptions setdiff1d setxor1d signbit size spacing take_along_axis
    tril_indices_from trim_zeros triu_indices_from union1d unique unpackbits unravel_index unwrap vander
""".split()  # noqa: SIM905
# NumPy 2 has dropped these.
RENAMED: dict[str, Callable[..., Any]] = {
    "trapz": np.trapezoid,
    "msort": lambda a: np.sort(a, axis=0),
    "in1d": lambda ar1, ar2, assume_unique=False, invert=False: np.isin(
        np.ravel(ar1), ar2, assume_unique, invert
    ),
}
_ONLY_LOOKING = "ndim", "size", "allclose", "array_equal", "unique", "argwhere", "count_nonzero"


def _to_numpy(name: str, x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_to_numpy(name, part) for part in x)
    if not isinstance(x, OperatorMethods):
        return x
    if not isinstance(x, NDArray):
        raise MXNetError(f"np.{name} works on arrays only, so a block that uses it cannot be hybridized")
    if modes.recording and x._entry is not None and x._entry[2] is not None and name not in _ONLY_LOOKING:
        raise MXNetError(f"np.{name} has no gradient; call it on x.detach()")
    return x.asnumpy()


def borrowed(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__

    def wrapper(*args: Any, ctx: Any = None, **kwargs: Any) -> Any:
        given, options = _to_numpy(name, args), {key: _to_numpy(name, x) for key, x in kwargs.items()}
        precise = name == "genfromtxt" or any(getattr(x, "dtype", None) == np.float64 for x in given)

        def back(x: Any) -> Any:
            if isinstance(x, list | tuple):
                return (list if isinstance(x, list) else tuple)(map(back, x))
            if not isinstance(x, np.ndarray | np.generic):
                return x
            return ndarray._from_host(
                x, np.float32 if x.dtype == np.float64 and not precise else x.dtype, ctx
            )

        return back(function(*given, **options))

    wrapper.__name__, wrapper.__doc__ = name, f"NumPy's `{name}`, with no gradient."
    return wrapper
