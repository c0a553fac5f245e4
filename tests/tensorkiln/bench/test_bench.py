import json
import math

import numpy as np
import pytest

from tensorkiln.bench import registry
from tensorkiln.bench.comparison import welch
from tensorkiln.bench.dialects import MegEngine
from tensorkiln.bench.results import Entry, Results, Row, load_results
from tensorkiln.bench.worker import as_array
from tensorkiln.cli import main
from tensorkiln.core.interpreter import Abstract

USERS_FILE = """
import os, sys, time
from tensorkiln.bench import Case, Figure, custom_workload, measurement, workload

@workload("mine", eval=(3,), train=(4,))
def tiny(d, batch):
    conv, head = d.conv(2, 4, 3), d.linear(4, 3)
    return Case(lambda x: head(d.mean(d.relu(conv(x)), 2, 3)), [d.normal(batch, 2, 5, 5)])

@workload("broken")
def faulty(d, batch):
    if '"contestant": "eager"' in sys.argv[1]:
        os.abort()
    shift = '"contestant": "gluon"' in sys.argv[1]
    return Case(lambda x: x + int(shift), [d.normal(batch, 2)])

@workload("broken")
def stuck(d, batch):
    time.sleep(600)

def counter(step):
    def build(task):
        numbers = iter(range(int(open(f"{task.folder}/start").read()), 10**9, step))
        return lambda: {"n": [next(numbers)]}
    return build

def setup(task):
    with open(f"{task.folder}/start", "w") as file:
        file.write("7")
    return {"bytes": 64}

builders = {"numpy": counter(1), "eager": counter(1), "compiled": counter(2)}
custom_workload("counting", "own", builders, setup=setup)

def probe(number):
    return 1 / number + int(os.environ["OFFSET"])

@measurement("own")
def halves(lab):
    for number in 2, 0:
        yield Figure("a|half", lab.call(probe, number, OFFSET="3"), "s")
"""


def run(tmp_path, *words):
    (file := tmp_path / "mine.py").write_text(USERS_FILE)
    options = ["--file", str(file), "--rounds", "2", "--turn", "0.01", "-o", str(tmp_path / "out.json")]
    return main(["bench", "run", *words, *options]), load_results(tmp_path / "out.json")


def test_a_users_workload_runs_in_every_mode(tmp_path):
    status, results = run(tmp_path, "mine", "--contestants", "compiled,gluon", "--threads", "1")
    assert status == 0
    assert [(row.job, row.batch) for row in results.rows] == [("eval", 3), ("train", 4)]
    # The convolution's multiply-adds, and a little more.
    assert 3 * 25 * 4 * 18 * 2 < results.rows[0].flops < 3 * 25 * 4 * 20 * 2
    for entry in [entry for row in results.rows for entry in row.entries.values()]:
        assert (entry.status, len(entry.samples)) == ("ok", 2)
        assert entry.peak_bytes > 1 << 20 and entry.share_of_fma_peak > 0


def test_a_crash_a_wrong_result_and_a_hang_are_recorded_and_the_rest_go_on(tmp_path):
    status, results = run(tmp_path, "faulty", "--contestants", "eager,gluon,compiled")
    found = [(entry.status, len(entry.samples)) for entry in results.rows[0].entries.values()]
    assert (status, found) == (1, [("crashed", 0), ("wrong", 0), ("ok", 2)])
    status, results = run(tmp_path, "stuck", "--contestants", "eager", "--time-limit", "1")
    assert (status, results.rows[0].entries["eager"].status) == (1, "timeout")


def test_own_builders_are_checked_against_the_first_and_figures_outlive_a_crash(tmp_path, capsys):
    status, results = run(tmp_path, "own")
    (row,), (measured,) = results.rows, results.measurements
    found = {name: entry.status for name, entry in row.entries.items()}
    assert (status, row.bytes, found) == (1, 64, {"numpy": "ok", "eager": "ok", "compiled": "wrong"})
    assert (measured.figures, measured.status) == ([("a|half", 3.5, "s")], "crashed")
    assert "ZeroDivisionError" in measured.message
    assert main(["bench", "report", str(tmp_path / "out.json")]) == 0
    table = capsys.readouterr().out
    assert r"| halves | a\|half | 3.5 s |" in table and "| eval counting, batch 1 |" in table


@pytest.mark.parametrize("name", [n for n, each in registry.load().items() if getattr(each, "build", None)])
def test_built_in_workloads_fit_their_inputs(name, monkeypatch):
    # Only shapes matter here.
    monkeypatch.setattr(MegEngine, "_assign", lambda *_: None)
    monkeypatch.setattr(MegEngine, "weights", lambda self, *shape: np.empty(shape, np.float32))
    case = registry.load()[name].build(d := MegEngine(True), 2)
    for layer in d.layers:
        layer.eval()
    assert case.function(*[d.package.Tensor.wrap(Abstract(array)) for array in case.inputs]).shape[0] == 2


@pytest.mark.parametrize("name", ["add_in_place", "product", "set_row"])
def test_statements_run_as_often_as_the_batch_says(name):
    task, x = registry.task_for(f"small_{name}", "eval", 3), np.random.RandomState(0).rand(4, 4)
    expected = {"add_in_place": 7 * x, "product": 2 * x @ x, "set_row": x * [[1], [0], [1], [1]]}[name]
    for build in task.workload.builders.values():
        np.testing.assert_allclose(as_array(build(task)()), expected, rtol=1e-5)


def test_welch_agrees_with_the_closed_form_for_two_degrees_of_freedom():
    t = 3 / math.sqrt(2)
    assert welch([0, 2], [3, 5]) == pytest.approx(1 - t / math.sqrt(2 + t * t))


def saved(path, samples, status="ok"):
    entries = {
        "compiled": Entry(True, status, samples=samples, latency=sorted(samples)[1]),
        "torch": Entry(False, samples=[3, 3], latency=3),
    }
    Results({}, [Row("a|b $x^$", "mine", "eval", 1, entries=entries)]).save(path)
    # A file need not have this key.
    path.write_text(path.read_text().replace(',\n "measurements": []', ""))
    return str(path)


@pytest.mark.parametrize(
    ("samples", "status", "verdict", "code"),
    [
        ([1.3, 1.31, 1.29], "ok", "regression", 1),
        ([0.7, 1.3, 1.9], "ok", "same", 0),
        ([0.5, 0.51, 0.49], "ok", "improvement", 0),
        ([1, 1, 1], "crashed", "crashed", 1),
    ],
)
def test_compare(samples, status, verdict, code, tmp_path, capsys):
    old, new = saved(tmp_path / "old", [1, 1.01, 0.99]), saved(tmp_path / "new", samples, status)
    assert main(["bench", "compare", old, new]) == code
    assert verdict in capsys.readouterr().out


def test_report_keeps_names_as_text(tmp_path, capsys):
    chart = tmp_path / "chart.png"
    assert main(["bench", "report", saved(tmp_path / "run", [1, 2, 3]), "--chart", str(chart)]) == 0
    assert r"| eval a\|b $x^$, batch 1 | 2000 | torch | 3000 | 1.50x |" in capsys.readouterr().out
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"format": "tensorkiln-bench", "version": 2})])
def test_other_files_are_refused(content, tmp_path, capsys):
    (tmp_path / "run").write_text(content)
    assert main(["bench", "report", str(tmp_path / "run")]) == 1
    assert "is not a file of benchmark results" in capsys.readouterr().err
