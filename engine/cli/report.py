"""`liftstream report` and `liftstream power`: what the live engine earned, and how long proof takes."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.evaluate.pages.page import Page

HtmlPath = Annotated[
    Path | None, typer.Option("--html", help="Also write the report as one HTML page.", dir_okay=False)
]


def report(
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
    html: HtmlPath = None,
    as_json: AsJson = False,
) -> None:
    """Measure the profit that the live engine added, against its holdout."""
    from engine.core.tally import merge_tallies
    from engine.evaluate.live.lift import lift_report
    from engine.evaluate.pages.lift import lift_page

    with open_deployment(config_path, state) as deployment:
        partitions = deployment.restore().partitions
    show(lift_report(merge_tallies([partition.tally for partition in partitions])), lift_page, as_json, html)


def power(
    baseline: Annotated[float, typer.Option(help="Conversion rate, or mean profit, of a holdout customer.")],
    lift: Annotated[float, typer.Option(help="The gain to prove, as a share of the baseline: 0.1 is 10%.")],
    deviation: Annotated[
        float | None, typer.Option(help="Standard deviation of profit per customer. Leave out for a rate.")
    ] = None,
    holdout: Annotated[float, typer.Option(help="Share of customers in the holdout.")] = 0.05,
    ramp: Annotated[float, typer.Option(help="Share of the other customers that the engine serves.")] = 1.0,
    correlation: Annotated[float, typer.Option(help="Correlation of earlier spend with the outcome.")] = 0.0,
    chance: Annotated[float, typer.Option("--power", help="The chance of proving the lift.")] = 0.8,
    customers_per_day: Annotated[float | None, typer.Option(help="New customers triggered a day.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say how many customers, and how long, it takes to prove a lift."""
    from engine.evaluate.live.power import Experiment, plan
    from engine.evaluate.pages.power import plan_page

    experiment = Experiment(
        baseline=baseline,
        lift=lift,
        deviation=deviation,
        holdout=holdout,
        ramp=ramp,
        correlation=correlation,
        power=chance,
        customers_per_day=customers_per_day,
    )
    show(plan(experiment), plan_page, as_json)


def show(
    results: dict[str, Any], layout: Callable[[dict[str, Any]], Page], as_json: bool, html: Path | None = None
) -> None:
    """A closed pipe does not cost the page, and a bad path does not cost the printed results."""
    from engine.evaluate.pages.terminal import print_page

    try:
        if html:
            layout(results).write(html)
    finally:
        if as_json:
            print(orjson.dumps(results, option=orjson.OPT_INDENT_2).decode())
        else:
            print_page(layout(results))
    if html:
        typer.echo(f"Wrote {html}", err=True)
