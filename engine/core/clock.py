"""Event time: drops repeated ids, moves the watermark, and fixes the ticks at which windows are settled.

All of it follows from the stream alone, never from how the stream was cut into batches.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.core.config import Config
from engine.core.events import COUNTED_ONCE, ERASE, HEARTBEAT, PROFILE
from engine.core.key_table import KeyTable, find, put
from engine.models.arrays import Array, compiled

# A small step in time is believed when two events in a row make it, and a large one when this many do.
WITNESSES = 8
HEARTBEAT_WITNESSES = WITNESSES // 2
STEPS_A_WINDOW = 8
MOST_EVENTS_A_TICK = 4096
TICK_GROWTH = 64  # early on, a tick follows each 1/64 of the events so far

# How an event arrived. The higher its number, the further behind the watermark it was.
REPEATED, ON_TIME, LATE, AFTER_WINDOW, FORGOTTEN = range(5)

STATE = np.dtype([("watermark", "f8"), ("position", "i8"), ("tick_time", "f8"), ("tick_position", "i8")])
INPUT = np.dtype([("time", "f8"), ("latest", "f8", WITNESSES), ("timed", "i8"), ("untimed", "i8")])


class Admission(NamedTuple):
    arrival: Array
    position: Array  # in the partition's stream, which counts no repeats
    ticks: Array  # the watermark, after each event that ends with a tick; elsewhere NaN


class Clock:
    def __init__(self, config: Config, inputs: int, tree: dict[str, Any] | None = None) -> None:
        self._spans = (config.outcomes.window, config.lateness, config.id_horizon)
        self._state = np.array([(-np.inf, 0, -np.inf, 0)], STATE) if tree is None else tree["state"]
        self._inputs = np.array([(self.watermark, -np.inf, 0, 0)] * inputs, INPUT)
        self._seen = KeyTable(tree["seen"] if tree else None)
        if tree is not None:
            self._inputs[: len(tree["inputs"])] = tree["inputs"][:inputs]

    @property
    def watermark(self) -> float:
        """The time of the slowest input."""
        return float(self._state["watermark"][0])

    @property
    def input_times(self) -> list[float]:
        times: list[float] = self._inputs["time"].tolist()
        return times

    def admit(self, events: Array, now: float | None) -> Admission:
        if len(self._inputs) <= events["input"].max(initial=0):
            raise ValueError(f"an event names an input beyond the partition's {len(self._inputs)}")
        self._seen.reserve(len(events), self.watermark - self._spans[2])
        count = len(events)
        result = Admission(np.empty(count, np.int64), np.empty(count, np.int64), np.full(count, np.nan))
        limit = np.inf if now is None else float(now)
        _admit(
            events,
            self._state,
            self._inputs,
            self._seen.entries,
            self._seen.used,
            self._spans,
            limit,
            *result,
        )
        return result

    def to_tree(self) -> dict[str, Any]:
        seen = self._seen.held(self.watermark - self._spans[2])
        return {"state": self._state, "inputs": self._inputs, "seen": seen}


@compiled
def _admit(
    events: Array,
    states: Array,
    inputs: Array,
    seen: Array,
    used: Array,
    spans: tuple[float, float, float],
    now: float,
    arrivals: Array,
    positions: Array,
    ticks: Array,
) -> None:
    state, (window, lateness, horizon) = states[0], spans
    for place in range(len(events)):
        event = events[place]
        time, kind = event["time"], event["kind"]
        behind = state["watermark"] - time
        arrival = ON_TIME + (behind > lateness) + (behind > lateness + window) + (behind > horizon)
        if kind in COUNTED_ONCE:
            key = event["key"] ^ np.uint64(kind << 1)  # each type has its own ids
            entry = seen[find(seen, key)]
            if entry["key"] and entry["value"] >= state["watermark"] - horizon:
                arrival = REPEATED
            else:
                put(seen, used, key, max(time, state["watermark"]))
        arrivals[place], positions[place] = arrival, state["position"]
        if arrival == REPEATED:
            continue
        state["position"] += 1
        if kind != ERASE:
            _witness(inputs[event["input"]], min(time, now), kind, window / STEPS_A_WINDOW)
            state["watermark"] = max(state["watermark"], _slowest(inputs))
        spacing = min(MOST_EVENTS_A_TICK, state["position"] // TICK_GROWTH)
        counted = state["position"] - state["tick_position"] >= spacing
        if counted or state["watermark"] - state["tick_time"] >= window / STEPS_A_WINDOW:
            state["tick_position"], state["tick_time"] = state["position"], state["watermark"]
            ticks[place] = state["watermark"]


@compiled
def _witness(source: Any, time: float, kind: int, small_step: float) -> None:
    if kind >= PROFILE:
        source["untimed"] += 1
        return
    for _ in range(HEARTBEAT_WITNESSES if kind == HEARTBEAT else 1):
        source["latest"][source["timed"] % WITNESSES] = time
        source["timed"] += 1
    agreed = min(time, source["latest"][(source["timed"] - 2) % WITNESSES])
    if agreed > source["time"] + small_step:
        for earlier in range(WITNESSES):
            agreed = min(agreed, source["latest"][earlier])
    source["time"] = max(source["time"], agreed)


@compiled
def _slowest(inputs: Array) -> float:
    """An input with only profiles and the like is not waited for; one that has carried nothing yet is."""
    slowest = np.inf
    for source in inputs:
        if source["timed"] or not source["untimed"]:
            slowest = min(slowest, source["time"])
    return -np.inf if slowest == np.inf else slowest
