"""Interleaves several inputs by event time, keeping each input's own order."""

from collections.abc import Sequence

import numpy as np

from engine.core.fields import event_time
from engine.runtime.records import Reading


def time_of(reading: Reading) -> float:
    """A record's event time in seconds; NaN for a bad record or one that gives no event."""
    events, _ = reading
    return event_time(events[-1].get("time")) if events and isinstance(events[-1], dict) else np.nan


def merge_order(times: Sequence[Sequence[float]], awaited: Sequence[bool]) -> list[int]:
    """Which input to take each next record from, given the times of the records at hand.

    An awaited input has more to come, so the order ends where its next records could change it. The whole
    order is therefore the same however many records were at hand. Ties go to the earlier input.
    """
    keys = [_keys(own)[: -1 if more else None] for own, more in zip(times, awaited, strict=True)]
    inputs = np.repeat(np.arange(len(keys)), [len(own) for own in keys])
    order = inputs[np.argsort(np.concatenate(keys), kind="stable")]
    ends = [np.flatnonzero(order == number).max(initial=-1) + 1 for number in np.flatnonzero(awaited)]
    merged: list[int] = order[: min(ends, default=None)].tolist()
    return merged


def _keys(times: Sequence[float]) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
    own = np.array(times, np.float64)
    # Taking the earlier of two neighbours keeps one wild time from holding up the rest of its input.
    own[:-1] = np.where(own[1:] < own[:-1], own[1:], own[:-1])
    return np.maximum.accumulate(np.nan_to_num(own, nan=-np.inf))
