"""The version of MegEngine whose API this is. `tensorkiln.__version__` is our own."""

__version__ = "1.13.0"
git_version = "tensorkiln"
