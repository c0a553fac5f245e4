"""The built-in workloads and measurements."""
