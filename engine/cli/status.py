"""`liftstream status` and `explain`: what the engine holds, and why it decided as it did."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.cli.printing import print_figures
from engine.errors import LiftstreamError

if TYPE_CHECKING:
    from engine.runtime.jobs import ModelRecord


def status(config_path: OptionalConfigPath = None, state: StatePath = None, as_json: AsJson = False) -> None:
    """Show open and learned decisions, the next window close, the model, budgets and the last refinement."""
    with open_deployment(config_path, state) as deployment:
        figures, history = deployment.status(), deployment.models()
    last = None
    if history.records:
        last = history.records[-1].summary() if as_json else _in_brief(history.records[-1])
    print_figures({**figures, "pinned": history.pinned, "last_refinement": last}, as_json)


def explain(
    trigger_id: Annotated[str, typer.Argument(metavar="ID", help="The id of the decision's trigger.")],
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
    as_json: AsJson = False,
) -> None:
    """Show a past decision's inputs, blocked actions, scores, main drivers and outcome."""
    from engine.core import inspection

    with open_deployment(config_path, state) as deployment:
        restored = deployment.restore()
    account = inspection.explain(restored.partitions, restored.learner, trigger_id)
    if account is None:
        raise LiftstreamError(
            f"no decision is kept for the trigger {trigger_id!r}: it was never decided, was erased, "
            "or is past the limits in [experience]"
        )
    print_figures(account, as_json)


def _in_brief(record: "ModelRecord") -> dict[str, Any]:
    reason = record.verdict["reason"]
    return {"version": record.version, "time": record.finished_at, "result": record.result, "reason": reason}
