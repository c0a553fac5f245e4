"""The MegEngine 1.13 API on the Tensorkiln engine."""
