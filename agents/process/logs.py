"""An agent's log: one line for each event, as text or JSON."""

import json
import logging
import sys

log = logging.getLogger("peerfuse")


class _LogLines(logging.Formatter):
    """One line for each event, whatever text a peer put into it."""

    def __init__(self, site: str, as_json: bool) -> None:
        super().__init__()
        self._site, self._as_json = site, as_json

    def format(self, record: logging.LogRecord) -> str:
        when, text = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"), record.getMessage()
        if self._as_json:
            line = {"time": when, "level": record.levelname.lower(), "site": self._site, "message": text}
            return json.dumps(line | getattr(record, "fields", {}))
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        line_ = f"{when} {self._site}: {level}{text if text.isprintable() else ascii(text)}"
        return f"{line_}\n{self.formatException(record.exc_info)}" if record.exc_info else line_


def start_logging(site: str, level: int | str, as_json: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LogLines(site, as_json))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
