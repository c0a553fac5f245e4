import re


def test_newton_finds_the_nearest_points(example, capsys):
    example.main(["--points", "200", "--width", "32"])
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 95
