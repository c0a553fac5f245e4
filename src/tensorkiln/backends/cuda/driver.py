"""What the back end asks of a GPU. Only the implementations of this interface touch CUDA's libraries.

Addresses are integers. Work is queued in order on one stream, and only `download` and `synchronize` wait.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from ...core.dtypes import DType
from ...core.values import Array, Shape
from ...prims.window import Window

# (blocks, threads per block, arguments). Every argument of a kernel is one 64-bit word.
Launcher: TypeAlias = Callable[[int, int, Sequence[int]], None]


class Allocation(Protocol):
    """Device memory, which is freed with this object."""

    @property
    def ptr(self) -> int: ...


class Properties(NamedTuple):
    name: str
    total_memory: int
    major: int
    minor: int


class Versions(NamedTuple):
    """As the libraries report them, and 0 for one that is missing."""

    runtime: int
    driver: int
    cudnn: int


class Gemm(NamedTuple):
    """`batch` products C = op(A) op(B), in cuBLAS's terms: matrices are column-major, and C is m by n."""

    transpose_a: bool
    transpose_b: bool
    m: int
    n: int
    k: int
    lda: int
    stride_a: int
    ldb: int
    stride_b: int
    batch: int
    dtype: DType
    tf32: bool


class Layout(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    # True for float32, whatever the problem's dtype.
    wide: bool = False


Kind: TypeAlias = Literal[
    "fprop",
    "dgrad",
    "wgrad",
    "attention",
    "batchnorm",
    "layernorm",
    "batchnorm_backward",
    "layernorm_backward",
]


class Problem(NamedTuple):
    """Work for cuDNN. `operands` end with the results, and are in the primitive's order except for norms.

    A norm takes (x, weight, bias) to (y, mean, inverse deviation), and its backward pass takes
    (gradient, x, weight, mean, inverse deviation) to the gradients of (x, weight, bias).
    """

    kind: Kind
    operands: tuple[Layout, ...]
    dtype: DType
    tf32: bool
    window: Window | None = None
    scale: float = 1.0
    eps: float | None = None


class Prepared(NamedTuple):
    """`run` takes the addresses of a problem's operands, and then that of `workspace` bytes."""

    run: Callable[[Sequence[int]], None]
    workspace: int


class Collectives(Protocol):
    """NCCL's operations. `count` is in elements, and `size` in bytes."""

    def all_reduce(self, source: int, target: int, count: int, dtype: DType) -> None: ...

    def reduce_scatter(self, source: int, target: int, count: int, dtype: DType) -> None: ...

    def broadcast(self, source: int, target: int, size: int, root: int) -> None: ...

    def all_gather(self, source: int, target: int, size: int) -> None: ...

    def exchange(self, sent: Sequence[tuple[int, int]], received: Sequence[tuple[int, int]]) -> None:
        """Send each rank, and receive from it, the bytes at an (address, size)."""


class Driver(Protocol):
    def active(self) -> AbstractContextManager[object]:
        """Make this GPU the thread's current one. Every other call happens inside."""

    def properties(self) -> Properties: ...

    def versions(self) -> Versions: ...

    def allocate(self, size: int) -> Allocation:
        """Pooled memory, or `MemoryError`."""

    def upload(self, data: Array) -> Allocation:
        """New memory with these bytes. They may be changed as soon as this returns."""

    def download(self, address: int, data: Array) -> None: ...

    def copy(self, target: int, source: int, size: int) -> None: ...

    def synchronize(self) -> None: ...

    def reserved(self) -> int:
        """The bytes that the pool holds."""

    def free_memory(self) -> int: ...

    def release(self) -> None:
        """Give the pool's unused memory back."""

    def compile(self, source: str, names: Sequence[str]) -> Mapping[str, Launcher]: ...

    def gemm(self, problem: Gemm, addresses: Sequence[int]) -> None: ...

    def prepare(self, problem: Problem) -> Prepared | None:
        """None if cuDNN is missing, or has nothing for `problem`."""

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        """Record what `queue` queues, without running it, and return a function that replays it."""

    def export(self, owner: object, address: int, shape: Shape, dtype: DType, **options: Any) -> Any:
        """A DLPack capsule on row-major memory, which keeps `owner` alive."""

    def adopt(self, tensor: Any) -> tuple[Allocation, Shape, DType]:
        """A row-major copy of an object with `__dlpack__` on this GPU."""

    def collectives(self, size: int, rank: int, share: Callable[[Any], list[Any]]) -> Collectives | None:
        """Join `size` ranks, given a way to `share` an object with all of them. None if NCCL cannot."""
