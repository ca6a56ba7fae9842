"""What the user says about a campaign table."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.evaluate.errors import LogError
from engine.evaluate.tables.cells import Decimal


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    """What the columns mean. Every column that is not named here is a feature."""

    action: str
    control: object
    outcome: str
    randomized: bool = False
    propensity: str | None = None
    estimate_propensities: bool = False
    customer: str | None = None
    time: str | None = None
    rule: str | None = None
    segment: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    decimal: Decimal | None = None
    time_format: str | None = None
    blank_is_zero: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if [self.randomized, self.propensity is not None, self.estimate_propensities].count(True) != 1:
            raise LogError(
                "declare how actions were assigned, with exactly one of --randomized (the same chances for "
                "every row), --propensity COLUMN (the logged probability of each row's action) or "
                "--estimate-propensities (an observational estimate)"
            )
