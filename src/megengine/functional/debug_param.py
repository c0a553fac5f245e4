"""How kernels are chosen. The choice is remembered, but the engine's own rules pick every kernel."""

import enum
import functools
import operator

from tensorkiln.core.errors import ArgumentError

from .. import config


class Strategy(enum.Flag):
    """Ways to choose a kernel, which combine with `|`."""

    HEURISTIC = 1
    PROFILE = 2
    REPRODUCIBLE = 4
    OPTIMIZED = 8


def get_execution_strategy() -> Strategy:
    """The strategy that the `benchmark_kernel` and `deterministic_kernel` settings amount to."""
    strategy = Strategy.PROFILE if config.benchmark_kernel else Strategy.HEURISTIC
    return strategy | Strategy.REPRODUCIBLE if config.deterministic_kernel else strategy


def set_execution_strategy(option: Strategy | str) -> None:
    """Take a `Strategy`, or names joined by "_", such as "PROFILE_REPRODUCIBLE"."""
    if not isinstance(option, Strategy):
        names = str(option).split("_")
        if not set(names) <= set(Strategy.__members__):
            raise ArgumentError(
                f"{option!r} is not a strategy; join any of {list(Strategy.__members__)} by '_'"
            )
        option = functools.reduce(operator.or_, [Strategy[name] for name in names])
    config.benchmark_kernel = Strategy.PROFILE in option
    config.deterministic_kernel = Strategy.REPRODUCIBLE in option


get_conv_execution_strategy = get_execution_strategy
set_conv_execution_strategy = set_execution_strategy
