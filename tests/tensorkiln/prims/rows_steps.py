"""Optimizer steps."""

import numpy as np

from tensorkiln.prims.steps import AdamStep, GroupStep, MomentumStep, SgdStep

from .table import WIDE, Arg, Row, positive

RATE = Arg((), 0.1, 0.9, WIDE)


def momentum(nesterov):
    def formula(p, v, g, lr, decay, beta):
        v = beta * v + g + decay * p
        return p - lr * (g + decay * p + beta * v if nesterov else v), v

    return formula


def adam(decoupled):
    def formula(p, m, v, t, g, lr, decay, beta1, beta2, eps):
        p, g = (p * (1 - lr * decay), g) if decoupled else (p, g + decay * p)
        m, v, t = m + (1 - beta1) * (g - m), v + (1 - beta2) * (g**2 - v), t + 1
        return p - lr * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps), m, v, t

    return formula


def rows(s):
    yield Row(SgdStep(), s, s, RATE, RATE, formula=lambda p, g, lr, decay: [p * (1 - lr * decay) - lr * g])
    yield Row(
        GroupStep(SgdStep(), 2, 1),
        *[s, (2,)] * 2,
        RATE,
        RATE,
        formula=lambda p, q, g, h, lr, decay: [x * (1 - lr * decay) - lr * y for x, y in ((p, g), (q, h))],
    )
    for flag in False, True:
        yield Row(MomentumStep(flag), s, s, s, *[RATE] * 3, formula=momentum(flag))
        yield Row(AdamStep(flag), s, s, positive(s), positive((), WIDE), s, *[RATE] * 5, formula=adam(flag))


ROWS = [row for shape in [(3, 5, 2, 3), (), (0, 2)] for row in rows(shape)]
