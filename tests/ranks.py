"""Running test cases on several ranks. Starting a job takes a while, so one job runs all cases of a file."""

import importlib.util
import signal
import sys
import traceback

import pytest

from tensorkiln.distributed import launch

needs_mpi = pytest.mark.skipif(
    importlib.util.find_spec("mpi4py") is None or sys.platform == "win32",
    reason="needs the 'distributed' extra",
)


class Cases(dict):
    """A decorator that collects functions of the rank, which make their own assertions."""

    def __call__(self, case):
        self[case.__name__] = case
        return case

    def run(self, count, launcher=launch):
        """For each case, the tracebacks of the ranks on which it failed."""

        def work():
            from tensorkiln.distributed import get_rank

            signal.alarm(120)
            failures = {}
            for name, case in self.items():
                try:
                    case(get_rank())
                except (Exception, pytest.fail.Exception):
                    failures[name] = f"rank {get_rank()}: {traceback.format_exc()}"
                    # The ranks may now be out of step, and never return this.
                    print(failures[name], file=sys.stderr, flush=True)
            return failures

        found = launcher(work, count)
        return {name: "\n".join(each[name] for each in found if name in each) for name in self}
