"""Machine code from Python: the kernel language, its compiler, and the runtime that calls it."""
