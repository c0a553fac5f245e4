"""Settings of fusion in traced functions."""


class GraphOptimizationConfig:
    """A hint that `trace` accepts. The compiler fuses whatever it can, however these are set."""

    def __init__(self) -> None:
        self.jit_fuse_dimshuffle: bool | None = None
        self.jit_fuse_reduce: bool | None = None

    def __repr__(self) -> str:
        return f"GraphOptimizationConfig({vars(self)})"
