"""The ```python examples of each page run in order, as one program in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def program_of(text):
    """The examples, with the prose blanked so that tracebacks give the page's own line numbers."""
    lines = [""] * (text.count("\n") + 1)
    for block in FENCE.finditer(text):
        for number, line in enumerate(block[2].splitlines(), text.count("\n", 0, block.start(2))):
            lines[number] = line.removeprefix(block[1])
    return "\n".join(lines)


PROGRAMS = {
    str(page.relative_to(ROOT)): program
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (program := program_of(page.read_text(encoding="utf-8"))).strip()
}


def test_only_python_blocks_are_taken():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  if a:\n      a = 2\n  ```\n"
    lines = dict(enumerate(program_of(page).splitlines(), 1))
    assert {number: line for number, line in lines.items() if line} == {
        3: "a = 1",
        10: "if a:",
        11: "    a = 2",
    }


@pytest.mark.parametrize("page", PROGRAMS)
def test_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(PROGRAMS[page], encoding="utf-8")
    ended = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert ended.returncode == 0, ended.stderr
