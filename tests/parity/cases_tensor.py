"""The functions that make, rearrange and select from tensors, and the methods of `Tensor`."""

import copy
import pickle

import numpy as np

import megengine as mge
import megengine.functional as F
from parity.declare import case, check, raises
from parity.inputs import array, booleans, integers, normal

HALF = "float16"

# Making
for shape in 3, (2, 3), [1, 2], (), (0, 2), array([2, 3]), (array(2), 3), np.array([2, 1]):
    if not (isinstance(shape, tuple) and not shape):
        check("F.zeros", shape)
    check("F.full", shape, 2.5)
check("F.ones", (2, 3))
for dtype in "int32", "bool", HALF, np.uint8:
    check("F.ones", 2, dtype=dtype)
for value in 3, True, 2.5:
    check("F.full", (2,), value, grad=False)
check("F.full", (2,), 2.7, dtype="int32")
raises("F.zeros", (-1, 2))
for x in normal(2, 3), integers(3), booleans(2), normal(0, 2), normal(2, dtype=HALF):
    check("lambda x: (F.zeros_like(x), F.ones_like(x), F.full_like(x, 2.5))", x, grad=False)
for args in (3,), (2, 4), (4, 2), (0,):
    check("F.eye", *args)
check("F.eye", 2, dtype="int32")
for args in (
    (5,),
    (2, 7),
    (1, 9, 3),
    (5, 0, -2),
    (0, 1, 0.1),
    (0.5, 3),
    (3, 3),
    (0,),
    (array(4),),
    (-3, 3, 0.7),
):
    check("F.arange", *args)
check("F.arange", 1, 9, 2, dtype="int32")
check("lambda: [len(F.arange(a / 10, b / 10, 0.1)) for a in (-7, 0, 10) for b in range(11, 40)]")
check("F.ones", (2.5, 3.0))
check("F.broadcast_to", normal(3), (5 / 2, 3))
check("F.flatten", normal(3), 1)
check("F.cumsum", normal(), 0, grad=False)
check("lambda x: (x.astype('float32') is x, x.astype('int32') is x)", normal(3), grad=False)
check("F.arange", 100, dtype="int32")
check("F.arange", 0, 3, 0.5, dtype="int32")
for args in (0, 1, 5), (3, -2, 7), (1, 2, 1), (0, 63, 64), (array(0.0, grad=False), 2, array(3)):
    check("F.linspace", *args)
check("F.linspace", 0, 9, 4, dtype="int32")
for indexing in "xy", "ij":
    check("F.meshgrid", normal(2), normal(3), indexing=indexing, grad=False)
    check("F.meshgrid", integers(2), integers(3), integers(4), indexing=indexing)
for k in 0, 1, -2:
    check("F.diag", normal(3), k)
    check("F.diag", normal(3, 5), k)
raises("F.diag", normal(2, 2, 2))
check("F.copy", normal(2, 3))
check("F.copy", normal(3), "cpu0")

# Rearranging
for shape in (4, 6), (-1,), (2, -1, 3), [24], 24, array([6, 4]), (array(3), -1), np.array([-1, 2]):
    check("F.reshape", normal(2, 3, 4), shape)
check("F.reshape", normal(1, 1), ())
check("F.reshape", normal(0, 3), (3, 0, 2), grad=False)
check("F.reshape", normal(0, 3), (-1, 3), grad=False)
for shape in (5, 5), (-1, -1), (-1, 5), (-2, 12):
    raises("F.reshape", normal(2, 3, 4), shape)
for args in (), (1,), (1, 2), (0, -2), (2, 2), (-2,):
    check("F.flatten", normal(2, 3, 4, 2), *args)
for pattern in (2, 0, 1), [0, 1, 2], (1, "x", 0, 2):
    check("F.transpose", normal(2, 3, 4), pattern)
check("F.transpose", normal(2, 1, 4), (2, 0))
raises("F.transpose", normal(2, 3), (0, 0))
raises("F.transpose", normal(2, 3), (0, 2))
check("F.swapaxes", normal(2, 3, 4), 0, 2)
check("F.swapaxes", normal(2, 3, 4), -1, 1)
for axis in 0, 2, -1, -3, (0, 2), [3, 0], (-1, -2), (0, -1):
    check("F.expand_dims", normal(2, 3), axis)
check("F.expand_dims", normal(), 0)
raises("F.expand_dims", normal(2, 3), 4)
for axis in None, 0, -2, (0, 2), [2]:
    check("F.squeeze", normal(1, 3, 1, 2), axis, grad=axis not in (None, (0, 2)))
check("F.squeeze", normal(1, 1))
raises("F.squeeze", normal(2, 3), 0)
for shape in (2, 3), (4, 2, 3), array([2, 5]), (None, 4), [2, 1]:
    check("F.broadcast_to", normal(2, 1), shape)
check("F.broadcast_to", normal(), (2, 2))
check("F.broadcast_to", normal(1, 3), (0, 3), grad=False)
raises("F.broadcast_to", normal(2, 3), (2, 4))
raises("F.broadcast_to", normal(2, 3), (3,))

for axis in 0, 1, -1:
    check("F.concat", [normal(2, 2, 2), normal(2, 2, 2), normal(2, 2, 2)], axis)
    check("F.stack", (normal(2, 3), normal(2, 3)), axis)
check("F.concat", [normal(2, 3), normal(2, 0), normal(2, 1)], 1, grad=False)
check("F.concat", [normal(2, 3)])
check("F.concat", [normal(2), integers(3)])
check("F.concat", [normal(2, dtype=HALF), normal(3)])
check("F.concat", [booleans(2), booleans(3)])
check("F.concat", [normal(), normal()], grad=False)
check("F.stack", [normal(), normal()], grad=False)
check("F.stack", [normal(), normal(1)], -1, grad=False)
check("F.stack", [normal()])
check("F.stack", [normal(3)], 1)
check("F.stack", [normal(2), integers(2)])
raises("F.concat", [normal(2, 3), normal(2, 4)])
raises("F.concat", [normal(2, 3), normal(2, 3)], 2)
raises("F.stack", [normal(2), normal(3)])
for how, axis in (2, 0), (3, 1), (4, -1), (1, 0), ([2, 5], 1), ([1], 0), ([3, 3], 1), ([0, 7], 1):
    check("F.split", normal(4, 7), how, axis)
raises("F.split", normal(4), [3, 1])
raises("F.split", normal(4), 5)
for args in (2,), (3, 0), (2, 1), (1, 1):
    check("F.repeat", normal(2, 3), *args)
raises("F.repeat", normal(2, 3), 2, 2)
for reps in (2, 1), (2, 3), [1, 1]:
    check("F.tile", normal(2, 3), reps)
for args in (1,), (-4,), (1, 0), (7, 1), ((1, -2), (0, 1)), (2, -1):
    check("F.roll", normal(3, 5), *args)
raises("F.roll", normal(3, 5), (1, 2, 3), (0, 1))
for axis in 0, 1, -1:
    check("F.cumsum", normal(3, 4, 9), axis)
check("F.cumsum", integers(9), 0)
check("F.cumsum", normal(9, dtype=HALF), 0)
raises("F.cumsum", normal(3), 1)

# Selecting
check("F.where", booleans(3, 4), normal(3, 4), normal(3, 4))
check("F.where", booleans(3, 1), normal(4, grad=False), normal(3, 4))
check("F.where", booleans(4), integers(4), integers(4))
check("F.where", booleans(4), normal(4), integers(4))
check("F.where", booleans(9), normal(9), array([np.inf] * 9, grad=False))
check("F.where", booleans(0), normal(0), normal(0), grad=False)
raises("F.where", normal(3), normal(3), normal(3))
check("F.cond_take", booleans(3, 4), normal(3, 4))
check("F.cond_take", array([False, False]), integers(2))
raises("F.cond_take", booleans(3), normal(4))
raises("F.cond_take", integers(3), normal(3))
for axis in 0, 1, 2:
    check("F.gather", normal(3, 3, 3), axis, integers(3, 3, 3, high=3), grad=False)
check("F.gather", normal(2, 4), 1, array([[3, 0], [1, 2]]))
check("F.gather", integers(5), 0, integers(9, high=5))
raises("F.gather", normal(2, 4), 1, integers(2, high=4))
check("lambda x, i, y: F.scatter(x * 1, 1, i, y)", normal(2, 4), array([[3, 0], [1, 2]]), normal(2, 2))
check("lambda x, i, y: F.scatter(x * 1, 0, i, y)", normal(3, 2), array([[2, 0]]), normal(1, 2))
check("lambda x, i, y: (F.scatter(x, 0, i, y) is x, x)", normal(4), array([2, 0]), normal(2), grad=False)

# The constructor
for data in (
    1,
    2.5,
    True,
    [1, 2],
    [1, 2.5],
    [[True], [False]],
    [],
    (1, 2),
    range(3),
    np.float64(2),
    np.int8(3),
):
    check("mge.Tensor", data)
for dtype in "float64", "int64", "uint8", "uint16", "int16", HALF, "bool":
    check("mge.Tensor", np.array([0, 1, 2], dtype))
for dtype in "int32", "uint8", "uint16", "int16", HALF, "bool":
    check("mge.tensor", [0, 1.5, 2], dtype)
    check("lambda x, dtype: x.astype(dtype)", array([0, 1.5, 2.5, 100]), dtype, grad=False)
check("mge.Tensor", np.arange(12).reshape(3, 4).T[::-1])
check("lambda x: mge.Tensor(x) * mge.Parameter(x)", normal(3))
check("lambda x: mge.Tensor([x[0], x[1]])", normal(3), grad=False)
check("lambda x: x.astype('float16')", normal(5))
check("lambda x: x.astype('int32')", normal(9, scale=5))
raises("mge.Tensor", "text")
raises("mge.Tensor", [[1], [2, 3]])

# Methods
for x in normal(2, 3), normal(), integers(0, 3), booleans(1):
    check("lambda x: (x.shape, x.ndim, int(x.size), x.dtype, x.tolist())", x, grad=False)
for x in normal(2, 3), normal(), integers(3), booleans(2), normal(2, dtype=HALF), normal(0, 2), normal(2000):
    check("lambda x: (repr(x), str(x))", x, grad=False)
check("lambda x: repr(mge.Parameter(x))", normal(2), grad=False)
check("lambda x: (x.item(), float(x), int(x), bool(x))", array([[2.5]]), grad=False)
check("lambda x: (x.item(), list(range(x)), 'abcd'[x])", array(2))
check("lambda x: (len(x), list(x), [y.shape for y in x[0]])", normal(2, 3))
for text in "x.item()", "float(x)", "bool(x)", "len(x[0])", "list(x[0])":
    raises(f"lambda x: {text}", normal(2))
check("lambda x: (x.T, x.transpose(), x.transpose(1, 0, 2), x.transpose([2, 0, 1]))", normal(2, 3, 4))
check("lambda x: (x.reshape(6), x.reshape(3, 2), x.reshape((1, -1)), x.reshape([6, 1]))", normal(2, 3))
check("lambda x: (x.flatten(), x.flatten(1), x.flatten(0, 1))", normal(2, 3, 4))
check("lambda x: x._broadcast((2, 3))", normal(3))
check("lambda x: x.detach() * x", normal(3))
check("lambda x: (x.to('cpu0'), str(x.to('cpu0').device))", normal(3))
check("lambda x: (np.asarray(x), np.array(x, 'int32'), np.from_dlpack(x))", normal(2, 3), grad=False)
check("lambda x: (np.exp(x), type(np.exp(x)).__name__, np.concatenate([x, x]))", normal(3), grad=False)
check("lambda x: (np.sum(x), np.mean(x))", normal(3), grad=False, may_raise=True)
check("lambda x: (hasattr(x, 'requires_grad'), x.grad, x.name, x.format)", normal(3), grad=False)
raises("lambda x: setattr(x, 'requires_grad', True)", normal(3))
raises("lambda x: x.var()", normal(3))


@case
def reset_rebinds_one_handle():
    x, y = normal(3).tensor(), integers(2, 2).tensor()
    before = x.detach()
    x._reset(y)
    y += 1
    z = mge.Parameter([1.0, 2.0])
    z.set_value(np.array([3, 4, 5], "float32"))
    kept = z * 1
    z.reset_zero()
    return x, y, before, kept, z, type(z).__name__


@case
def data_is_copied():
    source = np.ones(3, "float32")
    x = mge.Tensor(source, no_cache=True)
    source[0] = 5
    return x


@case
def copies_and_pickles():
    x = mge.Parameter(normal(2, 3).numpy(), name="weight")
    clones = copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    x += 1
    return [(clone, type(clone).__name__, clone.name) for clone in clones]


@case
def tensors_hash_by_identity():
    x, y = mge.Tensor(1.0), mge.Tensor(1.0)
    return len({x, y, x}), {x: "x", y: "y"}[y]


class Boxes(mge.Tensor):
    @property
    def widths(self):
        return self[:, 2] - self[:, 0]


class Tagged(mge.Tensor):
    def __new__(cls, data, tag):
        return super().__new__(cls, data)

    def __init__(self, data, tag):
        self.tag = tag


@case
def subclasses():
    boxes, tagged = Boxes(normal(3, 4).tensor()), Tagged([1.0, 2.0], "t")
    boxes[:, 0] = 0
    boxes *= 2
    results = boxes, boxes + 1, boxes[0], F.abs(boxes), boxes.detach(), copy.deepcopy(boxes), tagged, -tagged
    return boxes.widths, tagged.tag, [(result, type(result).__name__) for result in results]
