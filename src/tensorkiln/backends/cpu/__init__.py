"""The CPU back end: primitives become programs of generated kernels, each run as one native call."""
