import os

import pytest

from tensorkiln import get_num_threads, set_num_threads
from tensorkiln.core.settings import settings
from tensorkiln.runtime.threads import usable_cpus

V1 = "cpu,cpuacct/docker/a/cpu.cfs_"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 16),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/", {"cpu.max": "200000 0\n"}, 16),
        ("0::/", {"cpu.max": ""}, 16),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 16),
        ("4:memory:/x\n3:cpu,cpuacct:/docker/a", {V1 + "quota_us": "400000", V1 + "period_us": "100000"}, 4),
        ("3:cpu,cpuacct:/docker/a", {V1 + "quota_us": "-1", V1 + "period_us": "100000"}, 16),
        # Inside a container, its own group is mounted at the root.
        ("3:cpu:/docker/a", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_control_groups_limit_the_count(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if membership:
        (tmp_path / "membership").write_text(membership + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(("text", "expected"), [("3", 3), (" 4,2", 4), ("100000", 256)])
def test_the_environment_sizes_the_pool(monkeypatch, text, expected):
    monkeypatch.setattr(settings, "threads", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert get_num_threads() == expected


@pytest.mark.parametrize("text", ["0", "-2", "many"])
def test_a_bad_environment_variable_warns(monkeypatch, text):
    monkeypatch.setattr(settings, "threads", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    with pytest.warns(UserWarning, match="OMP_NUM_THREADS"):
        assert get_num_threads() == min(usable_cpus(), 256)


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (257, ValueError), (1.5, TypeError)])
def test_a_bad_count_is_refused(count, error):
    with pytest.raises(error):
        set_num_threads(count)
