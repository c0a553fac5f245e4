"""Telling a regression from noise."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..core.extras import import_extra
from .results import Entry, Results


class Change(NamedTuple):
    title: str
    # "regression", "improvement", "same", "missing", or how the newer run failed.
    verdict: str
    # The newer latency over the older, and the chance of such a difference if nothing had changed.
    ratio: float = math.nan
    p_value: float = math.nan

    @property
    def is_bad(self) -> bool:
        return self.verdict not in ("improvement", "same", "missing")


def welch(old: Sequence[float], new: Sequence[float]) -> float:
    """The two-sided p-value of Welch's t-test."""
    if min(len(old), len(new)) < 2:
        raise ValueError("a comparison needs runs of at least two rounds")
    summaries = [(statistics.fmean(times), statistics.stdev(times), len(times)) for times in (old, new)]
    if not summaries[0][1] and not summaries[1][1]:
        return float(old[0] == new[0])
    stats = import_extra("scipy.stats", "bench", "Comparing benchmarks")
    return float(stats.ttest_ind_from_stats(*summaries[0], *summaries[1], equal_var=False).pvalue)


def _ours(results: Results) -> dict[str, Entry]:
    return {f"{row.title}, {name}": e for row in results.rows for name, e in row.entries.items() if e.ours}


def compare(old: Results, new: Results, alpha: float, threshold: float) -> Iterator[Change]:
    """Our own entries. A change counts if it is significant at `alpha` and larger than `threshold`."""
    before, after = _ours(old), _ours(new)
    if not before.keys() & after.keys():
        raise ValueError("the two runs have no row in common")
    for title, entry in before.items():
        if entry.status != "ok":
            continue
        if title not in after or after[title].status != "ok":
            yield Change(title, after[title].status if title in after else "missing")
            continue
        ratio, p_value = after[title].latency / entry.latency, welch(entry.samples, after[title].samples)
        counts = p_value < alpha and max(ratio, 1 / ratio) > 1 + threshold
        yield Change(
            title, "same" if not counts else "regression" if ratio > 1 else "improvement", ratio, p_value
        )
