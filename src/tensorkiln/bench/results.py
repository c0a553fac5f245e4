"""Results, and their JSON file."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from ..formats.atomic import StrPath, atomic_write
from ..formats.errors import FileFormatError
from .registry import Figure

FORMAT, VERSION = "tensorkiln-bench", 1
_LARGEST_FILE = 64 << 20


@dataclass
class Entry:
    """One contestant in one row. Times are in seconds."""

    ours: bool
    # "ok", "unavailable", "wrong", "crashed" or "timeout".
    status: str = "ok"
    message: str = ""
    # The median of each turn.
    samples: list[float] = field(default_factory=list)
    latency: float = 0
    throughput: float = 0
    peak_bytes: int = 0
    # Building or loading the model, and what the first two calls took beyond later ones.
    prepare_seconds: float = 0
    compile_seconds: float = 0
    error: float = 0
    share_of_fma_peak: float = 0
    share_of_bandwidth: float = 0


@dataclass
class Row:
    workload: str
    group: str
    job: str
    batch: int
    # By the textbook algorithms, and the least traffic: inputs, weights and outputs, once each.
    flops: int = 0
    bytes: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.job} {self.workload}, batch {self.batch}"

    def timed(self, ours: bool) -> dict[str, float]:
        """Latencies, ours or the peers'."""
        return {name: e.latency for name, e in self.entries.items() if e.status == "ok" and e.ours == ours}

    def ours(self, contestant: str | None) -> str:
        """`contestant`, or with none, the first of ours."""
        return contestant or next((name for name, entry in self.entries.items() if entry.ours), "")

    def fastest_peer(self) -> str | None:
        peers = self.timed(False)
        return min(peers, key=peers.__getitem__, default=None)

    def speed_up(self, contestant: str | None) -> float | None:
        """How many times as fast as the fastest peer."""
        peer, mine = self.fastest_peer(), self.timed(True).get(self.ours(contestant))
        return self.entries[peer].latency / mine if peer and mine else None


@dataclass
class Measured:
    """The figures of one measurement. `status` is as in an `Entry`."""

    name: str
    group: str
    status: str = "ok"
    message: str = ""
    figures: list[Figure] = field(default_factory=list)


@dataclass
class Results:
    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    measurements: list[Measured] = field(default_factory=list)

    def add(self, row: Row) -> None:
        for entry in row.entries.values():
            if entry.latency and self.machine.get("fma_peak"):
                entry.share_of_fma_peak = row.flops / entry.latency / self.machine["fma_peak"]
                entry.share_of_bandwidth = row.bytes / entry.latency / self.machine["bandwidth"]
        self.rows.append(row)

    def save(self, path: StrPath) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1).encode())


def load_results(path: StrPath) -> Results:
    problem = f"{os.fspath(path)} is not a file of benchmark results"
    if os.path.getsize(path) > _LARGEST_FILE:
        raise FileFormatError(f"{problem}: those are smaller than 64 MiB")
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        if (content["format"], content["version"]) != (FORMAT, VERSION):
            raise ValueError(f"it is {content['format']!r} of version {content['version']}")
        rows = [
            Row(**{**row, "entries": {name: Entry(**entry) for name, entry in row["entries"].items()}})
            for row in content["rows"]
        ]
        for entry in [entry for row in rows for entry in row.entries.values() if entry.status == "ok"]:
            if not all(0 < time < float("inf") for time in [entry.latency, *entry.samples]):
                raise ValueError("a time is not a positive number")
        measurements = [
            Measured(**{**each, "figures": [Figure(str(n), float(v), str(u)) for n, v, u in each["figures"]]})
            for each in content.get("measurements", [])
        ]
        return Results(dict(content["machine"]), rows, measurements)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileFormatError(f"{problem}: {reason}") from None
