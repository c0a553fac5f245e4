import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import megengine as mge
import megengine.module as M
from megengine.jit import trace
from tensorkiln.cli import main

PROGRAM = """
#include "out/model_1_net.h"
static float x[MODEL_1_NET_INPUT_0_ELEMENTS], y[MODEL_1_NET_OUTPUT_0_ELEMENTS];
int main(void) {
    void *weights = model_1_net_load_weights("out/model_1_net.weights");
    if (!fread(x, sizeof x, 1, stdin) || model_1_net_run(weights, model_1_net_new_workspace(), x, y))
        return 1;
    fwrite(y, sizeof y, 1, stdout);
}
"""


@pytest.mark.skipif(shutil.which("gcc") is None, reason="gcc is not installed")
def test_a_dumped_network_runs_in_c_at_another_size(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net = M.Sequential(M.Conv2d(3, 8, 3), M.BatchNorm2d(8), M.ReLU(), M.MaxPool2d(2))
    x = np.random.default_rng(0).standard_normal((2, 3, 10, 12), np.float32)
    net(mge.Tensor(x))
    net.eval()
    traced = trace(lambda data: net(data), capture_as_const=True)
    traced(data=mge.Tensor(x[:1, :, :8, :8]))
    traced.dump("1-net.mge")

    assert main(["compile", "1-net.mge", "-o", "out", "--shape", "data=2,3,10,12"]) == 0
    assert capsys.readouterr().out.split() == [f"out/model_1_net.{end}" for end in ("o", "h", "weights")]
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["gcc", "main.c", "out/model_1_net.o", "-lm", "-lpthread", "-o", "main"], check=True)
    found = subprocess.run(["./main"], input=x.tobytes(), capture_output=True, check=True, timeout=60).stdout
    assert_allclose(np.frombuffer(found, np.float32), net(mge.Tensor(x)).numpy().ravel(), atol=1e-5)


def test_a_bad_model_gets_one_line(tmp_path, capsys):
    (tmp_path / "empty.mge").touch()
    assert main(["compile", str(tmp_path / "empty.mge"), "-o", str(tmp_path / "out")]) == 1
    assert capsys.readouterr().err.endswith("empty.mge is empty\n")
    assert not (tmp_path / "out").exists()
