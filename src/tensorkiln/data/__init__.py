"""Loader machinery, shared by every front end."""
