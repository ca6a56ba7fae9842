import orjson
from typer.testing import CliRunner

from engine.cli.app import app


def holds(entry, truth):
    return entry["low"] <= truth <= entry["high"]


def backtest(*arguments):
    """Runs in this process, as Polars' threads do not survive the fork of a `Command`."""
    return CliRunner().invoke(app, ["backtest", *map(str, arguments)], catch_exceptions=False)


def backtest_json(*arguments):
    ended = backtest(*arguments, "--quick", "--json")
    assert ended.exit_code == 0, ended.stderr
    return orjson.loads(ended.stdout)
