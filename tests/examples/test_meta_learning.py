import numpy as np

import megengine as mge


def test_it_gets_better_at_tasks_that_it_never_saw(example):
    mge.random.seed(0)
    history = example.train(example.Net(width=8), rounds=80, tasks=8, size=16, shift=0, steps=1, rate=0.01)
    assert np.mean(history[-15:]) > np.mean(history[:5]) + 0.2
