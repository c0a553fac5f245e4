import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.jit import trace
from megengine.utils.profiler import Profiler, is_profiling, merge_trace_events, profile, scope


def events_in(folder, name=None):
    path = folder / f"{name or os.getpid()}.chrome_timeline.json"
    return json.loads(path.read_text())["traceEvents"]


def test_eager_and_compiled_kernels_have_times_and_operations(tmp_path, capsys):
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    traced = trace(lambda x, y: F.relu(x @ y))
    traced(mge.Tensor(a), mge.Tensor(b))
    with Profiler(tmp_path) as profiler, scope('the "block" <1>'):
        assert is_profiling()
        eager, compiled = mge.Tensor(a) @ mge.Tensor(b), traced(mge.Tensor(a), mge.Tensor(b))
    assert not is_profiling()
    F.exp(eager)
    profiler.dump()

    assert_allclose(compiled.numpy(), np.maximum(a @ b, 0), atol=1e-5)
    first, second, block = events_in(tmp_path)
    assert (first["name"], first["cat"], first["args"]["flops"]) == ("matmul", "eager", 2 * 32**3)
    assert (second["name"], second["cat"]) == ("matmul+maximum", "compiled")
    assert 2 * 32**3 < second["args"]["flops"] < 2.2 * 32**3
    assert block["name"] == 'the "block" <1>'
    assert (
        block["ts"] <= first["ts"] < second["ts"] < second["ts"] + second["dur"] <= block["ts"] + block["dur"]
    )
    header, *rows, total = capsys.readouterr().out.splitlines()
    assert "GFLOP/s" in header
    assert total.split()[:2] == ["all", "2"]
    (row,) = [row.split() for row in rows if " eager " in row]
    assert float(row[6]) == pytest.approx(2 * 32**3 / first["dur"] / 1e3, abs=0.01)


def test_scopes_lines_steps_and_memory(tmp_path):
    net, plain_call = M.Sequential(M.Linear(64, 256)), M.Module.__call__
    profiler = profile(tmp_path, formats=Profiler.valid_formats, with_scopes=True, with_backtrace=True)

    @profiler
    def step():
        out = net(mge.Tensor(np.ones((64, 64))))
        profiler.step()
        return out

    step(), step()
    profiler.dump()
    events = [event for event in events_in(tmp_path) if event["ph"] == "X"]
    assert [event["name"] for event in events] == ["with_bias", "Linear", "Sequential", "step"] * 2
    assert events[0]["args"]["line"].startswith("test_profiler.py:")
    assert max(e["args"]["bytes"] for e in events_in(tmp_path) if e["ph"] == "C") >= 64 * 256 * 4
    line = ElementTree.parse(tmp_path / f"{os.getpid()}.memory_flow.svg").getroot()[-1]
    assert len(line.get("points").split()) == len(events)
    assert M.Module.__call__ is plain_call


def test_results_are_written_at_exit_and_merged(tmp_path):
    code = "import megengine.utils.profiler as p, megengine as m; p.profile(lambda: -m.Tensor(1.0))()"
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    for _ in range(2):
        merge_trace_events(tmp_path / "profile")
    events = events_in(tmp_path / "profile", "merge")
    assert [event["name"] for event in events] == ["neg", "neg"]
    assert events[0]["pid"] != events[1]["pid"]


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match="no format 'pdf'"):
        Profiler(format="pdf")
    with pytest.raises(ValueError, match="no option 'rate'"):
        Profiler(rate=1)
    with pytest.raises(ValueError, match="holds no traces"):
        merge_trace_events(tmp_path)
    (tmp_path / "1.chrome_timeline.json").write_text("[")
    with pytest.raises(RuntimeError, match="not a Chrome trace"):
        merge_trace_events(tmp_path)
