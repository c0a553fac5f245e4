"""MegEngine programs on stand-in GPUs, against the same programs on the CPU."""

import gc
import io
import itertools

import numpy as np
import pytest
from host_gpu import stand_in_gpus

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from megengine.data import DataLoader, SequentialSampler
from megengine.data.dataset import ArrayDataset
from megengine.jit import trace
from megengine.utils.comp_graph_tools import GraphInference
from megengine.utils.dlpack import from_dlpack, to_dlpack
from tensorkiln.core.errors import BoundsError, DeviceError, DeviceMemoryError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Handle, concrete
from tensorkiln.prims.steps import MomentumStep
from tensorkiln.runtime import devices, dtr

pytestmark = pytest.mark.usefixtures("on_numpy")
DATA = np.arange(6, dtype=np.float32).reshape(2, 3)


def train(wrap=lambda step: step, steps=5, optimizer=mge.optimizer.SGD, **options):
    mge.random.seed(0)
    np.random.seed(0)
    net = M.Sequential(M.Conv2d(2, 4, 3, padding=1, bias=False), M.BatchNorm2d(4), M.ReLU(), M.MaxPool2d(2))
    head, dropout = M.Linear(36, 3), M.Dropout(0.25)
    parameters = [*net.parameters(), *head.parameters()]
    manager, optimizer = GradManager().attach(parameters), optimizer(parameters, 0.05, **options)

    @wrap
    def step(images, labels):
        with manager:
            loss = F.nn.cross_entropy(head(dropout(F.flatten(net(images), 1))), labels)
            manager.backward(loss)
        optimizer.step().clear_grad()
        return loss

    rng = np.random.default_rng(0)
    batches = [
        (mge.tensor(rng.normal(size=(4, 2, 6, 6))), mge.tensor(rng.integers(0, 3, 4))) for _ in range(steps)
    ]
    losses = [step(*batch).item() for batch in batches]
    return [np.array(losses), *net.state_dict().values(), *head.state_dict().values()], parameters


def assert_alike(found, expected, tolerance=2e-5):
    # Five steps of float32 rounding, in another order of summation.
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("mode", ["eager", "cudnn", "traced", "without_host"])
def test_training_matches_the_cpu(mode):
    wrap = {"traced": trace, "without_host": trace(without_host=True)}.get(mode, lambda step: step)
    with stand_in_gpus(0):
        expected, _ = train(momentum=0.9)
    with stand_in_gpus(cudnn=mode == "cudnn"):
        found, parameters = train(wrap, momentum=0.9)
        gpu = devices.gpu(0)
        assert_alike(found, expected)
        assert all(devices.gpu_of(parameter.value) == 0 for parameter in parameters)
        assert not gpu.host_runs
        assert {problem.kind for problem in gpu.driver.problems} == (
            {"fprop", "wgrad", "batchnorm", "batchnorm_backward"} if mode == "cudnn" else set()
        )
        assert (gpu.driver.replays >= 2) == (mode in ("traced", "without_host"))
        assert gpu.driver.captures <= 2


def test_rematerialisation_changes_nothing(two_gpus, monkeypatch):
    expected, _ = train(steps=1, momentum=0.9)
    monkeypatch.setattr(dtr, "settings", dtr.Settings(threshold=1, minimum_size=64))
    dtr.enable()
    try:
        found, _ = train(steps=1, momentum=0.9)
    finally:
        dtr.disable()
    assert dtr.statistics().recomputations > 0
    assert_alike(found, expected, 0)


def test_autocast_and_tf32_reach_cublas(two_gpus):
    import tensorkiln

    x, gemms = mge.tensor(DATA), two_gpus[0].driver.gemms
    with mge.amp.autocast():
        np.testing.assert_array_equal(F.matmul(x, x.T).numpy(), DATA @ DATA.T)
    x @ x.T
    tensorkiln.set_tf32(True)
    try:
        x @ x.T
    finally:
        tensorkiln.set_tf32(False)
    assert [(p.dtype.name, p.tf32) for p in gemms] == [
        ("float16", False),
        ("float32", False),
        ("float32", True),
    ]


def test_names_and_placement(two_gpus):
    assert (mge.get_device_count("gpu"), mge.is_cuda_available(), mge.get_cuda_compute_capability(1)) == (
        2,
        True,
        80,
    )
    assert repr(mge.tensor(DATA).device) == 'CompNode("gpu0:0" from "xpux:0")'
    assert (mge.tensor(DATA, device="gpu1") + 1).device == "gpu1"
    assert (mge.tensor(DATA, device="cpu0") + 1).device == "cpu0"
    assert devices.gpu_of(F.zeros(3).value) == devices.gpu_of(mge.random.normal(size=3).value) == 0
    x = mge.tensor(DATA, device="gpu1")
    x.set_value(2 * DATA)
    assert devices.gpu_of(x.value) == 1
    np.testing.assert_array_equal(x[:, ::-1].to("cpu0").numpy(), 2 * DATA[:, ::-1])
    (batch,) = next(iter(DataLoader(data := ArrayDataset(DATA), SequentialSampler(data, 2), preload=True)))
    assert devices.gpu_of(batch.value) == 0


@pytest.mark.parametrize(("here", "there"), list(itertools.permutations(["cpu0", "gpu0", "gpu1"], 2)))
def test_devices_do_not_mix_but_gradients_cross(two_gpus, here, there):
    x, y = mge.tensor(DATA, device=here), mge.tensor(DATA, device=there)
    for add in F.add, trace(F.add):
        with pytest.raises(DeviceError, match="different devices"):
            add(x, y)
    with GradManager().attach([x]) as manager:
        manager.backward(((x * x).to(there) * y).sum())
    assert x.grad.device.physical_name == x.device.physical_name
    np.testing.assert_array_equal(x.grad.numpy(), 2 * DATA**2)


@pytest.mark.parametrize("count", [0, 2])
def test_a_missing_gpu_is_an_error(count):
    with stand_in_gpus(count):
        with pytest.raises(DeviceError, match=r"gpu7 is not available: .*(2 GPUs|'cuda' extra)"):
            mge.tensor(DATA, device="gpu7")
        assert mge.tensor(DATA).sum().item() == 15


def test_running_out_of_memory_leaves_the_process_usable():
    with stand_in_gpus(capacity=1 << 16):
        x = mge.tensor(np.ones(1 << 10, np.float32))
        gc.collect()
        before = mge.device.get_allocated_memory()
        with pytest.raises(DeviceMemoryError, match="gpu0 is out of memory: 4,194,304 more bytes"):
            x[:, None] * x
        assert mge.device.get_allocated_memory() == before
        mge.device.reset_max_memory_stats()
        assert (x + x).numpy().sum() == 2048
        assert mge.device.get_max_allocated_memory() == before + 4096
        assert mge.device.get_mem_status_bytes() == (1 << 16, (1 << 16) - before)


def test_writes_reuse_memory_that_is_not_shared(two_gpus):
    x = mge.tensor(np.zeros(1 << 12, np.float32))
    address = x.value.address
    x += 1
    x[5:7] = 3
    assert x.value.address == address
    view = x[:8]
    x += 1
    assert x.value.address != address
    np.testing.assert_array_equal(view.numpy(), [1, 1, 1, 1, 1, 3, 3, 1])


def test_a_bad_index_raises_and_changes_nothing(two_gpus):
    x = mge.tensor(DATA)
    with pytest.raises(BoundsError, match="index 2 is out of range"):
        x[mge.tensor([0, 2])] = mge.tensor(-DATA)
    np.testing.assert_array_equal(x[mge.tensor([-1, 0])].numpy(), DATA[::-1])


def test_draws_are_made_on_the_gpu():
    def draw():
        rng, size = mge.random.RNG(0), (500,)
        rates = mge.tensor([0.5, 30])
        return [
            rng.uniform(2, 3, size),
            rng.normal(1, 2, size),
            rng.beta(2, 3, size),
            rng.poisson(rates, 250),
        ]

    with stand_in_gpus(0):
        expected = [x.numpy() for x in draw()]
    with stand_in_gpus():
        gpu = devices.gpu(0)
        assert_alike([x.numpy() for x in draw()], expected)
        order = mge.random.permutation(500).numpy()
        assert sorted(order) == list(range(500)) != list(order)
        assert gpu.driver.largest_upload <= 8 and not gpu.host_runs
        assert mge.random.gamma(mge.tensor([1.0, 2.0], device="cpu0")).device.physical_name == "cpu0:0"


@pytest.mark.parametrize("without_host", [False, True])
def test_a_trace_draws_afresh(two_gpus, without_host):
    def noisy(x):
        return x + mge.random.uniform(size=(2, 3))

    def draws(function):
        mge.random.seed(0)
        return [function(mge.tensor(DATA)).numpy() for _ in range(4)]

    assert_alike(draws(trace(noisy, without_host=without_host)), draws(noisy))


def test_load_maps_devices(two_gpus):
    mge.save(mge.tensor(DATA, device="gpu1"), file := io.BytesIO())

    def load(**options):
        x = mge.load(io.BytesIO(file.getvalue()), **options)
        np.testing.assert_array_equal(x.numpy(), DATA)
        return devices.gpu_of(x.value)

    assert [load(), load(map_location="cpu0"), load(map_location={"gpu1": "gpu0"})] == [1, None, 0]


def test_dlpack(two_gpus):
    x = mge.tensor(DATA, device="gpu1").T
    assert x.__dlpack_device__() == (2, 1)

    class Foreign:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    assert from_dlpack(Foreign()).device == "gpu1"
    for source in Foreign(), to_dlpack(x):
        np.testing.assert_array_equal(from_dlpack(source).numpy(), DATA.T)


def test_state_that_is_still_on_the_host_takes_its_step(two_gpus):
    parameter, velocity = Handle(two_gpus[0].put(DATA)), Handle(np.zeros_like(DATA))
    settings = [np.array(number, np.float32) for number in (1, 0, 0.5)]
    for _ in range(2):
        overwrite(MomentumStep(False), [parameter, velocity], two_gpus[0].put(DATA), *settings)
    np.testing.assert_array_equal(concrete(velocity.value), 1.5 * DATA)
    np.testing.assert_array_equal(concrete(parameter.value), -1.5 * DATA)


def test_a_dumped_trace_has_the_weights_from_the_gpu(two_gpus, tmp_path):
    layer = M.Linear(3, 2)
    infer = trace(layer, symbolic=True, capture_as_const=True)
    infer(mge.tensor(DATA))
    infer.dump(path := str(tmp_path / "model.mge"), arg_names=["x"])
    (found,) = GraphInference(path).run(DATA).values()
    np.testing.assert_allclose(found, DATA @ layer.weight.numpy().T + layer.bias.numpy(), atol=1e-5)
