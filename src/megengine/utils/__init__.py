"""Tools around models and their files."""

from ..core.submodules import on_first_use

__getattr__ = on_first_use(__name__)
