"""Five uses of function transforms, each written once for `tensorkiln.func`, `torch.func` and JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..registry import Runner, Task, custom_workload
from .functional import JaxOps, Ops, OurOps, TorchOps

Weights = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
# The shapes of the weights, and the data.
Problem = tuple[Shapes, list[Any]]


def _linear_shapes(names: Iterable[str], widths: Sequence[int]) -> Shapes:
    shapes: Shapes = {}
    for name, inputs, outputs in zip(names, widths, widths[1:], strict=False):
        shapes |= {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}
    return shapes


def _unit_shapes(name: str, inputs: int, outputs: int, size: int) -> Shapes:
    norm = {f"{name}.norm.{part}": (outputs,) for part in ("weight", "bias")}
    return {f"{name}.conv.weight": (outputs, inputs, size, size), **norm}


def _layers(count: int) -> list[str]:
    return [f"layers.{number}" for number in range(count)]


def _parts(weights: Weights, name: str) -> tuple[Any, Any]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _perceptron(o: Ops, weights: Weights, names: Sequence[str], activation: Any, x: Any) -> Any:
    for name in names[:-1]:
        x = activation(o.F.linear(x, *_parts(weights, name)))
    return o.F.linear(x, *_parts(weights, names[-1]))


def _resnet_problem(rng: Any, batch: int, side: int = 32, width: int = 16, blocks: int = 3) -> Problem:
    shapes = _unit_shapes("stem", 3, width, 3)
    for number in range(3 * blocks):
        inputs, width = width, width * (2 if number and not number % blocks else 1)
        shapes |= _unit_shapes(f"blocks.{number}.first", inputs, width, 3)
        shapes |= _unit_shapes(f"blocks.{number}.second", width, width, 3)
        if width > inputs:
            shapes |= _unit_shapes(f"blocks.{number}.shortcut", inputs, width, 1)
    data = [rng.standard_normal((batch, 3, side, side)), rng.randint(10, size=batch)]
    return shapes | _linear_shapes(["head"], [width, 10]), data


def private_gradients(o: Ops, weights: Weights, images: Any, labels: Any) -> Any:
    """The sum of the samples' clipped gradients, in a group-norm ResNet-20."""

    def unit(weights: Weights, name: str, x: Any, stride: int = 1) -> Any:
        x = o.conv(x, weights[f"{name}.conv.weight"], None, stride)
        return o.group_norm(x, 4, *_parts(weights, f"{name}.norm"))

    def loss(weights: Weights, image: Any, label: Any) -> Any:
        x = o.F.relu(unit(weights, "stem", o.images(image[None])))
        for number in range(sum(name.endswith("first.conv.weight") for name in weights)):
            block = f"blocks.{number}"
            stride = 2 if f"{block}.shortcut.conv.weight" in weights else 1
            inner = unit(weights, f"{block}.second", o.F.relu(unit(weights, f"{block}.first", x, stride)))
            x = o.F.relu(inner + (x if stride == 1 else unit(weights, f"{block}.shortcut", x, stride)))
        return o.cross_entropy(o.F.linear(x.mean(o.pixels), *_parts(weights, "head")), label.reshape(1))

    grads = o.map_networks(functools.partial(o.func.grad(loss), weights), images, labels)
    squares = sum((each * each).sum(tuple(range(1, each.ndim))) for each in grads.values())
    scales = 1 / o.at_least(squares**0.5, 1)
    return {name: o.weighted_sum(scales, each) for name, each in grads.items()}


def _ensemble_problem(
    rng: Any, batch: int, members: int = 10, inputs: int = 784, width: int = 128
) -> Problem:
    shapes = _linear_shapes("024", [inputs, width, width, 10])
    return {name: (members, *shape) for name, shape in shapes.items()}, [rng.rand(batch, inputs)]


def ensemble(o: Ops, weights: Weights, images: Any) -> Any:
    return o.func.vmap(lambda weights: _perceptron(o, weights, "024", o.F.relu, images))(weights)


def _maml_problem(rng: Any, batch: int, side: int = 28, width: int = 32) -> Problem:
    shapes = _linear_shapes(["head"], [width, 5])
    for stage in range(4):
        shapes |= _unit_shapes(f"stages.{stage}", width if stage else 1, width, 3)
        shapes[f"stages.{stage}.conv.bias"] = (width,)
    return shapes, [*rng.standard_normal((2, batch, 5, 1, side, side)), np.arange(5)]


def maml(o: Ops, weights: Weights, supports: Any, queries: Any, labels: Any) -> Any:
    """The second-order gradient through five inner steps, for five-way tasks on a four-layer network."""

    def loss(weights: Weights, x: Any) -> Any:
        x = o.images(x)
        for stage in range(4):
            x = o.conv(x, *_parts(weights, f"stages.{stage}.conv"), 1)
            x = o.max_pool(o.F.relu(o.batch_norm(x, *_parts(weights, f"stages.{stage}.norm"))))
        return o.cross_entropy(o.F.linear(x.reshape(5, -1), *_parts(weights, "head")), labels)

    def adapted_loss(weights: Weights, support: Any, query: Any) -> Any:
        def step(weights: Weights) -> Weights:
            grads = o.func.grad(loss)(weights, support)
            return {name: weight - 0.01 * grads[name] for name, weight in weights.items()}

        return loss(o.repeat(step, 5, weights), query)

    return o.gradient_of_mean(adapted_loss, weights, supports, queries)


def _forces_problem(rng: Any, batch: int) -> Problem:
    distances, directions = np.linspace(1.0, 2.5, batch)[:, None], rng.standard_normal((batch, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    energies, strengths = distances**-12 - distances**-6, 12 * distances**-13 - 6 * distances**-7
    data = [distances * directions, energies[:, 0], strengths * directions]
    return _linear_shapes(_layers(5), [1, 16, 16, 16, 16, 1]), data


def forces(o: Ops, weights: Weights, separations: Any, energies: Any, forces: Any) -> Any:
    """The gradient of a loss on the forces of a learnt Lennard-Jones potential."""

    def loss(weights: Weights) -> Any:
        def energy(separation: Any) -> Any:
            distance = o.sqrt((separation * separation).sum(0, keepdims=True))
            return (found := _perceptron(o, weights, _layers(5), o.F.tanh, distance - 1.5).sum()), found

        slopes, predicted = o.func.vmap(o.func.grad(energy, has_aux=True))(separations)
        return ((slopes + forces) ** 2).mean() + 0.1 * ((predicted - energies) ** 2).mean()

    return o.func.grad(loss)(weights)


def _hessians_problem(rng: Any, batch: int, width: int = 512) -> Problem:
    return _linear_shapes(_layers(7), [2, *[width] * 6, 3]), [rng.standard_normal((batch, 2))]


def hessians(o: Ops, weights: Weights, points: Any) -> Any:
    """The Hessians, Jacobians and values of a network from the plane into space."""

    def value(point: Any) -> Any:
        return (position := _perceptron(o, weights, _layers(7), o.F.tanh, point)), position

    def jacobian(point: Any) -> Any:
        slopes, position = o.func.jacrev(value, has_aux=True)(point)
        return slopes, (slopes, position)

    return o.func.vmap(o.func.jacfwd(jacobian, has_aux=True))(points)


# Each program, its problem, and the usual number of samples, tasks or points.
PROGRAMS: dict[str, tuple[Callable[..., Any], Callable[..., Problem], int]] = {
    "private_gradients": (private_gradients, _resnet_problem, 64),
    "ensemble": (ensemble, _ensemble_problem, 64),
    "maml": (maml, _maml_problem, 32),
    "forces": (forces, _forces_problem, 1000),
    "hessians": (hessians, _hessians_problem, 10_000),
}


def arrays(name: str, batch: int, **sizes: int) -> tuple[Weights, list[Any]]:
    """The weights and the data, which are the same for every framework."""
    rng = np.random.RandomState(0)
    shapes, data = PROGRAMS[name][1](rng, batch, **sizes)

    def draw(name: str, shape: tuple[int, ...]) -> Any:
        if name.endswith("bias") or "norm" in name:
            return 0.1 * rng.standard_normal(shape) + name.endswith("weight")
        return rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if "conv" in name else shape[-1])

    weights = {key: draw(key, shape).astype(np.float32) for key, shape in shapes.items()}
    return weights, [array.astype(np.float32 if array.dtype.kind == "f" else np.int32) for array in data]


def _runner(kind: Callable[[Task], Ops], compiled: bool, task: Task) -> Runner:
    o, (weights, data) = kind(task), arrays(task.workload.name, task.batch)
    program = functools.partial(PROGRAMS[task.workload.name][0], o)
    arguments = {key: o.tensor(array) for key, array in weights.items()}, *map(o.tensor, data)
    return functools.partial(o.compile(program) if compiled else program, *arguments)


_BUILDERS = {
    "torch": functools.partial(_runner, TorchOps, False),
    "compiled": functools.partial(_runner, OurOps, True),
    "eager": functools.partial(_runner, OurOps, False),
    "jax": functools.partial(_runner, JaxOps, True),
}
for _name, (_, _, _batch) in PROGRAMS.items():
    # Rounding can flip a ReLU or a maximum, which changes a gradient by more than rounding does.
    _tolerance = 0.03 if _name in ("private_gradients", "maml") else 1e-3
    custom_workload(
        _name, "transforms", _BUILDERS, batch=_batch, tolerance=_tolerance, any_device=True, default=True
    )
