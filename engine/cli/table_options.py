"""Options that say what a campaign table's columns mean. Their names match the fields of `TableSpec`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from engine.errors import LiftstreamError

if TYPE_CHECKING:
    from engine.evaluate.tables.spec import TableSpec


def _option(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=text, metavar=metavar, rich_help_panel="Tables", show_default=False)


Action = Annotated[str | None, _option("--action", "The action that each row got.", "COL")]
Control = Annotated[str | None, _option("--control", "The action that means no contact.", "VALUE")]
Outcome = Annotated[str | None, _option("--outcome", "What followed: a number, or yes/no.", "COL")]
Randomized = Annotated[bool, _option("--randomized", "Every row had the same chances of each action.")]
Propensity = Annotated[str | None, _option("--propensity", "The chance that the row's action had.", "COL")]
EstimatePropensities = Annotated[
    bool, _option("--estimate-propensities", "Estimate the chances from the features: observational.")
]
Customer = Annotated[str | None, _option("--customer", "Who the row is about, if customers repeat.", "COL")]
Time = Annotated[str | None, _option("--time", "When the action was taken. Else rows are shuffled.", "COL")]
Ignore = Annotated[list[str] | None, _option("--ignore", "Not a feature. May be repeated.", "COL")]
Keep = Annotated[
    list[str] | None, _option("--keep", "A feature, though it looks like an outcome. May be repeated.", "COL")
]
Decimal = Annotated[Literal["point", "comma"] | None, _option("--decimal", "The decimal mark, if in doubt.")]
TimeFormat = Annotated[str | None, _option("--time-format", "Such as %d/%m/%Y, if in doubt.", "PATTERN")]
BlankIsZero = Annotated[bool, _option("--blank-is-zero", "A blank outcome means no purchase.")]


def table_spec(given: Mapping[str, Any]) -> "TableSpec":
    """`given` holds a command's arguments by name, as `typer.Context.params` does."""
    from engine.evaluate.tables.spec import TableSpec

    if missing := [f"--{name}" for name in ("action", "control", "outcome") if given.get(name) is None]:
        raise LiftstreamError(f"say what the table holds: add {' and '.join(missing)}")
    names = (field.name for field in fields(TableSpec))
    return TableSpec(**{name: given[name] for name in names if given.get(name) is not None})
