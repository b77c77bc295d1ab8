"""Messages and progress for users, on standard error. They are silenced through the `octlearn` logger."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from octlearn.utils.text import format_duration, remove_control_characters

_LOG_INTERVAL_SECONDS = 15

# Each is called with a task's title, its completed count and its total, whenever the task advances.
progress_listeners: list[Callable[[str, int, int], None]] = []


class _StandardErrorHandler(logging.Handler):
    """Unlike `logging.StreamHandler`, it follows later redirections of `sys.stderr`, as in a notebook."""

    def emit(self, record: logging.LogRecord) -> None:
        print(remove_control_characters(record.getMessage()), file=sys.stderr, flush=True)


logger = logging.getLogger("octlearn")
logger.addHandler(_StandardErrorHandler())
logger.propagate = False
if logger.level == logging.NOTSET:
    # Under torchrun, only the first process logs.
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)


def log_info(text: str) -> None:
    logger.info("%s", text)


def log_warning(text: str) -> None:
    logger.warning("%s", text)


@contextmanager
def suppress_info_logs() -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def track_progress(title: str, total: int, completed: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar or, without a terminal, logs a line at intervals."""
    if sys.stderr.isatty() and not progress_listeners and logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, completed=completed)
            yield lambda count: bar.advance(task, count)
        return

    start_time = last_log_time = time.monotonic()
    initial_count = completed

    def advance(count: int) -> None:
        nonlocal completed, last_log_time
        completed += count
        for listener in progress_listeners:
            listener(title, completed, total)
        now = time.monotonic()
        if now - last_log_time > _LOG_INTERVAL_SECONDS and completed > initial_count:
            remaining = (now - start_time) / (completed - initial_count) * (total - completed)
            log_info(f"{title}: {completed:,} of {total:,}, about {format_duration(remaining)} left")
            last_log_time = now

    yield advance
