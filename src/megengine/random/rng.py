"""The global generator."""

from tensorkiln.ops.random import Stream

_stream = Stream()
