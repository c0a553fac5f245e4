import numpy as np

import megengine as mge


def test_all_members_learn_and_stay_distinct(example):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 10
    images = (0.3 * rng.standard_normal((1000, 10)) + np.eye(10)[labels]).astype("float32")
    mge.random.seed(0)
    models = [example.perceptron(10, 32) for _ in range(3)]
    weights = example.train(models, images[:800], labels[:800], epochs=20)
    members, together = example.accuracies(models[0], weights, images[800:], labels[800:])
    assert members.min() > 0.85 and together >= members.min()
    assert weights["0.weight"].numpy().std(0).mean() > 0.1
