"""`liftstream demo`: the engine on a simulated shop."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engine.cli.progress import progress_bar


def demo(
    html: Annotated[Path, typer.Option(help="Where to write the report.", dir_okay=False)] = Path(
        "liftstream-demo.html"
    ),
    customers: Annotated[int, typer.Option(help="The size of the shop.", min=100, max=100_000)] = 5000,
    seed: Annotated[int, typer.Option(help="Draws the customers and their luck.", min=0)] = 0,
) -> None:
    """Watch the engine learn a simulated shop, and see it beside the best possible policy."""
    from engine.demo.showcase import SHOP, STORY, run_demo
    from engine.demo.world import World
    from engine.evaluate.pages.terminal import print_page
    from engine.runtime.tuning import tuned_for_batches

    print(STORY, end="\n\n", flush=True)
    with progress_bar("Opening the shop") as progress, tuned_for_batches():
        page = run_demo(World(replace(SHOP, customers=customers), seed), progress)
    page.write(html)
    print_page(page)
    typer.echo(f"Wrote {html}", err=True)
