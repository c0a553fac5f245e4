import numpy as np

from tensorkiln.formats.model import Model, ModelInput
from tensorkiln.prims.elementwise import neg
from tensorkiln.runtime.session import Session


def test_outputs_share_no_memory_with_inputs_weights_or_each_other():
    x, weight = np.ones((2, 3), np.float32), np.ones(4, np.float32)
    model = Model((ModelInput("x", x.dtype, x.shape),), tuple("abcd"), lambda x: [x, weight, *[neg(x)] * 2])
    session = Session(model)
    for _ in range(2):
        for output, expected in zip(session.run([x]), [1, 1, -1, -1], strict=True):
            assert (output == expected).all()
            output[...] = 7
