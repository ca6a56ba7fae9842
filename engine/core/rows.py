"""Rows: one for each decision, open or settled, in the structured type `Schema.row`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.core.schema import Reason, Schema
from engine.models.arrays import Array
from engine.models.history import NO_DECISION
from engine.models.layout import Layout
from engine.models.storage import pack, picked, unpack


def opaque(rows: Array) -> Array:
    """The rows as plain bytes, which NumPy copies many times faster than it does fields."""
    return rows.view(f"V{rows.itemsize}")


def selected(rows: Array, which: Array) -> Array:
    chosen: Array = opaque(rows)[which].view(rows.dtype)
    return chosen


def copied(rows: Array) -> Array:
    """NumPy's own copy leaves stray memory between the fields, which would end up in stored state."""
    return opaque(rows).copy().view(rows.dtype)


def joined(parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    return np.concatenate([opaque(part) for part in parts]).view(dtype) if parts else np.zeros(0, dtype)


def propensity(rows: Array) -> Array:
    chance: Array = rows["probabilities"][np.arange(len(rows)), rows["action"]]
    return chance


def informative(rows: Array) -> Array:
    """Which rows can inform a contrast: another action was possible, and the whole window was seen."""
    chance = propensity(rows)
    usable: Array = (chance > 0) & (chance < 1) & ~rows["partial"]
    return usable


def pack_rows(schema: Schema, rows: Array) -> bytes:
    return pack("rows", {"stamp": schema.stamp(), "rows": rows})


def unpack_rows(schema: Schema, data: bytes) -> Array:
    return carried_over(schema, **unpack("rows", data))


def carried_over(schema: Schema, stamp: dict[str, Any], rows: Array) -> Array:
    """Stored rows under today's actions and features. A row whose action is gone informs nothing."""
    schema.check(stamp)
    if schema.unchanged(stamp):
        return rows.view(schema.row)
    layout, moved = schema.layout, np.zeros(len(rows), schema.row)
    sources, places = layout.action_sources(stamp["actions"]), layout.action_places(stamp["actions"])
    for name in schema.row.names or ():
        if name == "x":
            moved["x"] = carried_x(layout, stamp, rows["x"])
        elif rows[name].ndim == 2:
            moved[name] = picked(rows[name], sources, fill=Reason.NOT_ELIGIBLE if name == "blocked" else 0)
        else:
            moved[name] = places[rows[name]].clip(0) if name in ("action", "chosen") else rows[name]
    moved["partial"] |= places[rows["action"]] < 0
    return moved


def carried_x(layout: Layout, stamp: dict[str, Any], x: Array) -> Array:
    """Stored features under today's layout. A new feature is missing, and a new action has no history."""
    sources = layout.x_sources(stamp["x"])
    moved = picked(x, sources, fill=np.nan)
    new = sources[layout.remembered] < 0
    moved[:, layout.remembered][:, new] = layout.history.fresh[new]
    codes = np.append(layout.action_places(stamp["actions"]).clip(0), NO_DECISION)
    moved[:, layout.lags] = codes[moved[:, layout.lags].astype(np.int64)]
    return moved
