"""Events, streams and a restartable loop for the tests of the core."""

import random

import numpy as np

from engine.core import journal
from engine.core.config import load_config
from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.loop import advance, settle
from engine.core.partition import Partition
from engine.core.schema import Schema

HOUR, DAY = 3600, 86_400
START = 1_772_323_200  # Sunday 1 March 2026, 00:00 UTC
BASE = {
    "seed": 1,
    "actions": {"email": {"cost": 0.1}, "sms": {"cost": 0.3}},
    "features": {"age": "number", "tier": "category"},
    "outcomes": {"window": "1h"},
    "holdout": {"share": 0},
}
UNIFORM = {"method": "epsilon_greedy", "floor": 1}


def event(kind, customer, time, /, **more):
    """`time` is in seconds after `START`. The id follows from the rest, unless it is given."""
    return {"type": kind, "id": f"{customer}@{time}", "customer_id": customer, "time": START + time, **more}


def trigger(customer, time, **more):
    return event("trigger", customer, time, **more)


def outcome(customer, time, value=1, **more):
    return event("outcome", customer, time, value=value, **more)


def clock_at(time):
    """Enough heartbeats to bring a single input's watermark to this time, and a tick with it."""
    return [{"type": "heartbeat", "time": START + time}] * 2


class Loop:
    """What a worker does with the core: it decodes, advances, journals and restarts."""

    def __init__(self, inputs=1, **config):
        self.config = BASE | config
        self.schema = Schema(load_config(self.config))
        self.partition, self.learner = Partition(self.schema, inputs=inputs), Learner(self.schema)
        self.decoder, self.journal, self.steps = Decoder(self.schema), None, []

    def step(self, events, now=None, paused=False, inputs=None):
        batch = self.decoder.decode(events, inputs, None if now is None else START + now)
        self.steps.append(step := advance(self.partition, self.learner, batch, paused))
        if self.journal is not None:
            self.journal.append(journal.pack_step(batch, step))
        return step

    def feed(self, events, **conditions):
        step = self.step(events, **conditions)
        assert step.batch.rejected == []
        return step.decisions()

    def blocked(self, customer, time, now=None, **more):
        (decision,) = self.feed([trigger(customer, time, **more)], now=now)
        return decision["blocked"]

    def snapshot(self):
        self.stored, self.journal = (self.partition.to_bytes(), self.learner.to_bytes()), []

    def recover(self):
        """Start again from the last snapshot and the journal since, as after a crash."""
        self.schema = Schema(load_config(self.config))
        self.partition = Partition.from_bytes(self.schema, self.stored[0])
        self.learner, self.decoder = Learner.from_bytes(self.schema, self.stored[1]), Decoder(self.schema)
        for block in self.journal:
            journal.replay(self.partition, self.learner, block)

    def restart(self, **changes):
        self.snapshot()
        self.config |= changes
        self.recover()

    def settled(self):
        """Every decision's row, by trigger id, once all windows are closed."""
        rows = [*(step.settled for step in self.steps), settle(self.partition, self.learner, np.inf)]
        ids = {self.schema.key(name): name for step in self.steps for name in step.batch.ids}
        return {ids[int(row["trigger"])]: row for part in rows for row in part}


def shop_stream(triggers, seed=0, customers=150):
    """Triggers a minute apart, with orders, refunds, clicks and repeats. Orders ignore the decisions."""
    draw, events = random.Random(seed), []
    for number in range(triggers):
        customer, time = f"c{draw.randrange(customers)}", 60 * number
        features = {"age": draw.randrange(18, 80), "tier": draw.choice(["gold", "silver"])}
        events.append(trigger(customer, time, features=features))
        if draw.random() < features["age"] / 200:
            events.append(outcome(customer, time + draw.uniform(0, 5000), draw.choice([5, 20, 45, -5])))
        if draw.random() < 0.2:
            events.append(event("activity", customer, time + draw.uniform(0, 900), kind="click"))
    events += draw.sample(events, len(events) // 30)
    return sorted(events, key=lambda each: each["time"] + draw.uniform(0, 70))


def teach(loop, rounds, chance, start=0, size=250, seed=0, **more):
    """Rounds two hours apart, of new customers who order 10 with `chance(action, features)`."""
    draw, made = random.Random(f"{seed}/{start}"), []
    for time in range(start, start + 2 * HOUR * rounds, 2 * HOUR):
        people = [
            {"age": draw.randrange(18, 80), "tier": draw.choice(["gold", "silver"])} for _ in range(size)
        ]
        decisions = loop.feed(
            [trigger(f"{seed}/{time}/{n}", time, features=each, **more) for n, each in enumerate(people)]
        )
        pairs = zip(decisions, people, strict=True)
        buyers = [each["customer_id"] for each, x in pairs if draw.random() < chance(each["action"], x)]
        loop.feed([outcome(customer, time + 60, 10) for customer in buyers] + clock_at(time + 2 * HOUR))
        made += decisions
    return made


def gold_likes_email(action, features):
    return 0.1 + 0.4 * (action == "email" and features["tier"] == "gold")


def uplift(loop, time, action="email", **features):
    """What the engine expects an action to add for a new customer."""
    (decision,) = loop.feed([trigger(f"probe/{features}/{action}", time, features=features)])
    return decision["uplift"][action]
