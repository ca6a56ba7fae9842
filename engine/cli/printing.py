"""Prints a command's figures, for a person or as JSON."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from engine.runtime.logs import printable

_MOMENTS = {"time", "watermark", "next_window_close"}


def print_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    """Print one JSON object, or the same as an indented list."""
    if as_json:
        print(orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY).decode())
    else:
        print("\n".join(_lines(figures, indent="")))


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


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
