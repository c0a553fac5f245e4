"""MAML: learn weights from which a few gradient steps tell five unseen glyphs apart, given one of each.

The loss is measured after those steps, so its gradient is of second order. `vmap` runs all the tasks of
a batch at once. The glyphs are random scribbles, which every sample draws a little differently and
in another place.
"""

import argparse

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.optimizer import Adam
from tensorkiln import func

WAYS = 5


class Stage(M.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = M.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = M.BatchNorm2d(outputs, track_running_stats=False)

    def forward(self, x):
        return F.max_pool2d(F.relu(self.norm(self.conv(x))), 2)


class Net(M.Module):
    """For images of 16 to 31 pixels a side."""

    def __init__(self, width=32):
        super().__init__()
        self.stages = M.Sequential(Stage(1, width), *[Stage(width, width) for _ in range(3)])
        self.head = M.Linear(width, WAYS)

    def forward(self, x):
        return self.head(F.flatten(self.stages(x), 1))


def meta_loss(model, weights, supports, queries, labels, steps=5, rate=0.1):
    """The loss on the tasks' queries after `steps` steps on their supports, and the accuracy there."""

    def loss(weights, images):
        logits = func.functional_call(model, weights, images)
        return F.nn.cross_entropy(logits, labels), F.argmax(logits, axis=1) == labels

    def adapted_loss(weights, support, query):
        for _ in range(steps):
            grads, _ = func.grad(loss, has_aux=True)(weights, support)
            weights = {name: weight - rate * grads[name] for name, weight in weights.items()}
        return loss(weights, query)

    losses, hits = func.vmap(adapted_loss, in_dims=(None, 0, 0))(weights, supports, queries)
    return losses.mean(), hits.astype("float32").mean()


meta_gradient = func.grad(meta_loss, argnums=1, has_aux=True)


def draw_tasks(rng, count, size, shift):
    """Supports and queries, each (count, WAYS, 1, size, size). Image i of a task shows its glyph i."""
    corners = rng.uniform(0.15, 0.85, (count, WAYS, 4, 2)) + rng.normal(0, 0.04, (2, count, WAYS, 4, 2))
    if shift:
        corners += rng.uniform(-shift, shift, (2, count, WAYS, 1, 2))
    along = np.linspace(0, 1, 12)[:, None, None]
    dots = (corners[..., None, :-1, :] * (1 - along) + corners[..., None, 1:, :] * along) * size
    ink = np.exp(-((dots.reshape(2, count, WAYS, -1, 2, 1) - np.arange(size)) ** 2) / 2)
    images = np.minimum(ink[..., 0, :].swapaxes(-1, -2) @ ink[..., 1, :], 1)
    return [mge.Tensor(part[:, :, None]) for part in images]


def train(model, rounds, tasks=32, size=28, shift=0.25, steps=5, rate=3e-3):
    """The accuracy in each round, on tasks that were never seen before."""
    weights, labels = dict(model.named_parameters()), mge.Tensor(np.arange(WAYS))
    optimizer, gradient = Adam(model.parameters(), lr=rate), func.compile(meta_gradient)
    rng, history = np.random.default_rng(0), []
    for done in range(1, rounds + 1):
        grads, accuracy = gradient(model, weights, *draw_tasks(rng, tasks, size, shift), labels, steps)
        for name, weight in weights.items():
            weight.grad = grads[name]
        optimizer.step().clear_grad()
        history.append(accuracy.item())
        if done == 1 or done % 10 == 0:
            print(f"round {done}: accuracy on new tasks {np.mean(history[-10:]):.1%}")
    return history


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="updates of the weights (%(default)s)")
    parser.add_argument("--tasks", type=int, default=32, help="tasks in a round (%(default)s)")
    args = parser.parse_args(argv)
    mge.random.seed(0)
    train(Net(), args.rounds, args.tasks)


if __name__ == "__main__":
    main()
