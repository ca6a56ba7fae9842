"""`liftstream simulate`: policies and caps compared over a horizon, in the simulator fitted from the log."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.cli.report import show
from engine.errors import ConfigError, LiftstreamError
from engine.evaluate.pages.page import Grid, Page, Section

if TYPE_CHECKING:
    from engine.core.config import Config

_CAP_HELP = "Also try this cap on all contacts in place of the configured ones: 2/7d, or `none`. Repeatable."


def simulate(
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
    horizon: Annotated[str, typer.Option(help="How far to look ahead.")] = "90d",
    cap: Annotated[list[str] | None, typer.Option(metavar="LIMIT/PER", help=_CAP_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies and caps over a horizon. The figures are simulated, not measured."""
    from engine.core.settings import parse_duration

    try:
        seconds = parse_duration(horizon)
    except ValueError as error:
        raise LiftstreamError(f"--horizon {horizon}: {error}") from None
    if not seconds:
        raise LiftstreamError(f"--horizon {horizon}: give a time above zero, such as 90d")
    with open_deployment(config_path, state) as deployment:
        config = deployment.config
        caps = {"as configured": config} | {text: _with_cap(config, text) for text in cap or ()}
        learner = deployment.restore().learner
    from engine.refine.what_if import what_if

    show(what_if(learner, seconds, caps), _page, as_json)


def _with_cap(config: "Config", text: str) -> "Config":
    from engine.core.config import load_config

    limit, _, per = text.partition("/")
    try:
        return load_config(
            {**config.source, "caps": [] if text == "none" else [{"limit": limit, "per": per}]}
        )
    except ConfigError:
        raise LiftstreamError(f"--cap {text}: write a limit and a period, such as 2/7d, or `none`") from None


def _page(figures: dict[str, Any]) -> Page:
    results = [
        (row["caps"], row["policy"], f"{row['profit']:+,.2f}", f"{row['contacts']:.1f}")
        for row in figures["results"]
    ]
    checks = [
        (
            name,
            f"{row['decisions']:,}",
            f"{row['simulated']:.3f}",
            f"{row['real']:.3f} ± {1.96 * row['error']:.3f}",
        )
        for name, row in figures["calibration"].items()
    ]
    best = max(figures["results"], key=lambda row: row["profit"])
    unconfirmed = "Randomised decisions show no clear fatigue or carryover, so trust the long horizon less."
    return Page(
        "Simulated policies",
        f"Simulated over {figures['horizon_days']:g} days, the best is {best['policy']} with caps "
        f"{best['caps']}: {best['profit']:+,.2f} a customer over never contacting.",
        warnings=[] if figures["dynamics_confirmed"] else [unconfirmed],
        sections=[
            Section(
                "Simulated, per customer",
                "The engine is scored by the model that it plans with, which flatters it.",
                [Grid(("Caps", "Policy", "Added profit", "Contacts"), results)],
            ),
            Section(
                "Calibration",
                "Orders before the next trigger, on real decisions that were held out of this fit.",
                [Grid(("Decisions", "Count", "Simulated", "Real"), checks)],
            ),
        ],
    )
