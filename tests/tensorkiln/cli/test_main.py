import os
import subprocess
import sys

import pytest

from tensorkiln.cli import doctor, main


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_ends_the_command_quietly(unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        ended = subprocess.run(
            [sys.executable, "-m", "tensorkiln.cli", "bench", "list"],
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_any_other_broken_pipe_is_reported(monkeypatch, capfd):
    def run(arguments):
        raise BrokenPipeError("the worker has gone")

    monkeypatch.setattr(doctor, "run", run)
    assert main(["doctor"]) == 1
    assert "the worker has gone" in capfd.readouterr().err
