"""The loop. Production, backtests and the demo all decide through `advance`.

A batch is cut at its ticks, where windows settle and the learner learns. Between ticks, events are observed
until a customer comes up twice; the triggers gathered so far are then scored together.
"""

import numpy as np

from engine.core import rules
from engine.core.clock import AFTER_WINDOW, FORGOTTEN, LATE, REPEATED
from engine.core.events import CONSENT, ERASE, OUTCOME, TRIGGER, UNSUBSCRIBE, EventBatch
from engine.core.exploration import Choices, Explorer, choose
from engine.core.learner import Learner
from engine.core.observe import Triggers, observe, record
from engine.core.partition import Partition
from engine.core.rows import copied, joined, selected
from engine.core.settings import DAY
from engine.core.step import Grounds, Step
from engine.models.arrays import Array

CLOCK_SKEW_SECONDS = 60.0
_THURSDAY = 3  # the weekday of epoch day 0, counting from Monday


def advance(partition: Partition, learner: Learner, batch: EventBatch, paused: bool = False) -> Step:
    """Apply a batch, and decide each of its new triggers."""
    return _Pass(partition, learner, batch, paused, None).run()


def repeat(
    partition: Partition, learner: Learner | None, batch: EventBatch, paused: bool, grounds: Grounds
) -> Step:
    """Apply a batch again with the decisions that it got, whatever the model would say now."""
    return _Pass(partition, learner, batch, paused, grounds).run()


def settle(partition: Partition, learner: Learner | None, watermark: float) -> Array:
    """Close the windows that ended before then, and learn from them."""
    rows = partition.ledger.settle(watermark)
    if learner is not None and len(rows):
        learner.learn(partition.index, rows)
    return rows


def _localised(partition: Partition, batch: EventBatch) -> Array:
    """The events with the partition's own zone numbers and, when live, with no time in the future."""
    events = copied(batch.events)
    if batch.zones:
        events["zone"] = np.array([0, *partition.zone_places(batch.zones)])[events["zone"]]
    if batch.now is not None:
        # A grant dated next year would otherwise outrank every opt-out until then.
        ahead = events["time"] > batch.now + np.where(events["kind"] == CONSENT, 0, CLOCK_SKEW_SECONDS)
        events["time"][ahead] = batch.now
    return events


class _Pass:
    def __init__(
        self,
        partition: Partition,
        learner: Learner | None,
        batch: EventBatch,
        paused: bool,
        given: Grounds | None,
    ) -> None:
        self.partition, self.learner, self.batch, self.schema = partition, learner, batch, partition.schema
        self.events = _localised(partition, batch)
        partition.learn_labels(batch.labels)
        self.paused, self.terms = paused, partition.terms(batch.now, paused)
        self.admitted = partition.clock.admit(self.events, batch.now)
        self.kind = np.where(self.admitted.arrival == REPEATED, -1, self.events["kind"])

        places = np.flatnonzero(self.kind == TRIGGER)
        count, actions = len(places), len(self.schema.actions)
        slot, group, zone = np.zeros((3, count), np.int64)
        x = np.empty((count, len(self.schema.layout.x)), np.float32)
        self.triggers = Triggers(places, slot, x, np.zeros((count, actions), np.uint8), group, zone)
        self.time, self.keys, self.customers = (
            self.events[name][places] for name in ("time", "key", "customer")
        )
        self.scoring = learner if given is None else None
        self.grounds = given or Grounds.blank(count, actions)
        self.choices = Choices(*self.grounds[: len(Choices._fields)])
        self.purse = partition.budgets.open(self.time, batch.now)
        self.rows = np.zeros(count, self.schema.row)

    def run(self) -> Step:
        partition, ticks = self.partition, self.admitted.ticks
        start, decided, settled = 0, 0, []
        for stop in dict.fromkeys([*(np.flatnonzero(ticks == ticks) + 1).tolist(), len(ticks)]):
            first, decided = decided, self._decide(start, stop, decided)
            self._open(first, decided)
            self._react(start, stop)
            if stop and not np.isnan(watermark := float(ticks[stop - 1])):
                settled.append(settle(partition, self.learner, watermark))
                partition.customers.expire(watermark)
            start = stop
        partition.budgets.close(self.purse, partition.watermark)
        arrival, outcomes = self.admitted.arrival, self.kind == OUTCOME
        counts = {
            "outcomes": np.count_nonzero(outcomes & (arrival != FORGOTTEN)),
            "late": np.count_nonzero(arrival >= np.where(outcomes, LATE, AFTER_WINDOW)),
            "duplicates": np.count_nonzero(arrival == REPEATED),
        }
        closed = joined(settled, self.schema.row)
        counted = {name: int(count) for name, count in counts.items()}
        return Step(
            self.schema,
            self.batch,
            self.paused,
            self.triggers.event,
            self.rows,
            self.grounds,
            closed,
            counted,
        )

    def _decide(self, start: int, stop: int, decided: int) -> int:
        """Apply these events. Returns the number of the batch's triggers decided by the end of them."""
        terms, state, triggers = self.terms, self.partition.state(stop - start), self.triggers
        while start < stop:
            first = decided
            start, decided = observe(
                terms,
                state,
                self.events,
                self.batch.features,
                self.admitted.arrival,
                triggers,
                start,
                stop,
                first,
            )
            if decided > first:
                self._finish_features(slice(first, decided))
                explorer, doubts = self._score(slice(first, decided))
                choose(
                    explorer, doubts, self.keys, triggers.blocked, self.purse, self.choices, first, decided
                )
                record(terms, state, self.events, triggers, self.choices.action, first, decided)
        return decided

    def _finish_features(self, run: slice) -> None:
        """Add the date, the local day and hour, and the masks that need them or the features."""
        config, zones, now = self.schema.config, self.partition.zones, self.batch.now
        x, blocked, zone = self.triggers.x[run], self.triggers.blocked[run], self.triggers.zone[run]
        local = rules.local_time(zones, zone, self.time[run])
        day, second = np.divmod(local, DAY)
        x[:, -3], x[:, -2], x[:, -1] = day, second / 3600, (day + _THURSDAY) % 7
        rules.mask_by_conditions(self.schema, x, blocked)
        if config.quiet_hours:
            rules.mask_quiet_hours(config, local, blocked)
            if now is not None:
                rules.mask_quiet_hours(config, rules.local_time(zones, zone, np.full(len(x), now)), blocked)

    def _score(self, run: slice) -> tuple[Explorer, Array]:
        if self.scoring is None:
            return Explorer(0.0, 0.0), np.zeros((0, 0, 0), np.float32)
        scores, grounds = (
            self.scoring.score_features(self.triggers.x[run], self.customers[run]),
            self.grounds,
        )
        grounds.score[run], grounds.uncertainty[run] = scores.total, scores.uncertainty.T
        grounds.uplift[run], grounds.long_run[run] = scores.uplift.T, scores.long_run.T
        grounds.version[run] = self.scoring.model_version
        return self.scoring.explorer, scores.doubts

    def _open(self, first: int, stop: int) -> None:
        """Write these decisions' rows, and enter them in the ledger."""
        if first == stop:
            return
        run = slice(first, stop)
        rows, places, grounds = self.rows[run], self.triggers.event[run], self.grounds
        rows["time"], rows["trigger"], rows["customer"] = self.time[run], self.keys[run], self.customers[run]
        rows["position"], rows["partition"] = self.admitted.position[places], self.partition.index
        rows["partial"] = self.admitted.arrival[places] >= AFTER_WINDOW
        for name in ("x", "blocked", "group"):
            rows[name] = getattr(self.triggers, name)[run]
        for name in ("uplift", "long_run", "explored", "version"):
            rows[name] = getattr(grounds, name)[run]
        rows["chosen"], rows["offered"] = grounds.action[run], grounds.probabilities[run]
        if self.schema.config.rollout.shadow:
            rows["shadow"], rows["probabilities"][:, 0] = True, 1
        else:
            rows["action"], rows["probabilities"] = rows["chosen"], rows["offered"]
        if len(self.batch.logged):
            logged = np.flatnonzero(self.events["code"][places] >= 0)
            chances = self.batch.logged[places[logged]]
            rows["action"][logged] = self.events["code"][places[logged]]
            rows["probabilities"][logged], rows["filled"][logged] = chances[:, :-1], chances[:, -1]
            if self.batch.now is not None:
                # The engine's own message went out as well, so the outcome is not the logged action's.
                rows["partial"][logged] |= (rows["chosen"][logged] > 0) & ~rows["shadow"][logged]
        self.partition.ledger.open(rows)

    def _react(self, start: int, stop: int) -> None:
        """Hand outcomes to the ledger, and purge erased customers from it and from experience."""
        kind, events, positions = (
            self.kind[start:stop],
            self.events[start:stop],
            self.admitted.position[start:stop],
        )
        if kind.max(initial=TRIGGER) == TRIGGER:
            return
        reacts = (kind == OUTCOME) | (kind == UNSUBSCRIBE)
        self.partition.ledger.react(selected(events, reacts), positions[reacts])
        if (erases := kind == ERASE).any():
            customers, last = np.unique(events["customer"][erases][::-1], return_index=True)
            self.partition.ledger.erase(customers, positions[erases][::-1][last])
            if self.learner is not None:
                self.learner.experience.erase(customers)
