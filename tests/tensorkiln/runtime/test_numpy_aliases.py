import os
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np
import tensorkiln
{}
print(hasattr(np, "int") and np.zeros(1, np.float).astype(np.int).dtype == int and np.product([2, 3]) == 6)
"""


@pytest.mark.parametrize(
    ("call", "setting", "restored"),
    [("", "", False), ("tensorkiln.restore_numpy_aliases()", "", True), ("", "1", True)],
)
def test_aliases_return_only_when_asked_for(call, setting, restored):
    environment = {**os.environ, "TENSORKILN_NUMPY_ALIASES": setting}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM.format(call)], env=environment, text=True)
    assert output.strip() == str(restored)
