"""Process-wide settings and services."""
