"""The benchmark harness behind `tensorkiln bench`.

The modules that a worker imports (`registry`, `dialects`, `contestants`, `worker` and `suite`) also run
in the peers' interpreters, so they need only Python 3.10 and NumPy.
"""

from .dialects import Dialect, UnavailableError
from .registry import Case, workload

__all__ = ["Case", "Dialect", "UnavailableError", "workload"]
