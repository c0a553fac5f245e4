"""Importable for old programs. It has no public names: the loader needs no signal handlers."""
