"""Names from MegEngine's native runtime that programs and pickles refer to."""

from ..submodules import on_first_use

__getattr__ = on_first_use(__name__)
