"""The process behind the Train button. It takes `train`'s arguments as JSON, and prints one JSON event per line."""

import importlib
import json
import logging
import sys
from typing import Any

from octlearn.errors import OctlearnError
from octlearn.utils.logging import logger, progress_listeners


class _EventHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_event(**{"warning" if record.levelno >= logging.WARNING else "text": record.getMessage()})


def main(arguments: dict[str, Any]) -> None:
    logger.handlers = [_EventHandler()]
    progress_listeners.append(lambda title, completed, total: _print_event(text=title, fraction=completed / total))
    try:
        # The public API is a layer above this package, and this process is a client of it.
        importlib.import_module("octlearn").train(**arguments)
    except (OctlearnError, OSError) as error:
        _print_event(error=str(error))
        sys.exit(1)


def _print_event(**event: Any) -> None:
    print(json.dumps(event), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
