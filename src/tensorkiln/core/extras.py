"""Late imports of optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an error that names the extra which provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which comes with Tensorkiln's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of Tensorkiln'
        ) from error
