"""Importable for old programs. It has no public names."""
