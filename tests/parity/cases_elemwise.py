"""Elementwise functions and operators, and the promotion of dtypes."""

import numpy as np

import megengine as mge
import megengine.functional as F
from parity.declare import case, check, check_module, raises
from parity.inputs import array, booleans, integers, normal, uniform

HALF = "float16"
SPECIAL = array([-np.inf, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, np.inf, np.nan])

DOMAINS = {
    (-4, 4): "abs neg square exp expm1 sin cos atan sinh cosh tanh asinh floor ceil round sign",
    (0.1, 9): "sqrt log log1p",
    (-0.9, 0.9): "asin acos atanh tan",
    (1.1, 9): "acosh",
}
for (low, high), names in DOMAINS.items():
    for name in names.split():
        check(f"F.{name}", uniform(3, 19, low=low, high=high))
        # Some of the original's gradients have the wrong dtype or rank here.
        grad = name not in ("square", "sqrt", "log1p")
        check(f"F.{name}", uniform(low=low, high=high), grad=grad)
        if name != "atan":
            check(f"F.{name}", uniform(2, 5, low=low, high=high, dtype=HALF), grad=grad)
        check(f"F.{name}", normal(0, 3), grad=False)
        if name not in ("sin", "cos", "sign"):
            check(f"F.{name}", SPECIAL, grad=False)
for name in "abs", "neg", "square", "sqrt", "exp", "log", "sin", "floor", "ceil", "round", "sign", "tanh":
    check(f"F.{name}", integers(7, low=1))
for name in "abs", "neg", "square", "sign":
    check(f"F.{name}", integers(7, low=-9, dtype="int8"))
    check(f"F.{name}", array([-1.0, 0, 1]))
check("F.exp", 1.5)
check("F.abs", np.float32([-1, 2]))
for name in "isnan", "isinf":
    check(f"F.{name}", SPECIAL)
    check(f"F.{name}", array([np.inf, np.nan, 1], HALF))

ARITHMETIC = "add", "sub", "mul", "div", "maximum", "minimum"
COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
for name in (*ARITHMETIC, "atan2", "logaddexp", "mod", "pow"):
    x = uniform(2, 3, 9, low=0.5, high=4) if name == "pow" else normal(2, 3, 9, scale=3)
    for shape in (2, 3, 9), (3, 1), (), (4, 1, 1, 9):
        check(f"F.{name}", x, uniform(*shape, low=0.5, high=3), grad=name != "mod")
    check(f"F.{name}", x, 1.5, grad=name != "mod")
    check(f"F.{name}", 2, uniform(5, low=0.5, high=3), grad=name != "mod")
    check(f"F.{name}", *[uniform(7, low=0.5, high=3, dtype=HALF)] * 2, grad=name not in ("mod", "div", "pow"))
    check(f"F.{name}", normal(0, 3), normal(3), grad=False)
for name in (*ARITHMETIC, "floor_div", "mod"):
    check(f"F.{name}", integers(4, 5, low=-20, high=20), integers(5, low=1))
    check(f"F.{name}", integers(9, low=-20, high=20), -3)
    check(f"F.{name}", integers(9, high=255, dtype="uint8"), integers(9, low=1, high=255, dtype="uint8"))
check("F.floor_div", normal(20, scale=5), uniform(20, low=0.5, high=2), grad=False)
check("F.floor_div", normal(20, scale=5), -2, grad=False)
for name in "maximum", "minimum":
    check(f"F.{name}", array([1.0, 2, 3]), array([3.0, 2, 1]))
    check(f"F.{name}", array([-1.0, 0, 1]), 0)
    check(f"F.{name}", 0, array([-1.0, 0, 1]))
for exponent in 0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5:
    check("F.pow", uniform(9, low=0.3, high=3), exponent)
check("F.pow", normal(9), 2)
check("F.pow", normal(9), 3)
check("F.pow", integers(9), 2)
check("F.pow", integers(9, low=1), integers(9, high=3))
check("F.logaddexp", array([100.0, -100, 0]), array([99.0, -101, 200]))
check("F.div", array([1.0, -1, 0]), 0, grad=False)
for name in COMPARISONS:
    check(f"F.{name}", integers(4, 9, high=3), integers(9, high=3))
    check(f"F.{name}", integers(9, high=3, dtype="float32"), 1)
    check(f"F.{name}", integers(9, high=3), 1.5)
    check(f"F.{name}", SPECIAL, SPECIAL)
check("F.equal", booleans(9), booleans(9))
for name in "logical_and", "logical_or", "logical_xor":
    check(f"F.{name}", booleans(3, 9), booleans(9))
check("F.logical_not", booleans(3, 9))
raises("F.logical_and", normal(3), normal(3))
raises("F.logical_not", normal(3))
raises("F.logical_not", integers(3))
raises("F.logical_or", integers(3), integers(3))
check("F.logical_and", booleans(9), True)
for name in "left_shift", "right_shift":
    check(f"F.{name}", integers(9, low=-99, high=99), integers(9, high=8))
    check(f"F.{name}", integers(9, high=255, dtype="uint8"), 3)
    raises(f"F.{name}", normal(3), 1)
raises("F.add", normal(2, 3), normal(2))

check("F.clip", normal(3, 9), -0.5, 0.5)
check("F.clip", array([-2.0, -1, 0, 1, 2]), -1, 1)
check("F.clip", array([-2.0, -1, 0, 1, 2]), lower=0)
check("F.clip", array([-2.0, -1, 0, 1, 2]), upper=0)
check("F.clip", normal(4, 9), uniform(9, low=-1, high=0), uniform(4, 1))
check("F.clip", integers(9), 2, 6)
check("F.clip", integers(9), 2.5, 6.5)
check("F.clip", integers(9, high=255, dtype="uint8"), 10, 200)
check("F.clip", normal(9, dtype=HALF), 0, 1)
raises("F.clip", normal(3))

# Operators
for symbol in "+", "-", "*", "/", "**", "<", "<=", ">", ">=", "==", "!=", "//", "%":
    x, grad = uniform(2, 5, low=0.5, high=3), symbol not in ("//", "%")
    check(f"lambda x, y: x {symbol} y", x, uniform(5, low=0.5, high=3), grad=grad)
    check(f"lambda x: (x {symbol} 2, 2.5 {symbol} x)", x, grad=grad)
    check(
        f"lambda x: (x {symbol} np.int32([1, 2, 3, 4, 5]), np.ones(5, 'float32') {symbol} x)", x, grad=False
    )
    check(f"lambda x: (x {symbol} np.float32(2), np.int32(2) {symbol} x)", x, grad=False)
    check(f"lambda x: (x {symbol} 2, 7 {symbol} x)", integers(5, low=1, high=5))
for symbol in "&", "|", "^":
    check(f"lambda x, y: x {symbol} y", booleans(9), booleans(9))
check("lambda x: (x << 2, 1 << x, x >> 1, 99 >> x)", integers(9))
check("lambda x: (-x, +x, abs(x))", normal(9))
check("lambda x: ~x", booleans(9))
check("lambda x: round(x)", normal(9, scale=4), grad=False)
check("lambda x: x + [1, 2, 3]", normal(3))


@case
def in_place_operators_rebind_only_their_own_tensor():
    x = normal(2, 3).tensor()
    same, other, view = x, mge.Tensor(x), x[0]
    x += 1
    x *= normal(3).tensor(1)
    x -= 0.5
    x /= 2
    x **= 2
    x @= normal(3, 4).tensor(2)
    return same is x, x, other, view


@case
def in_place_operators_may_change_shape_and_dtype():
    x, y, z = integers(3).tensor(), integers(3).tensor(1), integers(6, high=99).tensor(2)
    x += normal(2, 3).tensor()
    y /= 2
    z //= 3
    z %= 7
    z <<= 3
    z >>= 1
    mask = z > 8
    mask &= z < 20
    mask |= z == 0
    mask ^= z == 4
    return x, y, z, mask


# Promotion
DTYPES = "bool", "int8", "uint8", "int16", "int32", HALF, "float32"
for first in DTYPES:
    for second in DTYPES[DTYPES.index(first) + 1 :]:
        if not ("uint8" in (first, second) and "int" in first and "int" in second):
            check("F.add", integers(3, high=2, dtype=first), integers(3, high=2, dtype=second), grad=False)
    check("lambda x: (x * 2, x * 2.5, x / 2)", integers(3, high=2, dtype=first), grad=False)
    check("lambda x: x + np.ones(3, 'float32')", integers(3, high=2, dtype=first), grad=False)
check("F.mul", normal(4, dtype=HALF), normal(4))
check("F.mul", normal(4), booleans(4))
check("lambda x: 1 - x", booleans(4))
check("lambda x: x + 200", integers(4, low=100, high=255, dtype="uint8"))
check("F.add", 1, 2)
check("F.add", 1, 2.5)

check_module("M.Elemwise('add')", normal(2, 3), normal(3))
check_module("M.Elemwise('FUSE_ADD_RELU')", normal(2, 3), normal(2, 3))
check_module("M.Elemwise('h_swish')", normal(9, scale=3))
check_module("M.Elemwise('true_div')", integers(4), integers(4, low=1))

# Complex numbers
check("lambda x, y: F.complex(x, y).numpy().view('float32')", normal(2, 3), normal(2, 3), grad=False)
check("lambda x, y: (F.real(F.polar(x, y)), F.imag(F.polar(x, y)))", normal(5), normal(5))


@case
def complex_arithmetic():
    a, b, c, d = (normal(2, 3).tensor(seed) for seed in range(4))
    z, w = F.complex(a, b), F.complex(c, d)
    results = z + w, z - w, z * w, -z, z[1:], z.reshape(3, 2)
    return [(F.real(result), F.imag(result), result.shape, result.dtype) for result in results]
