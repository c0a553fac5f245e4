"""Random bags, and what they mean, written as plain loops in float64."""

import numpy as np

import megengine as mge
from megengine.autodiff import GradManager


def random_bags(rng, specs, features, batch, longest=5, dtype=np.int32):
    """`batch` is one size, or one for each feature. Some bags are empty."""
    lengths = [rng.integers(0, longest + 1, size) for size in np.broadcast_to(batch, len(features))]
    indices = [rng.integers(0, specs[t][0], own.sum()) for t, own in zip(features, lengths, strict=True)]
    return np.concatenate(indices).astype(dtype), np.r_[0, np.concatenate(lengths).cumsum()].astype(dtype)


def look_ups(features, indices, offsets, pooling, weights=None):
    """(feature, table, bag, position, share) of every index."""
    batch = (len(offsets) - 1) // len(features)
    for number in range(len(offsets) - 1):
        begin, end = offsets[number : number + 2]
        for position in range(begin, end):
            share = (1 if weights is None else weights[position]) / (end - begin if pooling == "mean" else 1)
            yield number // batch, features[number // batch], number % batch, position, float(share)


def pooled(tables, features, indices, offsets, pooling="sum", weights=None):
    count = len(indices) if pooling == "none" else (len(offsets) - 1) // len(features)
    parts = [np.zeros((count, tables[table].shape[1])) for table in features]
    for feature, table, bag, position, share in look_ups(features, indices, offsets, pooling, weights):
        parts[feature][position if pooling == "none" else bag] += share * tables[table][indices[position]]
    return sum(parts) if pooling == "none" else np.hstack(parts)


def gradients(tables, features, indices, offsets, grad, pooling="sum", weights=None):
    """For each table, the gradient of each row that was looked up; and that of the per-sample weights."""
    parts = np.split(grad, np.cumsum([tables[table].shape[1] for table in features])[:-1], 1)
    found, by_weights = [{} for _ in tables], np.zeros(len(indices))
    for feature, table, bag, position, share in look_ups(features, indices, offsets, pooling, weights):
        row = indices[position]
        own = share * (grad[position] if pooling == "none" else parts[feature][bag]).astype(np.float64)
        found[table][row] = found[table].get(row, 0) + own
        by_weights[position] = own @ tables[table][row] / (1 if weights is None else weights[position])
    return found, by_weights


def all_weights(module):
    return [module.weights(table) for table in range(len(module.specs))]


def train(module, grad, *args, also=()):
    """One step. Returns the module's result."""
    with GradManager().attach([*module.parameters(), *also]) as manager:
        out = module(*args)
        manager.backward(out, mge.tensor(grad))
    return out.numpy()
