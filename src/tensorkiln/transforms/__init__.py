"""Interpreters: reverse mode, forward mode, batching and tracing."""
