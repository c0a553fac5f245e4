"""Random tensors."""

from . import rng
from .rng import RNG, beta, gamma, normal, permutation, poisson, seed, shuffle, uniform

__all__ = ["RNG", "beta", "gamma", "normal", "permutation", "poisson", "rng", "seed", "shuffle", "uniform"]
