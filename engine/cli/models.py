"""`liftstream models`: each refinement's verdict, and which bundle is served."""

from typing import TYPE_CHECKING, Annotated

import typer

from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.cli.printing import moment, print_figures
from engine.errors import LiftstreamError
from engine.runtime.logs import printable

if TYPE_CHECKING:
    from engine.runtime.control import ModelHistory


def models(
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
    pin: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Serve this version; 0 is the online learner alone.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Pin the version before this one.")] = False,
    unpin: Annotated[bool, typer.Option("--unpin", help="Serve the newest promoted version again.")] = False,
    as_json: AsJson = False,
) -> None:
    """List refinements with their verdicts; pin a version or roll back."""
    if (pin is not None) + rollback + unpin > 1:
        raise LiftstreamError("give only one of --pin, --rollback and --unpin")
    with open_deployment(config_path, state) as deployment:
        history = deployment.models()
        if rollback:
            pin = _before_wanted(history)
        if pin is not None and pin not in history.promoted:
            kept = ", ".join(map(str, history.promoted))
            raise LiftstreamError(f"version {pin} has no bundle to serve; choose one of {kept}")
        if pin is not None or unpin:
            deployment.pin(pin)
            history = deployment.models()
    if as_json:
        records = [record.summary() for record in history.records]
        print_figures({"serving": history.wanted, "pinned": history.pinned, "models": records}, as_json)
    else:
        _list(history)


def _before_wanted(history: "ModelHistory") -> int:
    earlier = [version for version in history.promoted if version < history.wanted]
    if not earlier:
        raise LiftstreamError("nothing to roll back to: the online learner is already serving alone")
    return earlier[-1]


def _list(history: "ModelHistory") -> None:
    rows = [(0, "", "", "", "the online learner alone")]
    rows += [
        (record.version, moment(record.finished_at), record.cause, record.result, record.verdict["reason"])
        for record in history.records
    ]
    print(f"  {'version':7}  {'finished':23}  {'cause':9}  {'result':8}  reason")
    for version, finished, cause, result, reason in rows:
        mark = "*" if version == history.wanted else " "
        print(f"{mark} {version:<7}  {finished:23}  {cause:9}  {result:8}  {printable(reason)}")
    print("* is served" + ("." if history.pinned is None else ", and pinned until --unpin."))
