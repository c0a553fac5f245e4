"""Small MegEngine networks that between them use most of what exporters must write."""

import numpy as np

import megengine.functional as F
import megengine.module as M
from megengine import Tensor


def randomised(module):
    generator = np.random.default_rng(0)
    for tensor in [*module.parameters(), *module.buffers()]:
        tensor[...] = Tensor(
            generator.uniform(0.1, 0.5, tensor.shape) * generator.choice([-1, 1], tensor.shape)
        )
    for part in module.modules():
        if isinstance(part, M.BatchNorm2d):
            part.running_var[...] = F.abs(part.running_var)
    return module


class Classifier(M.Module):
    def __init__(self):
        super().__init__()
        self.stem = M.Sequential(
            M.Conv2d(3, 4, 3, 2, 1, bias=False), M.BatchNorm2d(4), M.ReLU(), M.MaxPool2d(3, 2, 1)
        )
        self.depthwise = M.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4)
        self.prelu, self.norm, self.drop, self.head = (
            M.PReLU(4),
            M.GroupNorm(2, 4),
            M.Dropout(0.5),
            M.Linear(4, 5),
        )

    def forward(self, x):
        x = self.stem(x)
        x = F.hswish(self.norm(self.prelu(self.depthwise(x)))) + F.relu6(x)
        n, c, h, w = x.shape
        x = x.reshape(n, 2, c // 2, h, w).transpose(0, 2, 1, 3, 4).reshape(n, c, h, w)
        x = F.local_response_norm(F.avg_pool2d(x, 3, 1, 1), 3)
        return F.softmax(self.head(self.drop(F.flatten(F.adaptive_avg_pool2d(x, 1), 1))))


class Segmenter(M.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = M.Conv2d(3, 4, 2, 2), M.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1)

    def forward(self, x):
        small = F.leaky_relu(self.down(F.pad(x, ((0, 0), (0, 0), (1, 1), (2, 0)), mode="reflect")), 0.1)
        large = F.concat([self.up(small), F.vision.interpolate(small, scale_factor=2, mode="nearest")], 1)
        scores = F.vision.interpolate(
            F.pad(large, ((0, 0), (0, 0), (0, 1), (1, 0))), x.shape[2:], align_corners=False
        )
        return F.logsoftmax(scores[:, 1:, ::-1], 1), scores.max(1)


class Encoder(M.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = M.Embedding(11, 6), M.Embedding(64, 6)
        self.mix, self.out, self.norm = M.Linear(6, 18), M.Linear(6, 6), M.LayerNorm(6)

    def forward(self, ids):
        batch, length = ids.shape
        x = self.words(ids) + self.places.weight[:length] + self.places(F.arange(length, dtype="int32"))
        q, k, v = (
            part.reshape(batch, length, 2, 3).transpose(0, 2, 1, 3) for part in F.split(self.mix(x), 3, 2)
        )
        hidden = (ids == 0).astype("float32").reshape(batch, 1, 1, length) * -30
        mixed = F.softmax(F.matmul(q, k, transpose_b=True) / 3**0.5 + hidden, 3) @ v
        x = self.norm(x + F.gelu(self.out(mixed.transpose(0, 2, 1, 3).reshape(batch, length, 6))))
        return x, x.sum(1) / length + x[:, -1]


def example(network, shape):
    generator = np.random.default_rng(sum(shape))
    return (
        generator.integers(0, 11, shape, np.int32)
        if network is Encoder
        else generator.standard_normal(shape, np.float32)
    )


def outputs_of(function, *arrays):
    result = function(*map(Tensor, arrays))
    return [tensor.numpy() for tensor in (result if isinstance(result, tuple | list) else [result])]
