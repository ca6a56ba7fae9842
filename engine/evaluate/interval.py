"""An estimate with its 95% interval, and how reports spell one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["good", "bad", "unclear"]


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: float, margin: float) -> "Interval":
        return cls(estimate, estimate - margin, estimate + margin)

    @classmethod
    def read(cls, entry: Mapping[str, Any] | None) -> "Interval | None":
        """The inverse of `entry_of`."""
        if entry is None or entry["estimate"] is None:
            return None
        return cls(entry["estimate"], entry["low"], entry["high"])

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.estimate * factor, self.low * factor, self.high * factor)

    @property
    def tone(self) -> Tone:
        return "good" if self.low > 0 else "bad" if self.high < 0 else "unclear"

    @property
    def span(self) -> str:
        return "" if self.low == self.high else f"{signed(self.low)} to {signed(self.high)}"

    def __str__(self) -> str:
        return signed(self.estimate) + (f" ({self.span})" if self.span else "")


def entry_of(interval: Interval | None) -> dict[str, Any]:
    """An interval as JSON. One that is not estimable keeps its keys, and they are null."""
    return dict(vars(interval)) if interval else dict.fromkeys(("estimate", "low", "high"))


def signed(value: float) -> str:
    """Three significant digits, a sign, and never an exponent."""
    if abs(value) < 1e-9:
        return "0"
    return f"{value:+,.{min(6, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"
