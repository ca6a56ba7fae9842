"""The command's entry point. A command's module imports its heavy libraries only when the command is run."""

import os
import signal
import sys
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from engine.cli import backtest, controls, demo, models, refine, report, run, setup, simulate, status, topics
from engine.errors import LiftstreamError
from engine.runtime import logs


class _Commands(TyperGroup):
    """Ends every ordinary failure of any command with one line and no traceback."""

    def invoke(self, ctx: Any) -> None:
        logs.configure_logs()
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except LiftstreamError as error:
            _fail(str(error))
        except KeyboardInterrupt:
            _fail("interrupted; whatever was committed is kept", code=128 + signal.SIGINT)
        except MemoryError:
            _fail("out of memory; whatever was committed is kept")
        except BrokenPipeError:
            _fail("the program reading the output closed its pipe", code=128 + signal.SIGPIPE)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))


def _fail(message: str, code: int = 1) -> NoReturn:
    print("liftstream:", logs.printable(message), file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again on its way out, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(code)


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print("liftstream", metadata.version("liftstream"))
        raise typer.Exit


@app.callback()
def liftstream(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Pick the marketing action that adds the most profit, and learn from what follows."""


app.command()(demo.demo)
app.command()(setup.init)
app.command()(setup.check)
app.command()(run.run)
app.command()(status.status)
app.command()(status.explain)
app.command()(controls.pause)
app.command()(controls.resume)
app.command()(controls.erase)
app.command()(refine.refine)
app.command()(models.models)
app.command()(simulate.simulate)
app.command()(backtest.backtest)
app.command()(report.report)
app.command()(report.power)
app.command()(topics.topics)


def main() -> None:
    # The next file to be opened would take the closed stream's number, and with it the decisions.
    if sys.stdout is None:
        sys.exit(f"liftstream: standard output is closed; redirect it to {os.devnull} instead")
    app()
