"""Properties of a whole training step of a small residual network."""

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from tensorkiln.backends.cpu import backend
from tensorkiln.core import plans


class Net(M.Module):
    def __init__(self):
        super().__init__()
        self.stem = M.ConvBnRelu2d(3, 32, 3, padding=1, bias=False)
        self.body = M.Sequential(M.ConvBnRelu2d(32, 32, 3, padding=1), M.ConvBn2d(32, 32, 1))
        self.down = M.Sequential(M.MaxPool2d(2), M.ConvBnRelu2d(32, 48, 3, 2, 1))
        self.head = M.Sequential(M.Dropout(0.2), M.Linear(48, 10))

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.down(F.relu(x + self.body(x))).mean((2, 3)))


def train(steps):
    mge.random.seed(3)
    np.random.seed(3)
    net = Net()
    manager = mge.autodiff.GradManager().attach(net.parameters())
    optimizer = mge.optimizer.SGD(net.parameters(), lr=0.1, momentum=0.9)
    for _ in range(steps):
        with manager:
            logits = net(mge.random.normal(size=(16, 3, 24, 24)))
            manager.backward(F.nn.cross_entropy(logits, mge.Tensor(np.arange(16) % 10)))
        optimizer.step().clear_grad()
    return net.state_dict()


def test_a_seeded_run_repeats_bit_for_bit_on_several_threads():
    with plans.use_backend(backend.CpuBackend(lambda: 3)):
        first, second = train(3), train(3)
    for name, value in first.items():
        np.testing.assert_array_equal(value, second[name], err_msg=name)


def test_no_feature_map_changes_its_layout(monkeypatch):
    programs, real = [], backend.link
    monkeypatch.setattr(
        backend, "link", lambda program, *rest: programs.append(program) or real(program, *rest)
    )
    with plans.use_backend(backend.CpuBackend(lambda: 2)):
        train(2)
    steps = [step for program in programs for step in program.steps]
    across = [
        s for s in steps if s.recipe.name == "transpose" or "s" in str(s.recipe.parameters[1:2]).strip("(',)")
    ]
    maps = {
        getattr(value, "shape", ())[:2]
        for step in across
        if step.recipe.name in ("transpose", "rows", "columns")
        for value in step.arguments.values()
        if getattr(value, "size", 0) >= 16 * 32 * 12 * 12
    }
    assert len(steps) > 50
    assert maps <= {(16, 3)}


def test_a_large_feature_map_comes_out_row_major():
    x = np.random.default_rng(0).standard_normal((4, 8, 70, 70), np.float32)
    found = F.conv2d(mge.Tensor(x), mge.Tensor(np.eye(8, dtype="float32")[:, :, None, None])).numpy()
    assert found.flags.c_contiguous and found.flags.owndata
    np.testing.assert_array_equal(found, x)
