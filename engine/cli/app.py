"""The command's entry point. Each module in `COMMANDS` imports its heavy libraries only when run."""

import sys

import typer

from engine.errors import LiftstreamError

app = typer.Typer(
    help="Pick the marketing action that adds the most profit, and learn from what follows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except LiftstreamError as error:
        print(f"liftstream: {error}", file=sys.stderr)
        raise SystemExit(1) from None
