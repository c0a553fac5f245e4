"""Record the original's results for cases.py: python tests/data_parity/record.py ORIGINAL_PYTHON"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def record():
    # In place of this folder, and last, so that tests/megengine cannot hide the original.
    sys.path = [*sys.path[1:], str(HERE.parent)]
    from data_parity.cases import CASES, evaluate

    lines = []
    for case in CASES:
        with tempfile.TemporaryDirectory() as root:
            try:
                outcome = {"result": evaluate(case, Path(root))}
            except Exception as error:
                outcome = {
                    "raises": next(c.__name__ for c in type(error).__mro__ if c.__module__ == "builtins")
                }
        lines.append(json.dumps({"case": case, **outcome}, separators=(",", ":")))
    (HERE / "recorded.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        record()
    elif len(sys.argv) == 2:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run([sys.argv[1], __file__, "--here"], check=True, env=environment)
    else:
        sys.exit(__doc__)
