"""`liftstream status` and `explain`: what the engine holds, and why it decided as it did."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from engine.cli.options import AsJson, OptionalConfigPath, StatePath, open_deployment
from engine.errors import LiftstreamError
from engine.runtime.logs import printable

if TYPE_CHECKING:
    from engine.runtime.jobs import ModelRecord

_MOMENTS = {"time", "watermark", "next_window_close"}


def status(config_path: OptionalConfigPath = None, state: StatePath = None, as_json: AsJson = False) -> None:
    """Show open and learned decisions, the next window close, the model, budgets and the last refinement."""
    with open_deployment(config_path, state) as deployment:
        figures, history = deployment.status(), deployment.models()
    last = None
    if history.records:
        last = history.records[-1].summary() if as_json else _in_brief(history.records[-1])
    show({**figures, "pinned": history.pinned, "last_refinement": last}, as_json)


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
    show(account, as_json)


def show(figures: Mapping[str, Any], as_json: bool) -> None:
    """Print one JSON object, or the same as an indented list."""
    if as_json:
        print(orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY).decode())
    else:
        print("\n".join(_lines(figures, indent="")))


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _in_brief(record: "ModelRecord") -> dict[str, Any]:
    reason = record.verdict["reason"]
    return {"version": record.version, "time": record.finished_at, "result": record.result, "reason": reason}


def _lines(figures: Mapping[str, Any], indent: str) -> Iterator[str]:
    # Below the top level, keys are often the user's own names, which stay as they are.
    labels = {key: printable(key if indent else key.replace("_", " ")) for key in figures}
    width = max(map(len, labels.values()), default=0)
    for key, value in figures.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{labels[key]}"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield f"{indent}{labels[key]}"
            yield from (f"{indent}  {_text(item)}" for item in value)
        else:
            is_moment = key in _MOMENTS and isinstance(value, float) and 0 <= value < 1e11
            yield f"{indent}{labels[key]:{width}}  {moment(value) if is_moment else _text(value)}"


def _text(value: object) -> str:
    if value is None or value in ([], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 100 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{printable(key)} {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:,}" if isinstance(value, int) else printable(value)
