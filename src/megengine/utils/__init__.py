"""Tools around models and their files."""
