"""Parsing of visit dates in sheets and directory names, for matching with those in file headers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

_YEAR_FIRST = ("%Y %m %d", "%Y%m%d")
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def parse_date_candidates(column: Iterable[str]) -> dict[str, set[date]]:
    """Map each text to no date, one, or two if the column does not show whether the day comes first."""
    texts = set(column)
    orders = [{text: _parse_date(text, order) for text in texts} for order in (_DAY_FIRST, _MONTH_FIRST)]
    max_parsed = max(sum(map(bool, order.values())) for order in orders)
    best_orders = [order for order in orders if sum(map(bool, order.values())) == max_parsed]
    return {
        text: _parse_unambiguous_date(text) or set().union(*(order[text] for order in best_orders)) for text in texts
    }


def _parse_unambiguous_date(text: str) -> set[date]:
    if re.fullmatch(r"[3-5]\d{4}(\.\d+)?", text):
        return {_SPREADSHEET_EPOCH + timedelta(int(text[:5]))}
    # Dates with dots always have the day first.
    return _parse_date(text, _YEAR_FIRST + _NAMED_MONTH + (_DAY_FIRST if "." in text else ()))


def _parse_date(text: str, formats: Iterable[str]) -> set[date]:
    day = " ".join(re.split(r"[-/._,\s]+|(?<=\d)T", text)[:3])
    for date_format in formats:
        with suppress(ValueError):
            return {datetime.strptime(day, date_format).date()}
    return set()
