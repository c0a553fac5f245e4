"""Fit a network to the Lennard-Jones potential through its forces.

A force is minus the gradient of the energy, so the loss holds a derivative of the network, and training
differentiates it again. The energies enter only with a small weight, to settle the constant.
"""

import argparse

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.optimizer import Adam
from tensorkiln import func


class Potential(M.Module):
    def __init__(self, width=16):
        super().__init__()
        self.layers = [M.Linear(1, width), *[M.Linear(width, width) for _ in range(3)], M.Linear(width, 1)]

    def forward(self, distance):
        x = distance - 1.5
        for layer in self.layers[:-1]:
            x = F.tanh(layer(x))
        return self.layers[-1](x)


def pairs(count):
    """Separations (count, 3) in random directions, with their true energies and forces."""
    distances = np.linspace(1.0, 2.5, count)[:, None]
    directions = np.random.default_rng(0).standard_normal((count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    energies = distances**-12 - distances**-6
    forces = (12 * distances**-13 - 6 * distances**-7) * directions
    return mge.Tensor(distances * directions), mge.Tensor(energies[:, 0]), mge.Tensor(forces)


def loss(model, weights, separations, energies, forces):
    """The loss, and its part that is the mean squared error of the forces."""

    def energy(separation):
        distance = F.sqrt((separation * separation).sum(keepdims=True))
        return func.functional_call(model, weights, distance).sum()

    slopes, predicted = func.vmap(func.grad_and_value(energy))(separations)
    force_error = ((slopes + forces) ** 2).mean()
    return force_error + 0.1 * ((predicted - energies) ** 2).mean(), force_error


loss_gradient = func.grad(loss, argnums=1, has_aux=True)


def train(model, steps, count=1000):
    """The root mean square error of the forces, relative to their own size."""
    weights, data = dict(model.named_parameters()), pairs(count)
    optimizer, gradient = Adam(model.parameters(), lr=0.02), func.compile(loss_gradient)
    for done in range(steps):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - done / steps)
        grads, _ = gradient(model, weights, *data)
        for name, weight in weights.items():
            weight.grad = grads[name]
        optimizer.step().clear_grad()
    return F.sqrt(loss(model, weights, *data)[1] / (data[2] ** 2).mean()).item()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="updates of the weights (%(default)s)")
    args = parser.parse_args(argv)
    mge.random.seed(0)
    model = Potential()
    print(f"Relative error of the forces: {train(model, args.steps):.2%}")
    distances = np.linspace(1.0, 2.5, 1501)
    lowest = distances[model(mge.Tensor(distances[:, None])).numpy().argmin()]
    print(f"The well is at distance {lowest:.3f}; in truth it is at {2 ** (1 / 6):.3f}")


if __name__ == "__main__":
    main()
