"""What the compiler asks of a back end. One that lacks this interface runs graphs primitive by primitive."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ..core.primitive import Primitive
from ..core.values import Array, Spec
from .ir import Graph, Node


class UnsupportedError(Exception):
    """There is no kernel for these operands. `node` is the one to blame, where that is known."""

    node: Node | None = None


class GraphPlan(NamedTuple):
    """`run(*inputs)` returns the outputs in order, less those at the positions in `overwritten`.

    Those are left in the memory of the inputs at the same positions.
    """

    run: Callable[..., tuple[Array, ...]]
    overwritten: frozenset[int] = frozenset()


@runtime_checkable
class GraphBackend(Protocol):
    # As `Backend.signature`.
    signature: Callable[..., Hashable | None]

    def supports(self, prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
        """Whether `prim` can be in a planned graph. If not, it is decomposed, or else runs alone."""

    def plan_graph(self, graph: Graph, args: Sequence[Array], donated: int) -> GraphPlan:
        """A plan for inputs with the signature of `args`, or `UnsupportedError`.

        Each of the first `donated` outputs may be stored over the input at the same position.
        """
