"""`liftstream backtest`: what the engine would have earned on a table, a stream or its own log."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from engine.cli import table_options as column
from engine.cli.options import AsJson, open_deployment
from engine.cli.progress import progress_bar
from engine.cli.report import HtmlPath, show
from engine.errors import LiftstreamError

if TYPE_CHECKING:
    from engine.core.config import Config
    from engine.evaluate.backtest import Settings

_table = partial(typer.Option, rich_help_panel="Tables")
_other = partial(typer.Option, rich_help_panel="Streams and the engine's own log")
_SOURCES = {
    "a TABLE": ("table",),
    "--events": ("events",),
    "--start or --end": ("start", "end"),
    "--own-log or --state": ("own_log", "state"),
}
_FOR_TABLES_ONLY = (
    *("action", "control", "outcome", "propensity", "estimate_propensities", "customer", "time", "ignore"),
    *("keep", "rule", "cost", "margin", "decimal", "time_format", "blank_is_zero", "seed"),
)


def backtest(
    context: typer.Context,
    table: Annotated[Path | None, typer.Argument(help="CSV, compressed CSV or Parquet.")] = None,
    action: column.Action = None,
    control: column.Control = None,
    outcome: column.Outcome = None,
    randomized: column.Randomized = False,
    propensity: column.Propensity = None,
    estimate_propensities: column.EstimatePropensities = False,
    customer: column.Customer = None,
    time: column.Time = None,
    ignore: column.Ignore = None,
    keep: column.Keep = None,
    rule: Annotated[str | None, _table(metavar="COL", help="The action that your own rule picks.")] = None,
    cost: Annotated[list[str] | None, _table(metavar="ACTION=X", help="An action's cost.")] = None,
    margin: Annotated[float | None, _table(help="The share of the outcome that is profit.")] = None,
    decimal: column.Decimal = None,
    time_format: column.TimeFormat = None,
    blank_is_zero: column.BlankIsZero = False,
    seed: Annotated[int | None, _table(min=0, help="Seeds the shuffle and the models.")] = None,
    events: Annotated[Path | None, _other(help="Replay this JSON Lines file of events.")] = None,
    decisions: Annotated[Path | None, _other(help="The engine's decisions on those events.")] = None,
    start: Annotated[str | None, _other(help="Replay the Kafka input topics from this time.")] = None,
    end: Annotated[str | None, _other(help="Replay the Kafka input topics up to this time.")] = None,
    own_log: Annotated[bool, _other("--own-log", help="Score a Kafka deployment's own decisions.")] = False,
    state: Annotated[Path | None, _other(help="Score the decisions kept in this state folder.")] = None,
    config_path: Annotated[Path | None, typer.Option("--config", help="The engine's TOML config.")] = None,
    segment: Annotated[str | None, typer.Option(metavar="NAME", help="Split results by this.")] = None,
    estimator: Literal["doubly_robust", "self_normalised", "ips"] = "doubly_robust",
    quick: Annotated[bool, typer.Option("--quick", help="No refinements and no causal forest.")] = False,
    html: HtmlPath = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what each action did, and what the engine and its rivals would have gained."""
    _check_source(context.params)
    spec, costs = column.table_spec(context.params) if table else None, _costs(cost)

    from engine.evaluate import backtest as backtests
    from engine.evaluate.pages.backtest import backtest_page
    from engine.runtime.config_file import read_config
    from engine.runtime.tuning import tuned_for_batches

    config = read_config(config_path) if config_path else None
    with progress_bar("Reading the log") as progress, tuned_for_batches():
        settings = backtests.Settings(estimator=estimator, quick=quick, progress=progress)
        if spec:
            results = backtests.backtest_table(
                table, spec, costs=costs, margin=margin, config=config, settings=settings
            )
        elif own_log or state:
            with open_deployment(config_path, state) as deployment:
                restored = deployment.restore()
            labels = {code: text for each in restored.partitions for code, text in each.labels.items()}
            results = backtests.backtest_own_log(restored.learner, labels, segment=segment, settings=settings)
        else:
            results = _backtest_stream(config, context.params, settings)
    show(results, backtest_page, as_json, html)


def _check_source(given: dict[str, Any]) -> None:
    named = [source for source, keys in _SOURCES.items() if any(given[key] for key in keys)]
    if len(named) != 1:
        raise LiftstreamError(f"name one log to backtest: {'; '.join(_SOURCES)}")
    if not given["table"] and (strays := [key for key in _FOR_TABLES_ONLY if given[key]]):
        raise LiftstreamError(f"--{strays[0].replace('_', '-')} is for tables, not for {named[0]}")
    if given["decisions"] and not given["events"]:
        raise LiftstreamError("--decisions goes with --events, the file that they were decided on")


def _costs(options: list[str] | None) -> dict[str, float]:
    costs = {}
    for option in options or ():
        action, _, amount = option.rpartition("=")
        try:
            costs[action] = float(amount)
        except ValueError:
            costs[action] = math.nan
        if not action or not 0 <= costs[action] < math.inf:
            raise LiftstreamError(f"--cost {option!r}: write an action and an amount, such as email=0.05")
    return costs


def _backtest_stream(config: "Config | None", given: dict[str, Any], settings: "Settings") -> dict[str, Any]:
    from engine.evaluate.backtest import backtest_events

    if config is None:
        raise LiftstreamError("give the --config that the events are to be replayed under")
    replay = partial(
        backtest_events,
        config=config,
        randomized=given["randomized"],
        segment=given["segment"],
        settings=settings,
    )
    if given["events"]:
        from engine.runtime.past_events import past_events

        path, decisions = Path(given["events"]), given["decisions"] and Path(given["decisions"])
        with past_events(path, config.mapping, decisions) as read:
            return replay(read, name=path.name)
    if config.kafka is None:
        raise LiftstreamError("--start and --end read Kafka, and the config has no [kafka] table")
    from engine.runtime.kafka.history import read_range

    read_topics = partial(read_range, config, _moment("start", given["start"]), _moment("end", given["end"]))
    return replay(read_topics, name=", ".join(config.kafka.input_topics))


def _moment(option: str, text: str | None) -> float | None:
    from engine.core.fields import event_time

    if text is not None and math.isnan(event_time(text)):
        raise LiftstreamError(f"--{option} {text!r}: write a time such as 2026-03-01T00:00:00Z")
    return None if text is None else event_time(text)
