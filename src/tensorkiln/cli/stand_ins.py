"""Empty distributions with the originals' names, which keep pip from installing the originals over us."""

import base64
import hashlib
import importlib.metadata
import re
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..core.errors import ArgumentError
from ..formats.atomic import atomic_write
from ..runtime.clashes import ORIGINAL_NAME, STAND_IN_MARK

DEFAULT_NAMES = ("megengine", "mxnet")


def record_hash(data: bytes) -> str:
    """A file's SHA-256 as a RECORD file gives it."""
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


@dataclass(frozen=True)
class StandIn:
    name: str
    version: str

    @classmethod
    def parse(cls, requirement: str) -> Self:
        """From NAME or NAME==VERSION."""
        match = re.fullmatch(rf"({ORIGINAL_NAME})(?:==(\d+(?:\.\d+)*(?:\.post\d+)?))?", requirement.lower())
        if match is None:
            raise ArgumentError(
                f"{requirement!r} is not a build of MegEngine or MXNet; "
                "give a name such as megengine, mxnet-cu112 or mxnet==1.8.0"
            )
        latest = "1.9.1" if match[1].startswith("mxnet") else "1.13.0"
        return cls(match[1].replace("_", "-"), (match[2] or latest) + STAND_IN_MARK)

    @property
    def _stem(self) -> str:
        return f"{self.name.replace('-', '_')}-{self.version}"

    def _files(self) -> dict[str, bytes]:
        folder = f"{self._stem}.dist-info"
        texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
            "Summary: An empty stand-in. Tensorkiln provides the package.\n",
            "WHEEL": "Wheel-Version: 1.0\nGenerator: tensorkiln\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files = {f"{folder}/{name}": text.encode() for name, text in texts.items()}
        rows = [f"{path},sha256={record_hash(data)},{len(data)}\n" for path, data in files.items()]
        return {**files, f"{folder}/RECORD": "".join([*rows, f"{folder}/RECORD,,\n"]).encode()}

    def write_wheel(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        wheel = folder / f"{self._stem}-py3-none-any.whl"
        with atomic_write(wheel) as file, zipfile.ZipFile(file, "w") as archive:
            for path, data in self._files().items():
                archive.writestr(path, data)
        return wheel

    def install(self, site: Path) -> None:
        """Unpack into `site`, in place of an earlier stand-in. `pip uninstall` removes it."""
        earlier = list(importlib.metadata.distributions(name=self.name))
        if real := [found.version for found in earlier if STAND_IN_MARK not in found.version]:
            raise ArgumentError(
                f"{self.name} {real[0]} itself is installed; run `tensorkiln doctor` and follow its repair"
            )
        with tempfile.TemporaryDirectory(dir=site) as staging:
            folder = Path(staging, f"{self._stem}.dist-info")
            folder.mkdir()
            for path, data in self._files().items():
                Path(staging, path).write_bytes(data)
            for old in site.glob(f"{self.name.replace('-', '_')}-*{STAND_IN_MARK}.dist-info"):
                shutil.rmtree(old)
            folder.rename(site / folder.name)
