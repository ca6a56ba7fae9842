"""Reads single fields of an event, as people spell them. A bad one raises ValueError with the reason."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Literal

# A type's place is stored, and the types from `profile` on do not move event time.
EventType = Literal[
    "trigger", "outcome", "activity", "heartbeat", "profile", "consent", "unsubscribe", "send", "erase"
]
MAX_ID_LENGTH = 512
LARGEST_NUMERIC_ID = 10**40
MAX_MONEY = 1e12
# Epoch seconds from here on lie past the year 5000, so such a number is in milliseconds.
MILLISECONDS_FROM = 1e11
_COMPACT_DATE = re.compile(r"20\d{6}")  # as epoch seconds, 20260301 would fall in 1970
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def shown(value: object) -> str:
    """A short echo of a value. Containers are only named, as they can be huge or hold personal data."""
    if isinstance(value, int) and abs(value) >= LARGEST_NUMERIC_ID:
        return "a very large number"
    return (
        f"{value!r:.60}"
        if value is None or isinstance(value, str | int | float)
        else f"a {type(value).__name__}"
    )


def id_text(value: object) -> str | None:
    """An id as text, or None if it cannot be one. 7, 7.0 and "7" are the same id."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    if isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < LARGEST_NUMERIC_ID:
        return str(value)
    if not isinstance(value, str) or not 0 < len(text := value.strip()) <= MAX_ID_LENGTH:
        return None
    return text if text.isascii() or text == text.encode(errors="ignore").decode() else None


def number(value: object) -> float:
    """NaN if the value neither is nor spells a finite number."""
    if isinstance(value, str) and value.strip().lower() in _TRUTHS:
        return float(_TRUTHS[value.strip().lower()])
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return result if math.isfinite(result) else math.nan


def event_time(value: object) -> float:
    """Epoch seconds from ISO 8601, or from epoch seconds or milliseconds; NaN if bad. No offset means UTC."""
    seconds = math.nan
    try:
        if isinstance(value, str):
            text = value.strip().upper().removesuffix(" UTC")
            is_epoch = text.replace(".", "", 1).isdecimal() and not _COMPACT_DATE.fullmatch(text)
            value = float(text) if is_epoch else datetime.fromisoformat(text)
        if isinstance(value, datetime):
            seconds = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        elif isinstance(value, Real) and not isinstance(value, bool):
            seconds = float(value) / (1000 if float(value) >= MILLISECONDS_FROM else 1)
    except (ValueError, OverflowError):
        return math.nan
    return seconds if 0 <= seconds < MILLISECONDS_FROM else math.nan


def read_id(name: str, value: object) -> str:
    if (text := id_text(value)) is None:
        raise ValueError(
            f"`{name}` is {shown(value)}; give text of 1 to {MAX_ID_LENGTH} characters, or an integer"
        )
    return text


def read_time(value: object) -> float:
    if math.isnan(seconds := event_time(value)):
        raise ValueError(f"`time` is {shown(value)}; give ISO 8601, or epoch seconds or milliseconds")
    return seconds


def read_money(value: object) -> float:
    if not abs(amount := 1.0 if value is None else number(value)) <= MAX_MONEY:
        raise ValueError(f"`value` is {shown(value)}; give a number of at most {MAX_MONEY:.0e} either way")
    return amount


def read_truth(name: str, value: object) -> bool:
    if (truth := number(value)) not in (0, 1):
        raise ValueError(f"`{name}` is {shown(value)}; give true or false")
    return bool(truth)


def read_choice(name: str, value: object, choices: Mapping[str, int]) -> int:
    """One of `choices`, spelled exactly or else in any letter case."""
    if isinstance(value, str):
        if value in choices:
            return choices[value]
        for choice, code in choices.items():
            if choice.casefold() == value.strip().casefold():
                return code
    raise ValueError(f"`{name}` is {shown(value)}; use one of {', '.join(choices)}")


def read_probability(name: str, value: object) -> float:
    if not 0 <= (chance := number(value)) <= 1:
        raise ValueError(f"`{name}` is {shown(value)}; give a probability between 0 and 1")
    return chance
