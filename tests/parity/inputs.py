"""Descriptions of seeded inputs, which give the same numbers under every NumPy."""

import numpy as np


class Input:
    def __init__(self, text, draw, dtype, grad):
        self.text, self.draw, self.dtype, self.grad = text, draw, dtype, grad

    def __repr__(self):
        return self.text

    def numpy(self, seed=0):
        dtype = "float32" if self.dtype == "bfloat16" else self.dtype
        return np.asarray(self.draw(np.random.RandomState(seed))).astype(dtype)

    def tensor(self, seed=0):
        import megengine as mge  # The original MXNet's interpreter has none.

        tensor = mge.Tensor(self.numpy(seed))
        return tensor.astype("bfloat16") if self.dtype == "bfloat16" else tensor


def _described(kind, shape, draw, dtype, grad, *details):
    dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    text = "x".join(map(str, shape)) or "scalar"
    return Input(f"{kind}[{':'.join(map(str, (text, dtype, *details)))}]", draw, dtype, grad)


def normal(*shape, scale=1, dtype="float32", grad=True):
    return _described("normal", shape, lambda rng: rng.normal(0, scale, shape), dtype, grad, scale)


def uniform(*shape, low=0, high=1, dtype="float32", grad=True):
    return _described("uniform", shape, lambda rng: rng.uniform(low, high, shape), dtype, grad, low, high)


def integers(*shape, low=0, high=10, dtype="int32", grad=True):
    """Whole numbers from `low` up to, but without, `high`."""
    return _described("integers", shape, lambda rng: rng.randint(low, high, shape), dtype, grad, low, high)


def booleans(*shape):
    return _described("booleans", shape, lambda rng: rng.randint(0, 2, shape), "bool", False)


def array(values, dtype=None, grad=True):
    """Given numbers. Without `dtype`, 64-bit types narrow to 32."""
    values = np.asarray(values)
    dtype = dtype or values.dtype.name.replace("64", "32")
    listed = [values.ravel().tolist()] if values.size <= 8 else []
    return _described("array", values.shape, lambda rng: values, dtype, grad, *listed)
