"""Reading and assigning through brackets."""

import numpy as np

import megengine as mge
import megengine.functional as F
from parity.declare import case, check, raises
from parity.inputs import array, booleans, integers, normal

T = mge.Tensor
MASK = np.arange(60).reshape(3, 4, 5) % 3 == 1
INDICES = """
    1 | -1 | 1, 2 | 1, 2, 3 | np.int64(1) | T(1) | : | 1: | :-1 | ::2 | ::-1 | 2:0:-1 | 1:9 | T(1):T(3)
    :, 1 | :, 1:3, ::-2 | ... | ..., 1 | 1, ..., 2 | None | :, None | ..., None | None, 1, None, 2:
    [2, 0] | [-1, 0] | np.array([2, 0]) | T([2, 0]) | T([[0, 1]]) | :, [3, 1] | ..., T([4, 0])
    [0, 2], [1, 3] | [0, 2], :, [1, 3] | :, [0, 2], [1, 3] | 1, [0, 2] | [0, 2], 1
    [0, 2], 1:3 | 1:, [0, 2], ::2
    T([[0], [2]]), T([1, 3]) | [0, 1], [1, 2], [2, 3] | 1, :, [0, 2] | [0, 2], None | T([1])
    MASK | T(MASK) | T(MASK[:, :, 0]) | T(MASK[:, 0, 0]) | :, T(MASK[0])
    ..., T(MASK[0, 0]) | 1, T(MASK[0, :, 0])
    T(MASK[:, 0, 0]), 1:3 | [True, False, True]
"""


def assign(x, index, value):
    y = x * 1
    y[index] = value
    return y


for line in INDICES.strip().splitlines():
    for index in map(str.strip, line.split("|")):
        check(f"lambda x: x[{index}]", normal(3, 4, 5))
        if "None" in index or index == "...":  # Assigning through these changes the original's shape.
            continue
        check(f"lambda x: assign(x, np.s_[{index}], 2.5)", normal(3, 4, 5))
        check(f"lambda x, y: assign(x, np.s_[{index}], y[{index}])", normal(3, 4, 5), normal(3, 4, 5))
for index in "2:2", "5:", ":, 3:1", "T(np.zeros(3, bool))", "T(np.zeros(0, 'int32'))":
    check(f"lambda x: x[{index}]", normal(3, 4), grad=False)
    check(f"lambda x: assign(x, np.s_[{index}], 1)", normal(3, 4), grad=False)
for x in integers(4, 3), booleans(4, 3), normal(4, 3, dtype="float16"), integers(4, 3, dtype="uint8"):
    check("lambda x: (x[1], x[::-1, 1:], x[[3, 0]], x[T([True, False, True, True])])", x, grad=False)
check("lambda x, i: x[i]", normal(4, 3), integers(2, 9, high=4))
check("lambda x: x[x > 0]", normal(4, 3))
check("lambda x: x[F.arange(4, dtype='int32'), F.argmax(x, 1)]", normal(4, 3))
check("lambda x: x[None]", normal(), grad=False)
check("lambda x: x[1:]", normal(0, 3), grad=False)

for index, shape in (
    ("1", (5,)),
    ("1", (4, 1)),
    (":, 1:3", (2, 5)),
    ("[2, 0]", (5,)),
    ("...", (3, 4, 5)),
    ("...", (1, 4, 5)),
    ("...", (2,)),
    ("1, 2, 3", (1,)),
):
    check(f"lambda x, y: assign(x, np.s_[{index}], y) * 2", normal(3, 4, 5), normal(*shape))
check("lambda x, y: assign(x, ..., y)", normal(2), integers(2), grad=False)
check("lambda x: assign(x, ..., [1, 2, 3])", normal(2), grad=False)
check("lambda x, y: assign(x, 0, y)", normal(2, 3), integers(3))
check("lambda x, y: assign(x, 0, y)", integers(2, 3), normal(3, scale=5), grad=False)
check("lambda x: assign(x, 0, 2.7)", integers(3))
check("lambda x: assign(x, 0, [1, 2, 3])", normal(2, 3))
check("lambda x: assign(x, np.s_[:, 0], np.arange(2))", normal(2, 3))
check("lambda x: assign(x, x < 0, 0)", normal(4, 3))
check("lambda x, y: assign(x, x < 0, y)", normal(4, 3), normal())
check("lambda x, y: assign(x, [1, 1], y)", normal(3), array([5.0, 6.0]), grad=False)

for index in "7", "-4", "0, 0, 0", "..., ...", "1.5", "T([0.5])", "[0, 1], [0, 1, 2]", "'a'":
    raises(f"lambda x: x[{index}]", normal(3, 4))
raises("lambda x, y: assign(x, 0, y)", normal(2, 3), normal(2))
raises("lambda x, y: assign(x, [0, 1], y)", normal(2, 3), normal(3, 3))


@case
def slices_are_not_views():
    x = normal(3, 4).tensor()
    row, whole = x[0], x[:]
    row[1] = 7
    x[2] = 9
    x[1][0] = 5
    return x, row, whole


@case
def augmented_assignment():
    x = normal(3, 4).tensor()
    x[1] += 1
    x[:, ::2] *= 2
    x[[0, 0, 2]] -= 1
    x[x > 0] /= 4
    return x


@case
def overlapping_source_and_target():
    x = F.arange(6)
    x[1:] = x[:-1]
    x[::-1] = x
    x[0], x[5] = x[5], x[0]
    return x


@case
def filling_a_constant_under_a_manager():
    w, out = normal(3).tensor(), F.zeros((3, 3))
    with mge.autodiff.GradManager().attach(w) as manager:
        for row in range(3):
            out[row, row:] = w[row:] * out.sum() + w[row]
        manager.backward((out * out).sum())
    return out, w.grad
