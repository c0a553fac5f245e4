"""The state behind MegEngine's switches. They are remembered, and none changes a result."""

__compute_mode = "default"
_benchmark_kernel = False
_deterministic_kernel = False
