import numpy as np

import megengine as mge


def test_it_learns_through_the_noise(example):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 3
    images = (rng.standard_normal((400, 3, 8, 8)) + 2 * np.eye(3)[labels, :, None, None]).astype("float32")
    mge.random.seed(0)
    model = example.ResNet(3, width=8, blocks=1)
    example.train(model, images[:300], labels[:300], epochs=12, batch_size=64, rate=0.1)
    assert example.accuracy(model, images[300:], labels[300:]) > 0.9
