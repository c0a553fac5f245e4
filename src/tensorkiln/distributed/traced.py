"""Keeping a traced call in step with the other ranks."""

from ..core import host_state
from ..core.interpreter import stack


def catch_up() -> None:
    """Before Python itself talks to other ranks: run what a trace has put off, and rule out skipping this."""
    host_state.needs_python()
    if stack.get():
        from ..runtime.replay.checked import current_session

        if (session := current_session()) is not None:
            session.interrupt()
