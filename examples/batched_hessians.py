"""Find the nearest point on a curved surface for many targets at once, by Newton's method.

The surface is a fully connected network from the plane into space. Each step needs its Jacobian and its
Hessian at every point, which `vmap(jacfwd(jacrev(...)))` gives in one call.
"""

import argparse

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from tensorkiln import func


class Surface(M.Module):
    def __init__(self, width=512):
        super().__init__()
        self.layers = [M.Linear(2, width), *[M.Linear(width, width) for _ in range(5)], M.Linear(width, 3)]

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = F.tanh(layer(x))
        return self.layers[-1](x)


def derivatives(model, weights, points):
    """At each of n points: the Hessian (n, 3, 2, 2), the Jacobian (n, 3, 2) and the value (n, 3)."""

    def value(point):
        position = func.functional_call(model, weights, point)
        return position, position

    def jacobian(point):
        slopes, position = func.jacrev(value, has_aux=True)(point)
        return slopes, (slopes, position)

    hessians, (jacobians, positions) = func.vmap(func.jacfwd(jacobian, has_aux=True))(points)
    return hessians, jacobians, positions


def project(model, targets, points, steps):
    """The parameters of the surface's points that are nearest to `targets`, searching from `points`."""
    weights, compiled = dict(model.named_parameters()), func.compile(derivatives)
    for step in range(1, steps + 1):
        hessians, jacobians, positions = (x.numpy() for x in compiled(model, weights, mge.Tensor(points)))
        # The derivatives of half the squared distance.
        offsets = positions - targets
        slopes = np.einsum("nk,nki->ni", offsets, jacobians)
        flat = jacobians.mT @ jacobians
        curvatures = flat + np.einsum("nk,nkij->nij", offsets, hessians)
        # Where the distance is not yet convex enough, a step that ignores the bending is safer.
        unsafe = np.linalg.eigvalsh(curvatures - 0.5 * flat)[:, 0] < 0
        curvatures[unsafe] = flat[unsafe]
        points = points - np.linalg.solve(curvatures, slopes[..., None])[..., 0]
        print(f"step {step}: the median slope was {np.median(np.linalg.norm(slopes, axis=1)):.1e}")
    return points


def problem(model, count):
    """Targets a little above known points of the surface, those points, and rough guesses of them."""
    rng = np.random.default_rng(0)
    truth = rng.uniform(-0.5, 0.5, (count, 2)).astype("float32")
    jacobians = func.vmap(func.jacfwd(model))(mge.Tensor(truth)).numpy()
    targets = model(mge.Tensor(truth)).numpy() + 0.02 * np.cross(jacobians[..., 0], jacobians[..., 1])
    return targets, truth, truth + rng.uniform(-0.05, 0.05, truth.shape)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10000, help="number of targets (%(default)s)")
    parser.add_argument("--width", type=int, default=512, help="units in a layer (%(default)s)")
    args = parser.parse_args(argv)
    mge.random.seed(0)
    model = Surface(args.width)
    targets, truth, guesses = problem(model, args.points)
    errors = np.linalg.norm(project(model, targets, guesses, steps=5) - truth, axis=1)
    print(f"Found to within 0.0001: {(errors < 1e-4).mean():.1%} of the points")


if __name__ == "__main__":
    main()
