"""The built-in operators and their parameters. `core.ops.rules` says what each computes.

Pickles name this module, so it also lists those of `layer_ops`.
"""

# ruff: noqa: N815

from collections.abc import Sequence
from typing import Any

from ...functional.debug_param import Strategy
from . import choices
from .layer_ops import *  # noqa: F403
from .opdef import NO_LIMIT
from .opdef import OpDef as OpDef

# What an `axis` holds when a reduction covers all axes, and when no axis is meant.
EVERY_AXIS = 2**31 - 1
NO_AXIS = 7

# Elementwise and reducing


class Elemwise(OpDef):
    Mode = choices.ElemwiseMode
    mode: Any = Mode.RELU

    def __repr__(self) -> str:
        return str(self.mode.name)


class ElemwiseMultiType(OpDef):
    Mode = choices.MultiTypeMode
    mode: Any = Mode.FUSE_MUL_ADD3_INT16x32x32x32
    dtype: Any = None


class TypeCvt(OpDef):
    dtype: Any = None


class Identity(OpDef):
    pass


class Copy(OpDef):
    comp_node: Any = None


class InplaceAdd(OpDef):
    pass


class MaskedFill(OpDef):
    value: float = 0.0


class AssertEqual(OpDef):
    maxerr: float = 1e-4
    verbose: bool = False


class CheckNonFinite(OpDef):
    scale: float = 1.0


class Reduce(OpDef):
    Mode = choices.ReduceMode
    DataType = choices.ReduceDataType
    mode: Any = Mode.SUM
    axis: int = EVERY_AXIS
    data_type: Any = DataType.DEFAULT
    keepdim: bool = True


class Argmax(OpDef):
    axis: int = 0


class Argmin(OpDef):
    axis: int = 0


class Argsort(OpDef):
    Order = choices.SortOrder
    order: Any = Order.ASCENDING


class TopK(OpDef):
    Mode = choices.TopKMode
    mode: Any = Mode.KTH_ONLY


class Cumsum(OpDef):
    axis: int = EVERY_AXIS
    exclusive: bool = True
    reverse: bool = False


class Softmax(OpDef):
    axis: int = -1


# Linear algebra


class Dot(OpDef):
    pass


class _MatrixMulParameters(OpDef):
    ComputeMode = choices.Accumulation
    Format = choices.MatrixLayout
    Strategy = Strategy
    transposeA: bool = False
    transposeB: bool = False
    compute_mode: Any = ComputeMode.DEFAULT
    format: Any = Format.DEFAULT
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT
    dimA: int = 0
    dimB: int = 0


class MatrixMul(_MatrixMulParameters):
    pass


class BatchedMatrixMul(_MatrixMulParameters):
    pass


class MatrixInverse(OpDef):
    pass


class SVD(OpDef):
    full_matrices: bool = False
    compute_uv: bool = True


# Making and rearranging


class Fill(OpDef):
    value: float = 0.0
    dtype: Any = None
    comp_node: Any = None


class FillLike(OpDef):
    value: float = 0.0
    comp_node: Any = None


class Eye(OpDef):
    k: int = 0
    dtype: Any = "float32"
    comp_node: Any = None


class Linspace(OpDef):
    endpoint: bool = True
    comp_node: Any = None


class MeshGrid(OpDef):
    indexing: str = ""


class Diag(OpDef):
    k: int = 0


class GetVarShape(OpDef):
    axis: int = NO_AXIS


class Reshape(OpDef):
    axis: int = NO_AXIS
    shape: Sequence[Any] = ()


class Broadcast(OpDef):
    shape: Sequence[Any] = ()


class AddAxis(OpDef):
    axis: Sequence[Any] = ()


class RemoveAxis(OpDef):
    axis: Sequence[Any] = ()


class Dimshuffle(OpDef):
    pattern: Sequence[Any] = ()


class Concat(OpDef):
    axis: int = 0
    comp_node: Any = None


class Stack(OpDef):
    axis: int = 0
    comp_node: Any = None


class Split(OpDef):
    axis: int = 0
    nsections: int = 0


class Padding(OpDef):
    PaddingMode = choices.PadMode
    front_offset_dim0: int = 0
    front_offset_dim1: int = 0
    front_offset_dim2: int = 0
    front_offset_dim3: int = 0
    front_offset_dim4: int = 0
    front_offset_dim5: int = 0
    front_offset_dim6: int = 0
    back_offset_dim0: int = 0
    back_offset_dim1: int = 0
    back_offset_dim2: int = 0
    back_offset_dim3: int = 0
    back_offset_dim4: int = 0
    back_offset_dim5: int = 0
    back_offset_dim6: int = 0
    padding_val: float = 0.0
    padding_mode: Any = PaddingMode.CONSTANT


class PixelShuffle(OpDef):
    factor: int = 0


# Indexing. An item is (axis, has a start, has a stop, has a step, has an index); inputs give those in turn.


class Subtensor(OpDef):
    items: Sequence[Any] = ()
    slice_items: Sequence[Any] = ()


class SetSubtensor(OpDef):
    items: Sequence[Any] = ()


class IncrSubtensor(OpDef):
    items: Sequence[Any] = ()


class IndexingMultiAxisVec(OpDef):
    items: Sequence[Any] = ()


class IndexingSetMultiAxisVec(OpDef):
    items: Sequence[Any] = ()


class IndexingIncrMultiAxisVec(OpDef):
    items: Sequence[Any] = ()


class IndexingOneHot(OpDef):
    axis: int = 0
    ndim: int = 0


class IndexingSetOneHot(OpDef):
    axis: int = 0
    ndim: int = 0


class CondTake(OpDef):
    pass


# Random numbers


class UniformRNG(OpDef):
    seed: int = 0
    dtype: Any = "float32"
    handle: int = 0


class GaussianRNG(OpDef):
    seed: int = 0
    mean: float = 0.0
    std: float = 1.0
    dtype: Any = "float32"
    handle: int = 0


class PermutationRNG(OpDef):
    seed: int = 0
    dtype: Any = "int32"
    handle: int = 0


class GammaRNG(OpDef):
    seed: int = 0
    handle: int = 0


class BetaRNG(OpDef):
    seed: int = 0
    handle: int = 0


class PoissonRNG(OpDef):
    seed: int = 0
    handle: int = 0


class ShuffleRNG(OpDef):
    seed: int = 0
    handle: int = 0


class Dropout(OpDef):
    drop_prob: float = 0.0
    seed: int = 0
    handle: int = 0
