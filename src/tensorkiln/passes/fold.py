"""Constant folding."""

from typing import Any

import numpy as np

from ..core.errors import TensorkilnError
from ..core.primitive import Composite, Primitive
from ..core.values import Array
from ..graph.ir import Constant, Node, Result
from ..graph.rewrite import UsedOnce, rule
from ..prims.bilinear import Bilinear

# In elements. A result that is larger than this and than its operands is better computed than kept.
_MOST_GROWTH = 1 << 20


def constant_of(node: Node) -> Array | None:
    return node.op.array if isinstance(node.op, Constant) else None


def _stored_size(array: Array) -> int:
    return int(np.prod([length for length, step in zip(array.shape, array.strides, strict=True) if step]))


@rule(Primitive, Result)
def fold_constants(node: Node, once: UsedOnce) -> Node | None:
    whole = node.args[0] if isinstance(node.op, Result) else node
    prim: Any = whole.op
    if prim.has_effects or prim.multiple_results != (whole is not node):
        return None
    arrays = [array for arg in whole.args if (array := constant_of(arg)) is not None]
    if len(arrays) < len(whole.args):
        return None
    if not prim.is_view and node.spec.size > max(_MOST_GROWTH, sum(map(_stored_size, arrays))):
        return None
    try:
        with np.errstate(all="ignore"):
            # NumPy is done with one use of a light primitive before a plan for it could be made.
            result: Any = (prim if isinstance(prim, Composite | Bilinear) else prim.reference)(*arrays)
    except TensorkilnError:  # It is raised again by the call that runs the graph.
        return None
    return Node.constant(np.asarray(result[node.op.index] if isinstance(node.op, Result) else result))
