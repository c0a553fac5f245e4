"""A profile in the layout that MegEngine's graphs report theirs in."""

from typing import Any

from tensorkiln.runtime.profile import Profile


def as_graph_profile(profile: Profile) -> dict[str, Any]:
    """Each kernel is an operator, with its times in seconds and its work."""
    operators, times, footprints = {}, {}, {}
    for number, (work, start, duration, *_) in enumerate(profile.events):
        key, begin = str(number), (start - profile.origin) / 1e9
        operators[key] = {"id": key, "name": f"{work.name} {work.operands}", "type": work.name}
        times[key] = {"cpu0": {"start": begin, "kern": begin, "end": begin + duration / 1e9}}
        footprints[key] = {"computation": work.flops, "memory": work.bytes}
    return {
        "profiler": {"host": times, "device": times, "opr_footprint": footprints},
        "graph_exec": {"operator": operators, "comp_seq": list(operators)},
    }
