"""Record the original's answers to the parity cases."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from parity import outcomes

_SECONDS_PER_CASE = 60


def run_original(python, family):
    """The outcomes of a family under the interpreter `python`, which starts again after each crash."""
    found = {}
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    # Otherwise MXNet's errors arrive late, and in a later case.
    environment["MXNET_ENGINE_TYPE"] = "NaiveEngine"
    while True:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            log.touch()
            command = [python, __file__, family, "--worker", str(log), "--skip", str(len(found))]
            ended = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
            entries = [json.loads(line) for line in log.read_text().splitlines()]
        found.update(entry for entry in entries if entry)
        if entries and entries[-1] is None:
            return found
        if not entries:
            raise RuntimeError(f"the original cannot import cases_{family}.py:\n{ended.stderr[-3000:]}")


def _work(family, log, skip):
    from parity.registry import cases_of

    cases = list(cases_of(family).values())
    if "tensorkiln" in sys.modules:
        sys.exit("this interpreter has Tensorkiln, not the original")
    if not outcomes.is_mxnet(family):
        import megengine

        # By default, errors arrive late and CPU results vary from run to run.
        megengine.config.async_level = 0
    with open(log, "w", buffering=1) as file:
        for case in cases[skip:]:
            # This entry stands unless the case lives to replace it.
            print(json.dumps([case.name, {"crash": True}]), file=file)
            signal.alarm(_SECONDS_PER_CASE)
            outcome = outcomes.outcome_of(case)
            if complaint := outcomes.complaint(case, outcome):
                outcome["complaint"] = complaint
            print(json.dumps([case.name, outcome]), file=file)
        print("null", file=file)
    os._exit(0)  # After an error, the original may hang in its exit handlers.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"default: {' '.join(outcomes.families())}")
    parser.add_argument("--original", metavar="PYTHON", help="an interpreter that has MegEngine 1.13")
    parser.add_argument("--mxnet", metavar="PYTHON", help="one that has MXNet 1.9.1, for the mx_ families")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--skip", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        _work(options.families[0], options.worker, options.skip)
    for family in options.families or outcomes.families():
        option = "mxnet" if outcomes.is_mxnet(family) else "original"
        if not (python := getattr(options, option)):
            parser.error(f"--{option} is required for the family {family}")
        found, path = run_original(python, family), outcomes.recording_of(family)
        outcomes.write(path, found)
        print(f"{family}: {len(found)} cases, {path.stat().st_size / 1000:.0f} kB")
        for name, outcome in found.items():
            if "crash" in outcome or "complaint" in outcome:
                print(f"  {name}: {outcome.get('complaint', 'the original crashes or hangs')}")


if __name__ == "__main__":
    main()
