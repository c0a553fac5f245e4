"""The five workloads in JAX, with images stored channels-last, as it prefers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import grad, jacfwd, jacrev, value_and_grad, vmap


def _linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _perceptron(weights, names, activation, x):
    for name in names[:-1]:
        x = activation(_linear(weights, name, x))
    return _linear(weights, names[-1], x)


def _conv_norm(weights, name, x, stride, groups, axes):
    filters = weights[f"{name}.conv.weight"]
    padding = [(filters.shape[-1] // 2,) * 2] * 2
    x = jax.lax.conv_general_dilated(
        x, filters, (stride, stride), padding, dimension_numbers=("NHWC", "OIHW", "NHWC")
    )
    if f"{name}.conv.bias" in weights:
        x = x + weights[f"{name}.conv.bias"].ravel()
    parts = x.reshape(*x.shape[:3], groups or x.shape[3], -1)
    parts = (parts - parts.mean(axes, keepdims=True)) * jax.lax.rsqrt(parts.var(axes, keepdims=True) + 1e-5)
    return (
        parts.reshape(x.shape) * weights[f"{name}.norm.weight"].ravel() + weights[f"{name}.norm.bias"].ravel()
    )


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def private(weights, images, labels):
    def unit(weights, name, x, stride=1):
        return _conv_norm(weights, name, x, stride, 4, (1, 2, 4))

    def loss(weights, image, label):
        x = jax.nn.relu(unit(weights, "stem", image.transpose(1, 2, 0)[None]))
        for number in range(sum(name.endswith("first.conv.weight") for name in weights)):
            block = f"blocks.{number}"
            stride = 2 if f"{block}.shortcut.conv.weight" in weights else 1
            inner = unit(weights, f"{block}.second", jax.nn.relu(unit(weights, f"{block}.first", x, stride)))
            x = jax.nn.relu(inner + (x if stride == 1 else unit(weights, f"{block}.shortcut", x, stride)))
        return _cross_entropy(_linear(weights, "head", x.mean((1, 2))), label[None])

    grads = vmap(grad(loss), (None, 0, 0))(weights, images, labels)
    lengths = jnp.sqrt(sum((each * each).reshape(len(images), -1).sum(1) for each in grads.values()))
    scales = jnp.minimum(1 / (lengths + 1e-6), 1)
    return {name: jnp.tensordot(scales, each, 1) / len(images) for name, each in grads.items()}


def ensemble(weights, images):
    return {"logits": vmap(lambda weights: _perceptron(weights, "024", jax.nn.relu, images))(weights)}


def maml(weights, supports, queries, labels):
    def loss(weights, x):
        x = x.transpose(0, 2, 3, 1)
        for stage in range(4):
            x = jax.nn.relu(_conv_norm(weights, f"stages.{stage}", x, 1, None, (0, 1, 2, 4)))
            x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return _cross_entropy(_linear(weights, "head", x.reshape(len(x), -1)), labels)

    def adapted_loss(weights, support, query):
        for _ in range(5):
            grads = grad(loss)(weights, support)
            weights = {name: weight - 0.01 * grads[name] for name, weight in weights.items()}
        return loss(weights, query)

    return grad(lambda weights: vmap(adapted_loss, (None, 0, 0))(weights, supports, queries).mean())(weights)


def forces(weights, separations, energies, forces):
    def loss(weights):
        def energy(separation):
            distance = jnp.sqrt((separation * separation).sum(keepdims=True))
            return _perceptron(weights, [f"layers.{i}" for i in range(5)], jnp.tanh, distance - 1.5).sum()

        predicted, slopes = vmap(value_and_grad(energy))(separations)
        return ((slopes + forces) ** 2).mean() + 0.1 * ((predicted - energies) ** 2).mean()

    return grad(loss)(weights)


def hessians(weights, points):
    def value(point):
        position = _perceptron(weights, [f"layers.{i}" for i in range(7)], jnp.tanh, point)
        return position, position

    def jacobian(point):
        slopes, position = jacrev(value, has_aux=True)(point)
        return slopes, (slopes, position)

    second, (first, values) = vmap(jacfwd(jacobian, has_aux=True))(points)
    return {"hessians": second, "jacobians": first, "values": values}


def prepare(name, weights, data, compiled):
    function, args = jax.jit(globals()[name]), jax.device_put((weights, *data))
    return lambda: jax.block_until_ready(function(*args)), np.asarray
