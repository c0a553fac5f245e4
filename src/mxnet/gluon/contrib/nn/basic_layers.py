"""Parallel branches, sparse embeddings and pixel shuffles."""

from collections.abc import Sequence
from typing import Any

from .... import ndarray
from ..._classic import classic
from ...block import Block, HybridBlock
from ...nn.basic_layers import BatchNorm, HybridSequential, Sequential
from ...nn.conv_layers import per_axis

__all__ = [
    "Concurrent", "HybridConcurrent", "Identity", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D",
    "SparseEmbedding", "SyncBatchNorm",
]  # fmt: skip


@classic
def _joined(F: Any, parts: list[Any], axis: int) -> Any:
    return F.concat(*parts, dim=axis)


class Concurrent(Sequential):
    """Gives the input to each of its blocks, and joins their outputs along `axis`."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return _joined(ndarray, [block(x) for block in self], self.axis)


class HybridConcurrent(HybridSequential):
    """Gives the input to each of its hybrid blocks, and joins their outputs along `axis`."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return _joined(F, [block(x) for block in self], self.axis)


class Identity(HybridBlock):
    """Returns its input."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SparseEmbedding(Block):
    """An embedding whose table and gradient are both row-sparse."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype, "sparse_grad": True}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            grad_stype="row_sparse",
            stype="row_sparse",
        )

    def forward(self, x: Any) -> Any:
        return ndarray.Embedding(x, self.weight.row_sparse_data(x), **self._kwargs)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(type(self).__name__, **self._kwargs)


class SyncBatchNorm(BatchNorm):
    """Batch normalization for a network on `num_devices` devices."""

    def __init__(
        self, in_channels: int = 0, num_devices: int | None = None, momentum: float = 0.9,
        epsilon: float = 1e-5, center: bool = True, scale: bool = True, use_global_stats: bool = False,
        beta_initializer: Any = "zeros", gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros", running_variance_initializer: Any = "ones", **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            1, momentum, epsilon, center, scale, use_global_stats, beta_initializer, gamma_initializer,
            running_mean_initializer, running_variance_initializer, in_channels, **kwargs,
        )  # fmt: skip
        del self._kwargs["axis"]
        self._kwargs.update(ndev=num_devices or 1, key=self.prefix)

    def _operator(self, F: Any) -> Any:
        return F.contrib.SyncBatchNorm


class _PixelShuffle(HybridBlock):
    """Moves `factor` channels for each axis into that axis."""

    _rank: int

    def __init__(self, factor: int | Sequence[int]) -> None:
        super().__init__()
        self._factors = per_axis(factor, self._rank)

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # One factor at a time leaves the channels for its axis, so that no array has more than six axes.
        rank = self._rank
        for axis in reversed(range(rank)):
            x = F.reshape(x, shape=(0, -4, -1, self._factors[axis], -2))
            x = F.transpose(x, axes=(0, 1, *range(3, 4 + axis), 2, *range(4 + axis, 3 + rank)))
            x = F.reshape(x, shape=(*[0] * (2 + axis), -3, *[0] * (rank - 1 - axis)))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """(N, C * f, W) to (N, C, W * f)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """(N, C * f1 * f2, H, W) to (N, C, H * f1, W * f2)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """(N, C * f1 * f2 * f3, D, H, W) to (N, C, D * f1, H * f2, W * f3)."""

    _rank = 3
