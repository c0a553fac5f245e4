import numpy as np

import megengine as mge


def test_it_learns_through_the_noise(example):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 3
    images = (rng.standard_normal((400, 3, 8, 8)) + 2 * np.eye(3)[labels, :, None, None]).astype("float32")
    mge.random.seed(0)
    model = example.ResNet(3, width=8, blocks=1)
    example.train(model, images[:300], labels[:300], steps=60, chance=0.2, noise=1.0)
    assert example.accuracy(model, images[300:], labels[300:]) > 0.9


def test_the_account_is_near_the_gaussian_mechanism(example):
    # Taking nearly every sample once, a noise of 4 gives exactly 0.93; Renyi accounting is a little looser.
    assert 0.93 < example.epsilon_spent(noise=4, chance=0.9999, steps=1) < 1.05
