"""`liftstream refine`: run the batch job now, on the engine's experience or from a past campaign."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.cli import table_options as tables
from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.cli.printing import print_figures
from engine.errors import LiftstreamError
from engine.runtime import logs

if TYPE_CHECKING:
    from engine.evaluate.tables.spec import TableSpec
    from engine.runtime.control import Deployment, Rows


def refine(
    context: typer.Context,
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
    table: Annotated[
        Path | None, typer.Option(help="A past campaign to start warm from.", rich_help_panel="Tables")
    ] = None,
    action: tables.Action = None,
    control: tables.Control = None,
    outcome: tables.Outcome = None,
    randomized: tables.Randomized = False,
    propensity: tables.Propensity = None,
    estimate_propensities: tables.EstimatePropensities = False,
    customer: tables.Customer = None,
    time: tables.Time = None,
    ignore: tables.Ignore = None,
    keep: tables.Keep = None,
    decimal: tables.Decimal = None,
    time_format: tables.TimeFormat = None,
    blank_is_zero: tables.BlankIsZero = False,
    as_json: AsJson = False,
) -> None:
    """Fit the forest, simulator and DQN now. The result goes live only if it passes the gate."""
    if table is None and (action or control or outcome):
        raise LiftstreamError("--action, --control and --outcome describe a table; name it with --table")
    past = _past_rows(table, tables.table_spec(context.params), config_path, state) if table else None
    with open_deployment(config_path, state) as deployment:
        if past is not None:
            _refuse_if_learned(past, deployment)
        record, pinned = deployment.refine(past), deployment.models().pinned
    if record.result == "failed":
        raise LiftstreamError(f"nothing was changed: {record.verdict['reason']}")
    if as_json:
        print_figures(record.summary(), as_json)
        return
    figures = {name: value for name, value in record.verdict.items() if name != "promoted"}
    heading = {"version": record.version, "result": record.result, "reason": figures["reason"]}
    print_figures(heading | figures, as_json)
    if record.result == "promoted" and pinned is not None:
        print(f"Version {pinned} is pinned, and serves until `liftstream models --unpin`.")


def _past_rows(table: Path, spec: "TableSpec", config_path: Path | None, state: Path | None) -> "Rows":
    from engine.evaluate.tables.campaign import open_campaign
    from engine.runtime.config_file import read_config
    from engine.runtime.folder.deployment import start_folder
    from engine.runtime.warm_start import settled_rows

    if config_path is None:
        raise LiftstreamError("--table needs --config, which says what the actions and features are")
    config = read_config(config_path)
    with open_campaign(table, spec) as campaign:
        for doubt in campaign.warnings:
            logs.warning("table_in_doubt", reason=doubt)
        rows = settled_rows(campaign, config)
    if state is not None:
        start_folder(state, config)
    return rows


def _refuse_if_learned(past: "Rows", deployment: "Deployment") -> None:
    """The same rows twice would pass for twice the evidence."""
    import numpy as np

    telling = ["trigger", "action", "revenue"]
    if np.isin(past[telling], deployment.restore().learner.experience.rows()[telling]).all():
        raise LiftstreamError("this table has been learned already; to refine again, leave out its options")
