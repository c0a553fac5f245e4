import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import megengine as mge
import megengine.random
from megengine.data import Collator, DataLoader, Infinite, RandomSampler, SequentialSampler, StreamSampler
from megengine.data.dataloader import get_worker_info
from megengine.data.dataset import ArrayDataset, Dataset, StreamDataset
from megengine.data.transform import Normalize, Resize
from tensorkiln.data import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")


class Computed(Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Stream(StreamDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def picture(index):
    return np.full((200, 200), index, np.float32)  # Large enough to be lent, not copied.


def batched(function, length=8, size=2, **options):
    samples = Computed(function, length)
    return DataLoader(samples, SequentialSampler(samples, size), **options)


def lists(loader):
    return [batch.tolist() for batch in loader]


def open_slots():
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return sum("tensorkiln-batch" in link for link in links)


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    yield
    assert multiprocessing.active_children() == []
    assert open_slots() == 0


@pytest.mark.parametrize("num_workers", [0, 1, 3])
def test_batches_come_in_order_and_stay_valid(num_workers):
    loader = batched(
        lambda i: {"x": picture(i), "t": picture(i).T[::2], "name": str(i)}, 41, num_workers=num_workers
    )
    batches = list(loader)
    assert len(batches) == len(loader) == 21
    assert open_slots() <= 2 * num_workers
    expected = np.stack([picture(i) for i in range(41)])
    np.testing.assert_array_equal(np.concatenate([b["x"] for b in batches]), expected, strict=True)
    np.testing.assert_array_equal(np.concatenate([b["t"] for b in batches]), expected[:, ::2], strict=True)
    assert batches[-1]["name"] == ["40"]


def test_a_view_outlives_its_batch_and_batches_are_writable():
    rows = []
    for batch in batched(picture, 24, num_workers=1):
        batch += 1
        rows.append(batch[0, 5])
    assert [row.mean() for row in rows] == list(range(1, 25, 2))


def test_batches_may_grow_shrink_and_be_empty():
    sizes = [0, 100_000, 3, 900_000, 20_000, 0, 400_000]
    loader = batched(lambda i: np.arange(sizes[i]), len(sizes), 1, num_workers=1)
    assert [(batch.size, batch.sum()) for batch in loader] == [(n, n * (n - 1) // 2) for n in sizes]


def test_workers_draw_different_numbers_that_follow_the_seed():
    def draw(_):
        return np.array([np.random.rand(), random.random(), mge.random.uniform(size=(1,)).item()])

    def two_epochs():
        mge.random.seed(5)
        samples = Computed(draw, 4)
        loader = DataLoader(samples, RandomSampler(samples), num_workers=2)
        return np.concatenate([*loader, *loader]), list(RandomSampler(range(30), 30))

    (draws, order), (again, same_order) = two_epochs(), two_epochs()
    assert len(np.unique(draws)) == draws.size
    np.testing.assert_array_equal(draws, again)
    assert order == same_order != [list(range(30))]


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: fail(KeyError("sample five")), "KeyError: 'sample five'"),
        (lambda: sys.exit(4), "SystemExit"),
        (lambda: next(iter([])), "StopIteration"),
        (lambda: os._exit(3), "exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "out of memory"),
    ],
)
def test_a_fault_in_a_worker_is_an_error_in_the_parent(fault, words):
    batches = iter(batched(lambda i: fault() if i == 5 else i, num_workers=1))
    assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=words):
        next(batches)
    assert multiprocessing.active_children() == []
    with pytest.raises(RuntimeError, match="earlier error"):
        next(batches)


def test_a_death_is_noticed_while_waiting_for_another_worker():
    with pytest.raises(RuntimeError, match=r"worker 1 .* exit code 3"):
        list(batched(lambda i: os._exit(3) if i else time.sleep(600), size=1, num_workers=2))


def test_a_batch_that_cannot_be_pickled_is_an_error():
    class Locks(Collator):
        def apply(self, inputs):
            return threading.Lock()

    with pytest.raises(RuntimeError, match="cannot pickle"):
        list(batched(int, collator=Locks(), num_workers=1))


def test_stop_iteration_from_a_dataset_does_not_end_the_epoch_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(batched(lambda _: next(iter([]))))


def test_timeout_in_a_worker():
    with pytest.raises(RuntimeError, match="timeout"):
        list(batched(lambda _: time.sleep(600), num_workers=2, timeout=0.1))


def test_timeout_in_a_stream():
    release = threading.Event()
    with pytest.raises(RuntimeError, match="timeout"):
        list(DataLoader(Stream(lambda: iter(release.wait, True)), timeout=0.1))
    release.set()


def test_break_ends_the_workers():
    samples = Computed(picture)
    for _ in DataLoader(samples, Infinite(SequentialSampler(samples)), num_workers=2):
        assert len(multiprocessing.active_children()) == 2
        break
    assert multiprocessing.active_children() == []


def test_loaders_may_run_inside_each_other():
    loader = batched(int, 4, num_workers=2)
    assert [(a.sum(), b.sum()) for a in loader for b in loader] == [(1, 1), (1, 5), (5, 1), (5, 5)]


def test_opencv_works_in_a_worker_after_the_parent_has_used_its_threads():
    resize, image = Resize(1500), np.ones((1000, 1000, 3), np.uint8)
    expected = resize.apply(image)
    (batch,) = batched(lambda _: image, 1, 1, transform=resize, num_workers=1, timeout=60)
    np.testing.assert_array_equal(batch[0], expected)


def test_spawned_workers(monkeypatch):
    monkeypatch.setattr(workers, "START_METHOD", "spawn")
    images = np.stack([picture(i) for i in range(3)])
    batches = list(DataLoader(ArrayDataset(images), transform=Normalize(1), num_workers=1))
    np.testing.assert_array_equal(np.concatenate(batches), images - 1)


SCRIPT = """
import os, time
from megengine.data import DataLoader
from megengine.data.dataset import Dataset

class Stuck(Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(600)

list(DataLoader(Stuck(), num_workers=2))
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_workers_end_with_their_parent(ending):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], start_new_session=True, text=True, **pipes
    ) as parent:
        try:
            pids = [int(parent.stdout.readline()) for _ in range(2)]
            if ending == "kill":
                parent.kill()
            else:
                os.killpg(parent.pid, signal.SIGINT)
            _, errors = parent.communicate(timeout=60)  # The pipes close when the last worker has gone.
        finally:
            parent.kill()
    assert errors.count("Traceback") == (ending == "ctrl-c")
    for _ in range(200):
        if not any(map(is_running, pids)):
            break
        time.sleep(0.05)
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"num_workers": 2}, {"parallel_stream": True}])
def test_a_stream_is_read_once_to_its_end(options):
    loader = DataLoader(Stream(lambda: range(5)), StreamSampler(2), **options)
    assert lists(loader) == lists(loader) == [[0, 1], [2, 3], [4]]


def test_large_stream_samples_reach_the_workers():
    stream = Stream(lambda: map(picture, itertools.count()))
    loader = DataLoader(stream, StreamSampler(8), Normalize(1), num_workers=2)
    assert [batch[0, 0, 0] for batch in itertools.islice(loader, 7)] == list(range(-1, 55, 8))


@pytest.mark.parametrize("options", [{"timeout": 60}, {"num_workers": 2}])
def test_a_stream_error_comes_after_the_batches_before_it(options):
    batches = iter(DataLoader(Stream(lambda: (1 // (2 - i) for i in range(4))), **options))
    assert lists(itertools.islice(batches, 2)) == [[0], [1]]
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_parallel_streams_take_turns_until_all_have_ended():
    def share():
        info = get_worker_info()
        return range(info.idx, [3, 10][info.idx], info.worker)

    loader = DataLoader(Stream(share), StreamSampler(2), num_workers=2, parallel_stream=True)
    assert lists(loader) == [[0, 2], [1, 3], [5, 7], [9]]
    assert get_worker_info() is None


@pytest.mark.parametrize("num_workers", [0, 1])
def test_preload_gives_tensors(num_workers):
    (batch,) = batched(lambda i: {"pair": (i, i / 2), "name": "a"}, 2, preload=True, num_workers=num_workers)
    assert [(type(t), t.dtype, t.numpy().tolist()) for t in batch["pair"]] == [
        (mge.Tensor, np.int32, [0, 1]),
        (mge.Tensor, np.float32, [0, 0.5]),
    ]
    assert batch["name"] == ["a", "a"]


def test_memory_check_warns_only_of_batches_that_cannot_fit(monkeypatch):
    warnings = []
    monkeypatch.setattr("megengine.data.dataloader.logger.warning", lambda *message: warnings.append(message))
    for size in (2, 10**10):
        batched(picture, 10**10, size, num_workers=2).check_memory_rationality()
    assert len(warnings) == 1
