"""The value types that configuration sections are built from."""

import re
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

DAY = 86_400.0
LONGEST_DURATION = 3650 * DAY
UNIT_SECONDS = {"s": 1.0, "m": 60.0, "h": 3600.0, "d": DAY}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) *([smhd])", re.ASCII)
_CLOCK_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)", re.ASCII)


def parse_duration(text: object) -> float:
    """Seconds in a duration such as "90s", "15m", "1.5h" or "7d"."""
    found = _DURATION.fullmatch(text.strip().lower()) if isinstance(text, str) else None
    if not found:
        raise ValueError('write a number and a unit (s, m, h or d), such as "2d"')
    seconds = float(found[1]) * UNIT_SECONDS[found[2]]
    if seconds > LONGEST_DURATION:
        raise ValueError('the longest duration is "3650d"')
    return seconds


def _second_of_day(text: object) -> float:
    found = _CLOCK_TIME.fullmatch(text.strip()) if isinstance(text, str) else None
    if not found:
        raise ValueError('write a 24-hour time in quotes, such as "21:30"')
    return 3600.0 * int(found[1]) + 60.0 * int(found[2])


@lru_cache(maxsize=1024)
def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('use an IANA time zone name, such as "Europe/Paris"') from None
    return name


Duration = Annotated[float, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, Field(gt=0)]
ClockTime = Annotated[float, BeforeValidator(_second_of_day)]
ZoneName = Annotated[str, AfterValidator(known_zone)]
Money = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1, max_length=128)]


class Section(BaseModel):
    """A table of the configuration. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
