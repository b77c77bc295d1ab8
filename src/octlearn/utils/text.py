"""Formatting of counts, lists and durations for messages."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

_CONTROL_CHARACTERS = {code: "\ufffd" for code in [*range(32), *range(127, 160)] if code != ord("\n")}


def remove_control_characters(text: str) -> str:
    """Replace the control characters through which a file name could send escape sequences to a terminal."""
    return text.translate(_CONTROL_CHARACTERS).encode(errors="replace").decode()


def format_truncated_list(items: Iterable[object], max_items: int = 5, separator: str = ", ") -> str:
    """Join the first `max_items` items, followed by the number of omitted ones."""
    texts = [str(item) for item in items]
    suffix = [f"and {len(texts) - max_items:,} more"] if len(texts) > max_items else []
    return separator.join(texts[:max_items] + suffix)


def format_count(count: int, noun: str) -> str:
    """Format a count with its singular or plural noun, as in "1,200 scans"."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_counts(counts: Mapping[str, int]) -> str:
    """Format counts that are keyed by their singular nouns."""
    return ", ".join(format_count(count, noun) for noun, count in sorted(counts.items()))


def format_duration(seconds: float) -> str:
    """Format a duration as MM:SS or H:MM:SS."""
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
