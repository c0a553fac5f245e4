import logging
import re

import pytest

from megengine import logger as log


@pytest.fixture
def logger(request, monkeypatch, capsys):
    monkeypatch.setattr(log, "_all_loggers", [])
    monkeypatch.setattr(log, "_default_level", logging.INFO)
    monkeypatch.setattr(log.MegEngineLogFormatter, "log_fout", None)
    return lambda suffix="": log.get_logger(request.node.name + suffix)


def undated(text):
    return re.sub(r"\d\d \d\d:\d\d:\d\d", "DATE", text)


def test_messages_look_as_the_originals_do(logger, capsys):
    logger().debug("hidden")
    logger().info("step %d", 3)
    logger().warning("100% full")
    assert undated(capsys.readouterr().err).splitlines() == [
        "\x1b[32mDATE \x1b[0mstep 3",
        "\x1b[32mDATE \x1b[0m\x1b[1;31mWRN 100% full\x1b[0m",
    ]
    assert log._all_loggers == [logger()]


def test_the_file_gets_everything_without_colour(logger, capsys, tmp_path):
    log.set_log_file(tmp_path / "log")
    logger().error("failed", exc_info=KeyError("why"))
    logger().info("\n".join(map(str, range(300))))
    log.MegEngineLogFormatter.log_fout.close()
    text = undated((tmp_path / "log").read_text())
    assert re.match(r"\[DATE \d+@test_logger.py:\w+\] ERR failed\nKeyError: 'why'\n", text)
    assert "\n150\n" in text
    assert "\n127\n\x1b[35m[44 log lines omitted" in capsys.readouterr().err


def test_levels(logger):
    old = logger()
    log.set_log_level("ERROR", update_existing=False)
    assert (old.level, logger("new").level) == (logging.INFO, logging.ERROR)
    log.enable_debug_log()
    assert old.level == logger("new").level == logging.DEBUG
    with pytest.raises(ValueError, match="LOUD"):
        log.set_log_level("LOUD", update_existing=False)


def test_the_engines_level_is_restored():
    engine = logging.getLogger("megbrain")
    before = engine.level
    with pytest.raises(KeyError), log.replace_mgb_log_level(logging.CRITICAL):
        assert engine.level == logging.CRITICAL
        raise KeyError
    assert engine.level == before
