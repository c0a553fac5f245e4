"""The order of the compiler's passes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..core.errors import TransformError
from ..core.interpreter import no_transforms
from ..core.primitive import Composite, Primitive
from ..core.values import Spec, Value
from ..graph.ir import Graph
from ..graph.rewrite import rewrite
from ..passes import algebra
from ..passes.affine import fold_affine
from ..passes.attention import fuse_attention
from ..passes.fold import fold_constants
from ..passes.integer import note_nonnegative, use_integers
from ..passes.lower import lower
from ..transforms.tracing import trace

Supports: TypeAlias = Callable[[Primitive[Any], Sequence[Spec]], bool]


def optimize(graph: Graph, supports: Supports) -> Graph:
    """An equivalent graph to run, but not to differentiate. It keeps the composites that `supports` takes."""
    with no_transforms():
        for each in passes(supports):
            graph = each(graph)
    return graph


def passes(supports: Supports) -> Iterator[Callable[[Graph], Graph]]:
    @functools.cache
    def decompose(prim: Composite[Any], specs: tuple[Spec, ...]) -> Graph | None:
        def apply(*values: Value) -> Sequence[Value]:
            result = prim.decompose(*values)
            return result if prim.multiple_results else [result]

        try:
            return None if prim.has_effects or supports(prim, specs) else trace(apply, specs)
        except TransformError:  # The decomposition reads its operands' numbers, so it runs alone.
            return None

    clean_up = (fold_constants, *algebra.RULES)
    yield use_integers
    # Use counts are exact only once equal nodes are merged, so rules that absorb nodes come later.
    yield functools.partial(rewrite, rules=clean_up)
    yield functools.partial(rewrite, rules=(fuse_attention, *clean_up))
    yield functools.partial(lower, decompose=decompose)
    yield functools.partial(rewrite, rules=clean_up)
    yield functools.partial(rewrite, rules=(fold_affine, note_nonnegative))
