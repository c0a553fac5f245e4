"""Results as text, as a Markdown table and as a chart."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from ..core.extras import import_extra
from ..formats.atomic import StrPath, atomic_write
from .results import Measured, Results, Row

_KINDS = {"inference": "#2a6fb0", "training": "#c8642d", "other": "#7a7f87"}
# The groups that are not whole float32 models. Each has a mean of its own.
_OTHER = {"int8", "kernel", "elementwise", "transforms", "operators", "overhead", "nd-small", "nd-large"}
_OTHER |= {"embeddings", "loaders", "onnx"}


def describe(row: Row) -> str:
    lines = [row.title]
    for name, entry in row.entries.items():
        if entry.status != "ok":
            lines.append(f"  {name:14}{entry.status}: {entry.message}")
            continue
        line = f"  {name:14}{entry.latency * 1e3:10.3f} ms {entry.peak_bytes >> 20:5} MiB"
        line += f"  compile {entry.compile_seconds:4.1f} s"
        line += f" {entry.share_of_fma_peak:5.0%} of FMA peak" * bool(row.flops)
        line += f" {entry.share_of_bandwidth:4.0%} of bandwidth" * bool(row.bytes)
        peers = sorted(row.timed(False).items(), key=lambda peer: peer[1]) if entry.ours else []
        lines.append(line + "".join(f"  {seconds / entry.latency:.2f}x {peer}" for peer, seconds in peers))
    return "\n".join(lines)


def _figures(measured: Measured) -> list[tuple[str, str]]:
    pairs = [(name, f"{value:.4g} {unit}".strip()) for name, value, unit in measured.figures]
    return pairs + [(measured.status, measured.message)] * (measured.status != "ok")


def describe_measured(measured: Measured) -> str:
    return "\n".join([measured.name, *[f"  {name:64}{value}" for name, value in _figures(measured)]])


def _kind(row: Row) -> str:
    if row.group in _OTHER:
        return "other"
    return "training" if row.job == "train" else "inference"


def summary(results: Results, contestant: str | None) -> list[str]:
    kinds: dict[str, list[float]] = {"Float32 inference": [], "Training": []}
    for row in results.rows:
        if ratio := row.speed_up(contestant):
            about = {"inference": "Float32 inference", "training": "Training"}.get(_kind(row), row.group)
            kinds.setdefault(about, []).append(ratio)
    return [
        f"{about}: geometric mean {statistics.geometric_mean(ratios):.2f}x over {len(ratios)} rows, "
        f"the worst {min(ratios):.2f}x."
        for about, ratios in kinds.items()
        if ratios
    ]


def _cell(text: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\|<>[]*`" else letter for letter in " ".join(text.split()))


def table(results: Results, contestant: str | None) -> str:
    """The races, and then the figures."""
    lines = [
        f"| {' | '.join(map(_cell, [measured.name, *pair]))} |"
        for measured in results.measurements
        for pair in _figures(measured)
    ]
    parts = [_races(results, contestant)] if results.rows or not lines else []
    if lines:
        parts.append("\n".join(["| Measurement | Figure | Value |", "|---|---|---|", *lines]))
    return "\n\n".join(parts)


def _races(results: Results, contestant: str | None) -> str:
    lines = ["| Work | Ours, ms | Fastest peer | Its ms | Speed-up | Our MiB | Its MiB |", "|---" * 7 + "|"]
    for row in results.rows:
        if (ours := row.entries.get(row.ours(contestant))) is None:
            continue
        cells = [row.title, f"{ours.latency * 1e3:.4g}" if ours.status == "ok" else ours.status]
        if (ratio := row.speed_up(contestant)) and (name := row.fastest_peer()):
            peer = row.entries[name]
            cells += [name, f"{peer.latency * 1e3:.4g}", f"{ratio:.2f}x"]
            cells += [str(entry.peak_bytes >> 20) for entry in (ours, peer)]
        lines.append(f"| {' | '.join(map(_cell, cells + [''] * (7 - len(cells))))} |")
    return "\n".join([*lines, "", *summary(results, contestant)])


def draw(results: Results, contestant: str | None, path: StrPath, groups: Sequence[str] = ()) -> None:
    """A bar for each row that has a peer. The file's ending chooses the format."""
    bars = [(row, ratio) for row in results.rows if (ratio := row.speed_up(contestant))]
    bars = [bar for bar in bars if not groups or bar[0].group in groups]
    if not bars:
        raise ValueError(f"no row has both {contestant or 'us'} and a peer, so there is nothing to draw")
    bars.sort(key=lambda bar: list(_KINDS).index(_kind(bar[0])))
    figure = import_extra("matplotlib.figure", "bench", "Drawing a chart").Figure(
        figsize=(8, 1.1 + 0.22 * len(bars)), dpi=110, layout="constrained"
    )
    axes, text = figure.subplots(), {"fontsize": 8.5, "parse_math": False}
    drawn = axes.barh(range(len(bars)), [r for _, r in bars], color=[_KINDS[_kind(row)] for row, _ in bars])
    axes.bar_label(drawn, [f"{ratio:.2f}x {row.fastest_peer()}" for row, ratio in bars], padding=3, **text)
    axes.set_yticks(range(len(bars)), [row.title for row, _ in bars], **text)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.3 * max(1, *[ratio for _, ratio in bars])), ylim=(len(bars) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    machine = f"{results.machine.get('processor')}, {results.machine.get('threads')} threads"
    who = ", ".join(sorted({row.ours(contestant) for row, _ in bars}))
    axes.set_xlabel(f"Speed of Tensorkiln ({who}) over the fastest peer\n{machine}", **text)
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix.lstrip(".").lower() or "png")
