"""Backtests from Python. Each gives the object that `liftstream backtest --json` prints.

A log that cannot support a figure raises `LogError`. `backtest_page` turns the results into a page.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engine.core.config import Config, load_config
from engine.core.learner import Learner
from engine.core.schema import ENGINE
from engine.evaluate.errors import LogError
from engine.evaluate.logs.settled_log import SettledLog
from engine.evaluate.logs.stream_log import Reader, Stream, stream_log
from engine.evaluate.logs.table_log import table_log
from engine.evaluate.pages.backtest import Results, backtest_page
from engine.evaluate.scoring.estimators import Method
from engine.evaluate.scoring.log import Log
from engine.evaluate.scoring.scorecard import Progress, quietly, score_log
from engine.evaluate.tables.campaign import open_campaign
from engine.evaluate.tables.events import overridden, table_config
from engine.evaluate.tables.spec import TableSpec

__all__ = [
    "LogError",
    "Settings",
    "TableSpec",
    "backtest_events",
    "backtest_own_log",
    "backtest_page",
    "backtest_table",
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`quick` leaves out refinements and the static causal forest."""

    estimator: str = Method.DOUBLY_ROBUST
    quick: bool = False
    progress: Progress = quietly


_USUAL = Settings()


def backtest_table(
    table: Any,
    spec: TableSpec,
    *,
    costs: Mapping[str, float] | None = None,
    margin: float | None = None,
    config: Config | Mapping[str, Any] | None = None,
    settings: Settings = _USUAL,
) -> Results:
    """`table` is a path, or a pandas or Polars data frame. `costs` and `margin` override the config's."""
    source = config.source if isinstance(config, Config) else config or {}
    if margin is not None:
        source = overridden(source, {"outcomes": {"margin": margin}})
    with open_campaign(table, spec) as campaign:
        fitted = table_config(campaign, source, costs or {})
        return _score(
            lambda folder: table_log(campaign, fitted, not settings.quick, folder, settings.progress),
            settings,
        )


def backtest_events(
    events: Sequence[Any] | Reader,
    config: Config | Mapping[str, Any],
    *,
    name: str = "the events",
    randomized: bool = False,
    segment: str | None = None,
    settings: Settings = _USUAL,
) -> Results:
    """`events` are Liftstream's own, in order: a list, or a function that yields them anew in batches."""
    loaded = load_config(config)
    stream = Stream(events if callable(events) else lambda: [events], name, randomized)
    return _score(
        lambda folder: stream_log(stream, loaded, segment, not settings.quick, folder, settings.progress),
        settings,
    )


def backtest_own_log(
    learner: Learner, labels: Mapping[float, str], *, segment: str | None = None, settings: Settings = _USUAL
) -> Results:
    """Score the settled decisions that a learner keeps, as they were made. `labels` are its partitions'."""
    rows = learner.experience.rows()
    rows = rows[rows["group"] == ENGINE]
    if not len(rows):
        raise LogError(
            "the engine has no settled decision yet; `liftstream status` says when a window next closes"
        )

    def build(folder: Path) -> Log:
        settled = SettledLog(learner.schema, folder, "the engine's own log", "logged", segment)
        settled.append(rows[rows["time"].argsort(kind="stable")])
        return settled.finish(labels)

    return _score(build, settings)


def _score(build: Callable[[Path], Log], settings: Settings) -> Results:
    method = Method(settings.estimator)
    with TemporaryDirectory(prefix="liftstream-") as folder:
        return score_log(build(Path(folder)), method, not settings.quick, settings.progress)
