import re
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _sibling_scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


def test_lite_is_as_accurate_as_the_simulation(example, capsys):
    pytest.importorskip("mlxtend")
    example.train_digits.main(["--limit", "400", "--epochs", "4", "--batch-size", "16", "--lr", "0.05"])
    example.main([])
    found = dict(
        re.findall(r"^(float|simulated int8|int8 in Lite): ([\d.]+)%", capsys.readouterr().out, re.M)
    )
    # One of the 80 held-out images is 1.25 points.
    assert float(found["int8 in Lite"]) == pytest.approx(float(found["simulated int8"]), abs=1.3)
    assert float(found["int8 in Lite"]) > max(float(found["float"]) - 8, 30)


def test_a_foreign_checkpoint_is_named(example):
    Path("checkpoint.pkl").write_text("something else")
    with pytest.raises(SystemExit, match=r"checkpoint\.pkl is not a checkpoint"):
        example.main(["--out", "."])
