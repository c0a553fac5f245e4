"""The NumPy back end: the definition of every primitive, and the fallback for the others."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..core.backend import Plan
from ..core.dtypes import DType
from ..core.primitive import Composite, Primitive
from ..core.values import Array, Shape
from ..prims.slicing import Update


def _signature(*args: Any) -> Hashable | None:
    for arg in args:
        if type(arg) is not np.ndarray:
            return None
    return tuple([(arg.shape, arg.dtype) for arg in args])


class ReferenceBackend:
    name = "reference"

    def __init__(self) -> None:
        self.signature = _signature

    def plan(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan:
        if isinstance(prim, Composite):
            return prim.decompose
        # Infinities and NaN are results like any other, not occasions for warnings.
        return prim.reference if prim.is_view else np.errstate(all="ignore")(prim.reference)

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan | None:
        return np.errstate(all="ignore")(prim.write) if isinstance(prim, Update) else None

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return np.empty(shape, dtype)
