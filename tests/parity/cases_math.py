"""Reductions, sorting, linear algebra and metrics."""

import numpy as np

import megengine.functional as F
from parity.declare import check, raises
from parity.inputs import array, booleans, integers, normal, uniform

HALF = "float16"
TIED = array([[1.0, 3, 3, 0], [2, 2, 0, 0]])

for name in "sum", "prod", "mean", "max", "min", "var", "std":
    x = uniform(2, 3, 9, low=0.5, high=1.5)
    for axis in None, 0, 1, -1, (0, 2), [1, -1]:
        check(f"F.{name}", x, axis)
    check(f"F.{name}", x, 1, keepdims=True)
    check(f"F.{name}", x, (0, 1), keepdims=True)
    check(f"F.{name}", uniform(5, low=0.5, high=1.5), 0)
    check(f"F.{name}", uniform(3, 5, low=0.5, high=1.5, dtype=HALF), 1, tol=(4e-3, "float16 input"))
    check(f"F.{name}", integers(3, 4, low=1, high=5), 1)
    raises(f"F.{name}", x, 3)
for name in "sum", "prod", "mean", "max", "min":
    check(f"F.{name}", normal(), grad=name != "mean")
    check(f"F.{name}", integers(3, 4, low=1, high=5, dtype="uint8"), 0)
    check(f"lambda x: (x.{name}(), x.{name}(1), x.{name}(axis=(0, 1), keepdims=True))", normal(2, 3, 2))
    check(f"F.{name}", booleans(3, 4), 1, may_raise=True)
for name in "sum", "prod", "mean":
    check(f"F.{name}", normal(0, 3), 0, grad=False)
    check(f"F.{name}", normal(0, 3), 1, grad=False)
check("F.sum", integers(40, low=100, high=255, dtype="uint8"))
check("F.sum", integers(40, low=100, high=127, dtype="int8"))
for name in "max", "min":
    check(f"F.{name}", TIED, 1)
    check(f"F.{name}", TIED)
    check(f"F.{name}", array([1, np.nan, 2]), grad=False)
    raises(f"F.{name}", normal(0, 3), 0)

for name in "argmax", "argmin":
    for axis in None, 0, 1, 2:
        check(f"F.{name}", normal(2, 3, 19), axis)
    check(f"F.{name}", normal(2, 3, 4), 1, keepdims=True)
    check(f"F.{name}", normal(9))
    check(f"F.{name}", TIED, 1)
    check(f"F.{name}", integers(3, 9), 1)
    check(f"F.{name}", normal(3, 9, dtype=HALF), 0)
    raises(f"F.{name}", normal(2, 3), 2)

for order in None, 1, 2, 3, 0.5, 0, np.inf, -np.inf:
    check("F.norm", normal(7), order, grad=order != 0)
    if order not in (np.inf, -np.inf):
        check("F.norm", normal(3, 7), order, 1, grad=order != 0)
check("F.norm", normal(3, 4), axis=0, keepdims=True)
check("F.norm", normal(2, 3, 4), axis=(1, 2))
check("F.norm", integers(5))
check("F.normalize", normal(7))
check("F.normalize", normal(3, 7), axis=1)
check("F.normalize", normal(2, 3, 4), 1, -1)
check("F.normalize", normal(3, 7, scale=0.01), 2, 0, eps=0.5)
check("F.nn.normalize", array([[0.0, 0], [3, 4]]), axis=1, grad=False)

for descending in False, True:
    for x in normal(19), normal(3, 9), integers(2, 9, high=9999), TIED:
        check("F.argsort", x, descending)
        check("F.sort", x, descending)
    for k in 1, 3, 9:
        check("F.topk", normal(9), k, descending)
        check("F.topk", normal(4, 9), k, descending=descending)
    check("F.topk", normal(4, 9), 3, descending, kth_only=True, grad=False)
    check("F.topk", integers(2, 9, high=9999), 3, descending)
check("F.topk", normal(9), 2)
check("F.topk", normal(2, 4), 7)
check("F.topk", normal(2, 9), -2)
check("F.topk", normal(2, 9), array(3))
check("lambda x: F.sort(F.topk(x, 4, no_sort=True)[0])[0]", normal(3, 9))

PRODUCTS = [
    ((3, 4), (4, 5)),
    ((17, 33), (33, 9)),
    ((4,), (4,)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 3, 4), (2, 4, 5)),
    ((2, 3, 2, 4), (2, 3, 4, 5)),
    ((2, 3, 2, 4), (3, 4, 5)),
]
for left, right in PRODUCTS:
    check("F.matmul", normal(*left), normal(*right))
for batch in (), (2,):
    check("F.matmul", normal(*batch, 4, 3), normal(*batch, 4, 5), transpose_a=True)
    check("F.matmul", normal(*batch, 3, 4), normal(*batch, 5, 4), transpose_b=True)
    check("F.matmul", normal(*batch, 4, 3), normal(*batch, 5, 4), True, True)
check("F.matmul", normal(3, 0), normal(0, 2), grad=False)
check("F.matmul", normal(0, 3), normal(3, 2), grad=False)
check("F.matmul", normal(3, 4, dtype=HALF), normal(4, 2, dtype=HALF), compute_mode="float32")
check("F.matmul", normal(3, 4, dtype=HALF), normal(4, 2))
check("F.matmul", integers(3, 4, dtype="int8"), integers(4, 2, dtype="int8"))
check("F.matmul", integers(3, 4), normal(4, 2))
check("lambda x, y: x @ y", normal(3, 4), normal(4, 2))
raises("F.matmul", normal(3, 4), normal(3, 4))
check("F.dot", normal(19), normal(19))
check("F.dot", normal(), normal(), grad=False)
check("F.dot", integers(5), integers(5))
raises("F.dot", normal(2, 2), normal(2, 2))
raises("F.dot", normal(2), normal(3))

check("lambda x: F.matinv(x + 4 * F.eye(3))", normal(3, 3))
check("lambda x: F.matinv(x + 4 * F.eye(4))", normal(2, 3, 4, 4))
raises("F.matinv", normal(2, 3))


def factors(x, **options):
    """Singular vectors are fixed only up to their sign."""
    u, s, vt = F.svd(x, **options)
    return F.abs(u), s, F.abs(vt)


for shape in (4, 4), (5, 3), (2, 3, 5):
    check(factors, normal(*shape), grad=False, tol=(1e-4, "an iterative method in float32"))

for name in "F.topk_accuracy", "F.metric.topk_accuracy":
    check(name, normal(20, 6), integers(20, high=6), grad=False)
    check(name, normal(20, 6), integers(20, high=6), (1, 3, 5), grad=False)
check("F.topk_accuracy", normal(20, 6), integers(20, high=6), topk=[2], grad=False)
