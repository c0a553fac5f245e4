"""Tensorkiln: one deep-learning engine behind the MegEngine API."""
