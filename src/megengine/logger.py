"""Loggers that print in colour and can copy their messages to a file."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import ClassVar, TextIO

__all__ = [
    "MegEngineLogFormatter",
    "enable_debug_log",
    "get_logger",
    "replace_mgb_log_level",
    "set_log_file",
    "set_log_level",
    "set_mgb_log_level",
]

_all_loggers: list[logging.Logger] = []
_default_level: int | str = os.environ.get("MEGENGINE_LOGGING_LEVEL", "").strip().upper() or logging.INFO
_setup_lock = threading.Lock()

# Terminal colour codes.
_GREEN, _BLUE, _MAGENTA = "32", "34", "35"
_TAGS_AND_COLOURS = {
    logging.DEBUG: ("DBG ", "36"),
    logging.WARNING: ("WRN ", "1;31"),
    logging.ERROR: ("ERR ", "1;4;31"),
}


def _paint(text: str, colour: str) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour else text


class MegEngineLogFormatter(logging.Formatter):
    """Colours a record for the terminal, and writes it in full to the log file if one is set."""

    log_fout: ClassVar[TextIO | None] = None
    date_full = "[%(asctime)s %(lineno)d@%(filename)s:%(name)s] "
    date = "%(asctime)s "
    msg = "%(message)s"
    max_lines = 256

    def format(self, record: logging.LogRecord) -> str:
        """Return the terminal's text for `record`, with at most about `max_lines` lines."""
        record.message = record.getMessage()
        record.asctime = self.formatTime(record, self.datefmt)
        fields = vars(record)
        tag, colour = _TAGS_AND_COLOURS.get(record.levelno, ("", ""))
        message = tag + self.msg % fields
        traces = [self.formatException(record.exc_info)] if record.exc_info else []
        if record.stack_info:
            traces.append(self.formatStack(record.stack_info))

        if self.log_fout is not None:
            entry = "\n".join([self.date_full % fields + message, *traces])
            print(self._bracket_if_long(entry), file=self.log_fout, flush=True)

        parts = [_paint(self.date % fields, _GREEN) + _paint(message, colour)]
        parts += [_paint("  " + trace.replace("\n", "\n  "), _BLUE) for trace in traces]
        return self._shorten("\n".join(parts))

    def _bracket_if_long(self, entry: str) -> str:
        first, *rest = entry.split("\n")
        if len(rest) < self.max_lines:
            return entry
        marker = f"LONG_LOG_{len(rest)}_LINES"
        return "\n".join([first, f"BEGIN_{marker}{{", *rest, f"}}END_{marker}"])

    def _shorten(self, text: str) -> str:
        lines = text.split("\n")
        if len(lines) <= self.max_lines:
            return text
        kept = self.max_lines // 2
        note = f"[{len(lines) - 2 * kept} log lines omitted; set_log_file() keeps them all]"
        return "\n".join([*lines[:kept], _paint(note, _MAGENTA), *lines[len(lines) - kept :]])


def get_logger(
    name: str | None = None, formatter: type[logging.Formatter] = MegEngineLogFormatter
) -> logging.Logger:
    """Return the logger called `name`, set up on first use to print to standard error."""
    logger = logging.getLogger(name)
    with _setup_lock:
        if logger not in _all_loggers:
            handler = logging.StreamHandler()
            handler.setFormatter(formatter(datefmt="%d %H:%M:%S"))
            logger.setLevel(_default_level)
            logger.handlers[:] = [handler]
            logger.propagate = False
            _all_loggers.append(logger)
    return logger


def set_log_file(fout: str | os.PathLike[str] | TextIO, mode: str = "a") -> None:
    """Copy all later messages to `fout`: an open text file, or a path to open with `mode`."""
    if isinstance(fout, str | os.PathLike):
        MegEngineLogFormatter.log_fout = open(fout, mode, encoding="utf-8")  # type: ignore[assignment]  # noqa: SIM115
    else:
        MegEngineLogFormatter.log_fout = fout


def set_log_level(level: int | str, update_existing: bool = True) -> None:
    """Set the level of loggers made from now on and, if `update_existing`, of those already made."""
    global _default_level
    # A handler checks and converts the level as a logger would.
    _default_level = logging.NullHandler(level).level
    if update_existing:
        for logger in _all_loggers:
            logger.setLevel(level)


def set_mgb_log_level(level: int | str) -> int:
    """Set the level of the engine's logger, "megbrain", and return the level that it had."""
    previous = _engine_logger.level
    _engine_logger.setLevel(level)
    return previous


@contextlib.contextmanager
def replace_mgb_log_level(level: int | str) -> Iterator[None]:
    """Give the engine's logger another level inside a `with` block."""
    previous = set_mgb_log_level(level)
    try:
        yield
    finally:
        set_mgb_log_level(previous)


def enable_debug_log() -> None:
    """Let every logger print debug messages."""
    set_log_level(logging.DEBUG)


_engine_logger = get_logger("megbrain")
