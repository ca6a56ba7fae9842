"""A report as plain data, and its rendering as one HTML page that needs no network and runs no script."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.errors import LiftstreamError
from engine.evaluate.interval import Interval, Tone, signed


@dataclass(frozen=True)
class Bar:
    """An estimate with its interval; None shows as "not estimable". `cells` fill further columns."""

    label: str
    value: Interval | None
    cells: Sequence[str] = ()
    highlight: bool = False


@dataclass(frozen=True)
class Bars:
    """A table of intervals drawn on one scale. `columns` head the label, the value and the cells."""

    columns: Sequence[str]
    rows: Sequence[Bar]

    @property
    def axis(self) -> "Axis":
        return Axis.over(
            [0, *(end for row in self.rows if row.value for end in (row.value.low, row.value.high))]
        )


@dataclass(frozen=True)
class Lines:
    """A line chart. Each series has a value, or None, for every x. The first series is drawn boldest."""

    x_label: str
    y_label: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float | None]]

    @property
    def x_axis(self) -> "Axis":
        return Axis.over(self.x)

    @property
    def y_axis(self) -> "Axis":
        return Axis.over([0, *(y for line in self.series.values() for y in line if y is not None)])


@dataclass(frozen=True)
class Grid:
    """A table of text."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Section:
    """`detail` sections appear on the page but not in the terminal."""

    title: str
    text: str
    blocks: Sequence[Bars | Lines | Grid] = ()
    detail: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    headline: str
    tone: Tone = "unclear"
    figures: Sequence[tuple[str, str]] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()

    def html(self) -> str:
        # Every command imports this module, and few render.
        from jinja2 import Environment, PackageLoader, StrictUndefined

        templates = Environment(
            loader=PackageLoader("engine.evaluate.pages"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.globals.update(Bars=Bars, Lines=Lines, isinstance=isinstance)
        templates.filters.update(signed=signed)
        return templates.get_template("page.html").render(page=self)

    def write(self, path: Path) -> None:
        try:
            path.write_text(self.html(), encoding="utf-8")
        except OSError as error:
            raise LiftstreamError(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def over(cls, values: Sequence[float]) -> "Axis":
        low, high = min(values), max(values)
        return cls(low, high if high > low else low + 1)

    def place(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> dict[float, str]:
        """About five round values, with their labels."""
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough)
        steps = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return {count * step: f"{count * step:,.12g}" for count in steps}
