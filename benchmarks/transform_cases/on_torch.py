"""The five workloads in `torch.func`."""

import functools

import torch
import torch.nn.functional as F
from torch.func import grad, grad_and_value, jacfwd, jacrev, vmap


def _linear(weights, name, x):
    return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def _perceptron(weights, names, activation, x):
    for name in names[:-1]:
        x = activation(_linear(weights, name, x))
    return _linear(weights, names[-1], x)


def private(weights, images, labels):
    def unit(weights, name, x, stride=1):
        filters = weights[f"{name}.conv.weight"]
        x = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        return F.group_norm(x, 4, weights[f"{name}.norm.weight"], weights[f"{name}.norm.bias"])

    def loss(weights, image, label):
        x = F.relu(unit(weights, "stem", image[None]))
        for number in range(sum(name.endswith("first.conv.weight") for name in weights)):
            block = f"blocks.{number}"
            stride = 2 if f"{block}.shortcut.conv.weight" in weights else 1
            inner = unit(weights, f"{block}.second", F.relu(unit(weights, f"{block}.first", x, stride)))
            x = F.relu(inner + (x if stride == 1 else unit(weights, f"{block}.shortcut", x, stride)))
        return F.cross_entropy(_linear(weights, "head", x.mean((2, 3))), label[None])

    grads = vmap(grad(loss), (None, 0, 0))(weights, images, labels)
    lengths = torch.stack([each.flatten(1).norm(dim=1) for each in grads.values()]).norm(dim=0)
    scales = (1 / (lengths + 1e-6)).clamp(max=1)
    return {name: torch.tensordot(scales, each, 1) / len(images) for name, each in grads.items()}


def ensemble(weights, images):
    return {"logits": vmap(lambda weights: _perceptron(weights, "024", F.relu, images))(weights)}


def _batch_norm(x, gain, offset):
    """`F.batch_norm` is no faster here, and in torch 2.13 its second derivative under `vmap` is off by 1%."""
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    return torch.addcmul(offset, x - mean, gain * torch.rsqrt(variance + 1e-5))


def maml(weights, supports, queries, labels):
    def loss(weights, x):
        for stage in range(4):
            filters, bias, gain, offset = (
                weights[f"stages.{stage}.{name}"]
                for name in ("conv.weight", "conv.bias", "norm.weight", "norm.bias")
            )
            x = F.conv2d(x, filters, bias.flatten(), padding=1)
            x = F.max_pool2d(F.relu(_batch_norm(x, gain, offset)), 2)
        return F.cross_entropy(_linear(weights, "head", x.flatten(1)), labels)

    def adapted_loss(weights, support, query):
        for _ in range(5):
            grads = grad(loss)(weights, support)
            weights = {name: weight - 0.01 * grads[name] for name, weight in weights.items()}
        return loss(weights, query)

    return grad(lambda weights: vmap(adapted_loss, (None, 0, 0))(weights, supports, queries).mean())(weights)


def forces(weights, separations, energies, forces):
    def loss(weights):
        def energy(separation):
            distance = (separation * separation).sum(0, keepdim=True).sqrt()
            return _perceptron(weights, [f"layers.{i}" for i in range(5)], torch.tanh, distance - 1.5).sum()

        slopes, predicted = vmap(grad_and_value(energy))(separations)
        return ((slopes + forces) ** 2).mean() + 0.1 * ((predicted - energies) ** 2).mean()

    return grad(loss)(weights)


def hessians(weights, points):
    def value(point):
        position = _perceptron(weights, [f"layers.{i}" for i in range(7)], torch.tanh, point)
        return position, position

    def jacobian(point):
        slopes, position = jacrev(value, has_aux=True)(point)
        return slopes, (slopes, position)

    second, (first, values) = vmap(jacfwd(jacobian, has_aux=True))(points)
    return {"hessians": second, "jacobians": first, "values": values}


def prepare(name, weights, data, compiled):
    tensors = [torch.tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None) for array in data]
    weights = {key: torch.tensor(array) for key, array in weights.items()}
    return functools.partial(globals()[name], weights, *tensors), torch.Tensor.numpy
