"""Starting workers in any interpreter, and talking to them within a time limit."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

# A peer's interpreter need not be able to import the engine, so it gets the package without its __init__.
_BORROW_PACKAGE = """
import sys, types
sys.modules["tensorkiln"] = types.ModuleType("tensorkiln")
sys.modules["tensorkiln"].__path__ = [sys.argv[2]]
"""
_START = """
import json, sys
from tensorkiln.bench.worker import main
main(json.loads(sys.argv[1]))
"""


class WorkerError(Exception):
    """A worker crashed, ran out of time or cannot do its work. `status` says which."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    def __init__(
        self, python: str, ours: bool, order: Mapping[str, Any], environment: Mapping[str, str], limit: float
    ) -> None:
        self.limit = limit
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        script = _START if ours else _BORROW_PACKAGE + _START
        self._process = subprocess.Popen(
            [python, "-c", script, json.dumps(order), str(Path(__file__).parents[1])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
            start_new_session=True,
        )

    def ask(self, request: object = None) -> dict[str, Any]:
        """The answer to `request`, or with none, what the worker says once it is ready."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None
        if request is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(requests.fileno(), f"{request}\n".encode())
        if not select.select([answers], [], [], self.limit)[0]:
            self.close()
            raise WorkerError("timeout", f"no answer within {self.limit:g} s")
        if line := answers.readline():
            if "unavailable" in (answer := dict(json.loads(line))):
                raise WorkerError("unavailable", answer["unavailable"])
            return answer
        code = self._process.wait()
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise WorkerError("crashed", f"ended by {signal.Signals(-code).name}" if code < 0 else last[:500])

    def close(self) -> None:
        if self._process.returncode is None:
            # With its children, such as a compiler.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.__exit__(None, None, None)
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()


@dataclass(frozen=True)
class Settings:
    # The interpreter of each contestant, and whether the user chose them.
    pythons: Mapping[str, str]
    named: bool
    files: Sequence[str]
    threads: int
    device: str
    rounds: int
    turn_seconds: float
    time_limit: float
    # An interpreter with PyTorch and onnx, if there is one.
    exporter: str | None

    def start(
        self, python: str, ours: bool, order: Mapping[str, Any], environment: Mapping[str, str]
    ) -> Worker:
        environment = {"OMP_NUM_THREADS": str(self.threads), **environment}
        return Worker(python, ours, {**order, "files": list(self.files)}, environment, self.time_limit)


def installed(python: str, packages: list[str]) -> dict[str, str]:
    """The versions of those `packages` that an interpreter has."""
    script = (
        "import importlib.metadata as m, importlib.util as u, sys\n"
        "for name in filter(u.find_spec, sys.argv[1:]):\n"
        "    found = [*m.distributions(name=name), *m.distributions(name=f'{name}_cpu')]\n"
        "    print(name, found[0].version if found else 'unknown')"
    )
    ended = subprocess.run([python, "-c", script, *packages], capture_output=True, text=True, timeout=60)
    if ended.returncode:
        raise OSError(f"{python} is not a working Python interpreter: {ended.stderr.strip()[-200:]}")
    return {line.split()[0]: line.split()[1] for line in ended.stdout.splitlines()}
