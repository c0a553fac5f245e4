"""Starting ranks, and ending all of them when one fails."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from ranks import needs_mpi

from tensorkiln import distributed as dist
from tensorkiln.distributed.rendezvous import Link, Rendezvous
from tensorkiln.runtime import threads

pytestmark = [needs_mpi, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def assert_all_end(folder):
    pids, deadline = [int(file.stem) for file in folder.glob("*.pid")], time.monotonic() + 10
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(pids) >= 2 and not any(map(is_running, pids))


def listening_sockets(pid):
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(os.readlink(descriptor))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}


def test_a_closure_runs_on_a_share_of_the_cores_with_no_listening_socket(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    lock, before = threading.Lock(), listening_sockets(os.getpid())

    def work():
        signal.alarm(60)
        with lock, pytest.raises(ValueError, match="cannot launch"):
            dist.launch(work, 2)
        dist.world().barrier()
        listening = (listening_sockets(os.getpid()) | listening_sockets(os.getppid())) - before
        return dist.get_rank(), listening, threads.get_num_threads(), bytes(3 << 20)

    results = dist.launch(work, 2)
    assert [(rank, listening, len(data)) for rank, listening, _, data in results] == [
        (rank, set(), 3 << 20) for rank in range(2)
    ]
    assert results[0][2] <= max(threads.usable_cpus() // 2, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"(?s)rank 1 failed.*Traceback.*1 / 0.*ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "rank 1 was killed by signal 9"),
        (lambda: None, "rank 0 waits for rank 1, which has finished"),
    ],
    ids=["raises", "is killed", "returns early"],
)
def test_a_failing_rank_ends_the_job_and_all_its_processes(tmp_path, fault, message):
    def work():
        signal.alarm(60)
        child = subprocess.Popen(["sleep", "60"])
        for pid in os.getpid(), child.pid:
            (tmp_path / f"{pid}.pid").touch()
        dist.world().barrier()
        return fault() if dist.get_rank() else dist.world().barrier()

    with pytest.raises(dist.RankError, match=message):
        dist.launch(work, 2)
    assert_all_end(tmp_path)


def launch_script(folder, text, *words):
    (folder / "script.py").write_text(text)
    command = [sys.executable, "-m", "tensorkiln.cli", "launch", "-n", "2", "script.py", *words]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_ranks_end_when_the_launcher_is_killed(tmp_path):
    text = "import os, time\nopen(f'{os.getpid()}.pid', 'w')\nos.write(1, b'up\\n')\ntime.sleep(60)"
    with launch_script(tmp_path, text) as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        launcher.kill()
    assert_all_end(tmp_path)


def test_the_command_passes_arguments_on_and_reports_a_traceback(tmp_path):
    text = """
import sys
from tensorkiln import distributed as dist
dist.join()
ranks = dist.world().all_gather_objects(dist.get_rank())
if dist.get_rank():
    raise KeyError(ranks + sys.argv[1:])
dist.world().barrier()
"""
    with launch_script(tmp_path, text, "-n", "a b") as launcher:
        errors = launcher.communicate(timeout=120)[1]
    assert launcher.returncode == 1 and "KeyError: [0, 1, '-n', 'a b']" in errors and "rank 1" in errors


@pytest.mark.parametrize("arguments", [(0, 0), (2, 3, 2), (1, 2, -1), (1, 2)])
def test_impossible_placements_are_refused(arguments):
    with pytest.raises(ValueError, match="ranks"):
        dist.Placement(*arguments)


def test_a_host_that_never_comes_is_reported(monkeypatch):
    monkeypatch.setenv("TENSORKILN_START_TIMEOUT", "0.2")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
        with pytest.raises(dist.RankError, match="cannot reach"):
            dist.launch(print, dist.Placement(1, 2, 1, address))
    with pytest.raises(dist.RankError, match="did not start within"):
        dist.launch(print, dist.Placement(1, 2, 0, address))


def test_a_rendezvous_survives_nonsense_and_refuses_a_rank_twice():
    server = Rendezvous()
    port = server.listen("127.0.0.1", 0)
    server.start()
    with contextlib.ExitStack() as stack:
        stack.callback(server.close)
        links = [Link.to("127.0.0.1", port) for _ in range(6)]
        for link in links:
            stack.enter_context(link.connection).settimeout(30)
        for link, line in zip(links, [b"hello\n", b"[1]\n", b'["join", 2]\n', b"\xff\n"], strict=False):
            link.connection.sendall(line)
            assert link.connection.recv(1) == b""
        for link in links[4:]:
            link.offer(0, 2)
        for link in links[4:]:
            with pytest.raises(dist.RankError, match="rank 0 of 2 cannot join"):
                link.admitted()
