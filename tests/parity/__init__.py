"""Differential tests against the original MegEngine. README.md explains how to add cases."""
