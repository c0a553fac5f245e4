"""The benchmark harness behind `tensorkiln bench`.

The modules that a worker imports (`registry`, `dialects`, `contestants`, `worker` and `suite`) also run
in the peers' interpreters, so they need only Python 3.10 and NumPy, and import every framework late.
"""

from .dialects import Dialect, UnavailableError
from .registry import Case, Figure, Task, custom_workload, measurement, workload
from .suite.onnx_files import onnx_workload

__all__ = [
    "Case",
    "Dialect",
    "Figure",
    "Task",
    "UnavailableError",
    "custom_workload",
    "measurement",
    "onnx_workload",
    "workload",
]
