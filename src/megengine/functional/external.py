"""Parts of a graph that the user's own code runs."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.values import Spec
from tensorkiln.formats.mge.extern import ExternCall

from ..core.tensor.arguments import as_ints
from ..core.tensor.promotion import as_dtype, as_value
from ..tensor import Tensor, wrap


def extern_opr_subgraph(
    inputs: Sequence[Tensor],
    output_shapes: Sequence[Any],
    dump_name: str,
    dump_data: bytes,
    output_dtypes: Sequence[Any] | None,
) -> list[Tensor]:
    """Apply what the loader `dump_name` makes of `dump_data`; see `module.external.register_loader`.

    The outputs have these shapes and dtypes, by default float32. No gradient flows through them.
    """
    dtypes = ["float32"] * len(output_shapes) if output_dtypes is None else output_dtypes
    if not output_shapes or len(dtypes) != len(output_shapes):
        raise ArgumentError(
            f"extern_opr_subgraph: shapes {output_shapes} do not pair up with dtypes {dtypes}"
        )
    specs = tuple(
        Spec(as_ints(shape), as_dtype(dtype)) for shape, dtype in zip(output_shapes, dtypes, strict=True)
    )
    return list(map(wrap, ExternCall(dump_name, bytes(dump_data), specs)(*map(as_value, inputs))))
