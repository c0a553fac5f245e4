"""Gradient managers, custom functions and random tensors."""

import numpy as np

import megengine as mge
import megengine.functional as F
from megengine.autodiff import Function, GradManager
from megengine.autodiff.grad_manager import get_backwarding_grad_manager
from parity.declare import case, check, raises
from parity.inputs import integers, normal


def tensors(count):
    return [normal(3).tensor(seed) for seed in range(count)]


@case
def gradients_accumulate():
    x, unused = tensors(2)
    manager = GradManager().attach([x, unused])
    for _ in range(2):
        with manager:
            manager.backward((x * x).sum())
    return x.grad, unused.grad, len(manager.attached_tensors())


@case
def seeds():
    x, y = tensors(2)
    manager, found = GradManager().attach(x), []
    for run in (
        lambda: manager.backward(x * y),
        lambda: manager.backward(x * x, y),
        lambda: manager.backward([x * 2, x * x], [y, y * 3]),
        lambda: manager.backward([(x * y).sum(), (x * x).sum()]),
        lambda: manager.backward(y * 2),
        lambda: manager.backward(),
    ):
        x.grad = None
        manager.record()
        run()
        found.append(x.grad)
    return found


@case
def attaching_while_recording():
    x, w = tensors(2)
    with GradManager().attach(w) as manager:
        early = x * w
        manager.attach([x, early])
        manager.backward((early * x).sum())
    return x.grad, w.grad, early.grad


@case
def only_the_recording_counts():
    (x,) = tensors(1)
    manager = GradManager().attach(x)
    before = x * x
    with manager:
        stale = x * 3
    with manager:
        manager.backward((before * stale * x).sum())
    return x.grad


@case
def changing_an_input_after_its_use():
    x, y = tensors(2)
    with GradManager().attach(x) as manager:
        out = x * y
        y += 1
        out += x
        out *= out
        manager.backward(out.sum())
    return x.grad


@case
def callbacks_run_in_order():
    x, y = tensors(2)
    seen, manager = [], GradManager()

    def double(tensor, grad):
        seen.append((tensor is x, get_backwarding_grad_manager() is manager))
        return grad * 2

    manager.attach(x, callbacks=[double, lambda tensor, grad: grad + 1]).attach(y)
    manager.attach(x, lambda tensor, grad: grad * tensor)
    with manager:
        manager.backward((x * y + x).sum())
    return x.grad, y.grad, seen, get_backwarding_grad_manager()


@case
def second_derivative():
    (x,) = tensors(1)
    outer, inner = GradManager().attach(x), GradManager().attach(x)
    with outer:
        with inner:
            inner.backward(F.sin(x * x).sum())
        first, x.grad = x.grad, None
        outer.backward((first * first).sum())
    return first, x.grad


@case
def gradient_penalty():
    x, w = normal(4, 3).tensor(), normal(2, 3).tensor(1)
    with GradManager().attach(w) as outer:
        with GradManager().attach(x) as inner:
            inner.backward(F.tanh(F.matmul(x, w, transpose_b=True)).sum())
        outer.backward(((F.norm(x.grad, axis=1) - 1) ** 2).mean())
    return x.grad, w.grad


@case
def managers_that_overlap():
    x, y = tensors(2)
    first, second = GradManager().attach(x), GradManager().attach(y)
    first.record()
    a = x * y
    second.record()
    b = a * y
    first.backward(b.sum())
    second.backward((b * y).sum())
    return x.grad, y.grad


@case
def a_group_of_managers():
    x, y = tensors(2)
    first, second = GradManager().attach(x), GradManager().attach(y)
    with first | second:
        out = x * y * y
        first.backward(out.sum())
        second.backward((out * 2).sum())
    return x.grad, y.grad


def record_twice():
    with GradManager() as manager:
        manager.record()


def backward_twice(x):
    with GradManager().attach(x) as manager:
        y = x.sum()
        manager.backward(y)
        manager.backward(y)


raises(record_twice)
raises(backward_twice, normal(3))
raises("lambda x: GradManager().attach(x).backward(x)", normal(3))
raises("GradManager().attach", [np.ones(3)])


class Sigmoid(Function):
    def forward(self, x):
        self.y = 1 / (1 + F.exp(-x))
        return self.y

    def backward(self, dy):
        return dy * self.y * (1 - self.y)


class RoundThrough(Function):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return F.round(x * self.scale)

    def backward(self, dy):
        return dy


class SumAndProduct(Function):
    def forward(self, x, y):
        self.saved = x, y
        return x + y, x * y

    def backward(self, by_sum, by_product):
        x, y = self.saved
        if by_sum is None:
            return by_product * y * 7, None
        return by_sum + by_product * y, by_sum + by_product * x


class ThroughNumPy(Function):
    def forward(self, x, index):
        self.index = index
        return mge.Tensor(x.numpy()[index.numpy()])

    def backward(self, dy):
        return mge.Tensor(np.bincount(self.index.numpy(), dy.numpy(), 4)), None


class Cube(Function):
    def forward(self, x):
        self.x = x
        return x**3

    def backward(self, dy):
        return dy * 3 * self.x**2


class Counting(Function):
    """Changes an input, returns a list, and leaves out the last gradient."""

    def forward(self, x, calls):
        calls += len(type(x).__name__) + x.bonus
        return [x * 2]

    def backward(self, dy):
        return dy * 5


def twice_through(function, x):
    with GradManager().attach(x) as outer:
        with GradManager().attach(x) as inner:
            inner.backward(function(x) ** 2)
        slope, x.grad = x.grad, None
        outer.backward(slope * slope)
    return slope, x.grad


@case
def a_function_sees_its_own_inputs():
    x, calls = mge.Parameter([1.0, 2.0]), mge.Tensor(0)
    x.bonus = 100
    with GradManager().attach(x) as manager:
        out = Counting()(x, calls)
        manager.backward(out[0].sum(), mge.Tensor([3.0]))
    return type(out).__name__, out, calls, x.grad


check("lambda x: twice_through(Cube(), x)", normal(3), grad=False)
check("lambda x: twice_through(Sigmoid(), x)", normal(3), grad=False)
check("lambda x: twice_through(RoundThrough(4), x)", normal(3), grad=False)
check("lambda x: Sigmoid()(x) * x", normal(2, 3))
check("lambda x: RoundThrough(4)(x * x)", normal(5))
check("lambda x, y: SumAndProduct()(x, y)", normal(3), normal(3))
check("lambda x, y: SumAndProduct()(x, y)[1]", normal(3), normal(3))
check("lambda x, y: SumAndProduct()(x, y)", normal(3), normal(3, grad=False))
check("lambda x, i: ThroughNumPy()(x, i)", normal(4), integers(9, high=4))
check("lambda x: Sigmoid()(x)", normal(3), grad=False)
raises("lambda x: Function()(x)", normal(3))

# Random tensors. The streams differ, so these compare shapes and moments.
MOMENTS = (0.03, "moments of 40,000 draws")


def moments(x):
    return x.shape, x.dtype, x.numpy().mean(), x.numpy().std()


for call in (
    "uniform(size=(200, 200))",
    "uniform(-1, 3, [40000])",
    "normal(size=(200, 200))",
    "normal(2, 0.5, (40000,))",
    "gamma(2, 1.5, (40000,))",
    "gamma(0.4, size=(40000,))",
    "beta(2, 5, (40000,))",
    "beta(0.5, 0.5, (40000,))",
    "poisson(3, (40000,))",
    "poisson(mge.Tensor([2.0, 40.0]), (20000,))",
    "gamma(mge.Tensor([[1.0], [2.0]]), mge.Tensor([1.0, 2.0]), (10000,))",
):
    check(f"lambda: (mge.random.seed(0), moments(mge.random.{call}))", tol=MOMENTS)
check("lambda: moments(mge.random.RNG(3).normal(size=(40000,)))", tol=MOMENTS)
for call in (
    "uniform()",
    "normal()",
    "gamma(2)",
    "beta(1, 2)",
    "poisson(2)",
    "uniform(size=mge.Tensor([2, 3]))",
):
    check(f"lambda: mge.random.{call}.shape")
check("lambda: F.sort(mge.random.permutation(9))[0]")
check("lambda: F.sort(mge.random.permutation(9, dtype='float32'))[0]")
check("lambda x: F.sort(mge.random.permutation(x).T)[0]", normal(5, 2), grad=False)
check("lambda x: (mge.random.shuffle(x), F.sort(x.T)[0])", normal(5, 2), grad=False)
for call in "gamma(0)", "beta(-1, 1)", "poisson(-1)", "uniform(2, 1)", "permutation(-1)":
    raises(f"lambda: mge.random.{call}")


@case
def seeds_repeat():
    def draw(generator):
        return generator.uniform(size=(5,)).numpy().tolist()

    mge.random.seed(7)
    first, second = draw(mge.random), draw(mge.random)
    mge.random.seed(7)
    own = [draw(mge.random.RNG(seed)) for seed in (1, 1, 2)]
    return first == draw(mge.random), first == second, own[0] == own[1], own[0] == own[2]
