import re


def test_it_fits_the_forces_and_finds_the_well(example, capsys):
    example.main(["--steps", "1000"])
    error, well, truth = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert error < 3 and abs(well - truth) < 0.01
