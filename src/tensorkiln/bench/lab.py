"""Running one measurement."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .contestants import CONTESTANTS
from .processes import Settings, WorkerError
from .registry import Figure, Measurement
from .results import Measured


@dataclass(frozen=True)
class Lab:
    """What a measurement works with. `folder` is temporary, and `batch` is the user's choice, if any."""

    name: str
    settings: Settings
    folder: str
    batch: int | None

    def has(self, contestant: str) -> bool:
        return contestant in self.settings.pythons

    def call(
        self, function: Callable[..., Any], *arguments: Any, peer: str | None = None, **environment: str
    ) -> Any:
        """Call a function of the measurement's own file in a new process: ours, or that of contestant `peer`.

        The arguments and the result travel as JSON.
        """
        order = {"workload": self.name, "function": function.__name__, "arguments": arguments}
        python = self.settings.pythons[peer] if peer else sys.executable
        with self.settings.start(python, not peer or CONTESTANTS[peer].is_ours, order, environment) as worker:
            return worker.ask()["result"]


def measure(entry: Measurement, settings: Settings, batch: int | None) -> Measured:
    """A failure is recorded, with the figures that came before it."""
    found = Measured(entry.name, entry.group)
    with tempfile.TemporaryDirectory() as folder:
        try:
            if settings.device != "cpu":
                raise WorkerError("unavailable", "it is measured on the CPU only")
            for name, value, unit in entry.measure(Lab(entry.name, settings, folder, batch)):
                found.figures.append(Figure(name, float(value), unit))
        except WorkerError as error:
            found.status, found.message = error.status, str(error)
        except Exception as error:
            found.status, found.message = "crashed", f"{type(error).__name__}: {error}"
    return found
