import cv2
import numpy as np

import mxnet as mx


def test_a_blue_photo_takes_on_a_red_style(example):
    mx.random.seed(0)
    noise = np.random.default_rng(0).integers(0, 40, (16, 20, 1))
    cv2.imwrite("photo.png", np.uint8(noise + np.array([210, 0, 0])))
    cv2.imwrite("style.png", np.uint8(noise + np.array([0, 0, 210])))
    losses = example.main(
        [
            "photo.png",
            "style.png",
            "--size",
            "16",
            "--steps",
            "30",
            "--stages",
            "2",
            "--untrained",
            "--lr",
            "0.3",
        ]
    )
    blue, _, red = cv2.imread("repainted.png").mean((0, 1))
    assert losses[-1] < losses[0] / 2
    assert red > blue + 100
