"""The slots that differ between the two layouts of `.mge` files."""

from typing import NamedTuple


class Layout(NamedTuple):
    identifier: bytes
    # Of the root table.
    operators: int
    parameter_count: int
    metadata: int
    # Of an operator. Params take two slots, the tag first.
    type_id: int
    param: int
    further_params: int
    inputs: int
    devices: int
    dtype: int
    tensors: int
    priority: int
    blobs: int
    name: int
    # Of the metadata.
    user_info: int
    optimizations: int


FBS = Layout(b"mgb1", 3, 2, 5, 0, 1, 10, 3, 4, 6, 7, 8, 9, 12, 2, 3)
FBS_V2 = Layout(b"mgv2", 2, 6, 7, 1, 3, 5, 7, 9, 10, 11, 13, 14, 2, 3, 2)
