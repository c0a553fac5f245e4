import re
from pathlib import Path

import numpy as np
import pytest


def test_it_finds_the_planted_signal_and_keeps_it_in_four_bits(example, capsys):
    example.main(["--lines", "6400", "--rows", "1000", "--width", "8", "--batch-size", "64"])
    *_, trained, served = map(float, re.findall(r"AUC ([\d.]+)", capsys.readouterr().out))
    assert trained > 0.72 and abs(served - trained) < 0.01


def test_a_spreadsheet_s_copy_reads_as_the_original_and_a_bad_line_is_named(example):
    clean, saved = Path("clean.tsv"), Path("saved.csv")
    example.generate(clean, 20, np.random.default_rng(0))
    text = "Label,I1\n" + clean.read_text().replace("\t", ",").upper() + "\n"
    saved.write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_equal(example.read(saved, 100, None), example.read(clean, 100, None))
    clean.write_text(clean.read_text() + "1\t2\n")
    with pytest.raises(SystemExit, match="line 21: expected 40 fields, but found 2"):
        example.main(["--data", "clean.tsv"])
