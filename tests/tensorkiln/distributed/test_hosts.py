"""`mpiexec`, and two hosts. MPI listens on every address there, so all of it runs in network namespaces."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from ranks import needs_mpi

pytestmark = needs_mpi

# Prints the launcher's results. With a fault, the last rank does that instead of its second collective.
SCRIPT = """
import json, os, sys
os.environ["TENSORKILN_BACKEND"] = "reference"
import megengine.distributed as dist
import megengine.functional as F

@dist.launcher(**json.loads(sys.argv[1]))
def work(fault):
    total = F.distributed.all_reduce_sum(F.full((250_000,), dist.get_rank() + 1.0))
    dist.get_client().group_barrier("all", dist.get_world_size())
    if fault and dist.get_rank() == dist.get_world_size() - 1:
        eval(fault)
    dist.group_barrier()
    return dist.get_rank(), float(total.numpy().mean()), dist.WORLD.is_single_machine

os.write(1, json.dumps(work(sys.argv[2])).encode() + b"\\n")
"""
ADDRESSES = "10.77.0.1", "10.77.0.2"


class Host:
    """Namespaces for the network, the host name and shared memory, held by a process that waits."""

    def __init__(self, name, stack, beside=None):
        start = ["unshare", "--user", "--map-root-user"] if beside is None else [*beside.enter[:4], "unshare"]
        # Where /sys cannot be mounted afresh, MPI takes its other transport.
        setup = "mount -t sysfs none /sys; mount -t tmpfs none /dev/shm && ip link set lo up"
        setup += f" && hostname {name} && echo up && exec cat"
        command = [*start, "--net", "--uts", "--ipc", "--mount", "sh", "-c", setup]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        if holder.stdout.readline() != "up\n":
            pytest.skip(f"the system refuses namespaces: {holder.stderr.read().strip()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials"]
        self.enter += ["--net", "--uts", "--ipc", "--mount"]

    def run(self, line):
        done = subprocess.run([*self.enter, "sh", "-c", line], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"the system refuses a virtual network: {done.stderr.strip()}")
        return done.stdout

    def start(self, *command):
        return subprocess.Popen(
            [*self.enter, "timeout", "120", *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wire(self):
        return json.loads(self.run("ip -json -stats link show wire"))[0]

    def bytes_sent(self):
        return self.wire()["stats64"]["tx"]["bytes"]

    def wait_for_wire(self):
        # The kernel takes up to a second to mark a new link as running, and until then MPI passes it over.
        deadline = time.monotonic() + 30
        while self.wire()["operstate"] != "UP":
            assert time.monotonic() < deadline, "the virtual link did not come up"
            time.sleep(0.05)


@pytest.fixture(scope="module")
def hosts():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")
    with contextlib.ExitStack() as stack:
        first = Host("first", stack)
        second = Host("second", stack, first)
        first.run(f"ip link add wire type veth peer name wire netns {second.pid}")
        for host, address in zip((first, second), ADDRESSES, strict=True):
            host.run(f"ip address add {address}/24 dev wire && ip link set wire up")
        first.wait_for_wire()
        second.wait_for_wire()
        yield first, second


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return [sys.executable, tmp_path / "train.py"]


@pytest.fixture
def mpiexec():
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich"):
            if file.name == "mpiexec":
                return os.path.abspath(file.locate())
    pytest.skip("needs the mpich wheel")


def two_launchers(hosts, script, fault=""):
    shared = {"world_size": 3, "master_ip": ADDRESSES[0], "port": 23456}
    settings = [shared | {"n_gpus": 1}, shared | {"n_gpus": 2, "rank_start": 1}]
    started = [host.start(*script, json.dumps(own), fault) for host, own in zip(hosts, settings, strict=True)]
    return [(*process.communicate(), process.returncode) for process in started]


def test_launchers_on_two_hosts_share_tensors_over_the_network(hosts, script):
    before = hosts[0].bytes_sent()
    first, second = two_launchers(hosts, script)
    assert (first[2], second[2]) == (0, 0), first[1] + second[1]
    assert json.loads(first[0]) + json.loads(second[0]) == [[rank, 6, False] for rank in range(3)]
    assert hosts[0].bytes_sent() - before >= 1_000_000


def test_a_failure_on_one_host_is_reported_on_both(hosts, script):
    for _, errors, code in two_launchers(hosts, script, "1 / 0"):
        assert code == 1 and "rank 2 failed" in errors and "ZeroDivisionError" in errors, errors


def test_the_same_script_runs_under_mpiexec_on_two_hosts(hosts, script, mpiexec, tmp_path):
    # Stands in for ssh, which is called as `ssh -x HOST COMMAND...`.
    remote = tmp_path / "remote"
    remote.write_text(f'#!/bin/sh\nshift 2\nexec nsenter --target={hosts[1].pid} -n -u -i -m sh -c "$*"\n')
    remote.chmod(0o755)
    options = ["-launcher", "ssh", "-launcher-exec", remote, "-iface", "wire", "-hosts", ",".join(ADDRESSES)]
    process = hosts[0].start(mpiexec, *options, "-n", 2, *script, "{}", "")
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert list(map(json.loads, output.splitlines())) == [[[0, 3, False], [1, 3, False]]] * 2


def test_a_rank_that_raises_under_mpiexec_ends_the_job(hosts, script, mpiexec):
    process = hosts[0].start(mpiexec, "-n", 2, *script, '{"n_gpus": 2}', "1 / 0")
    errors = process.communicate()[1]
    assert process.returncode not in (0, 124) and "rank 1 failed" in errors and "ZeroDivisionError" in errors
