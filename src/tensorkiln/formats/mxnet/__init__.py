"""The files of MXNet."""
