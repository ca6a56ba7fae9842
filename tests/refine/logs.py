"""Randomised logs with planted truths, played through the real loop."""

import numpy as np

from engine import Engine

DAY, START, ORDER = 86_400, 1_772_000_000, 20.0
ACTIONS = ["none", "email", "coupon"]
CONFIG = {
    "seed": 3,
    "actions": {"email": {"cost": 0.2}, "coupon": {"cost": 1.0}},
    "features": {"age": "number", "tier": "category", "noise": "number", "points": "number"},
    "outcomes": {"window": "12h"},
    "holdout": {"share": 0},
}


def uniform(people, past):
    return np.full((len(past), 3), 1 / 3)


def logged_engine(
    response, customers, days, *, logging=uniform, returning=True, points=None, seed=0, **tables
):
    """An engine that has settled a daily trigger for each customer, with the actions drawn by `logging`.

    `response(people, past, day)` gives purchase chances by action; `past[:, 0]` is the latest action.
    """
    rng, engine = np.random.default_rng(seed), Engine(CONFIG | tables)
    people = {
        "age": rng.integers(18, 78, customers),
        "tier": rng.choice(["basic", "gold"], customers),
        "noise": rng.normal(size=customers),
        "points": np.zeros(customers),
        "keenness": rng.random(customers),  # never shown to the engine
    }
    past, each = np.zeros((customers, 3), int), np.arange(customers)
    for day in range(days):
        chances = logging(people, past)
        action = (rng.random((customers, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        bought = rng.random(customers) < response(people, past, day)[each, action]
        features = zip(*(people[name].tolist() for name in CONFIG["features"]), strict=True)
        events = []
        for who, values in enumerate(features):
            head = {
                "customer_id": f"c{who}" if returning else f"c{who}-{day}",
                "time": START + day * DAY + who,
            }
            events.append(
                head
                | {"type": "trigger", "id": f"t{day}-{who}", "logged_action": ACTIONS[action[who]]}
                | {"logged_probabilities": dict(zip(ACTIONS, chances[who].tolist(), strict=True))}
                | {"features": dict(zip(CONFIG["features"], values, strict=True))}
            )
            if bought[who]:
                events.append(
                    head
                    | {"type": "outcome", "id": f"o{day}-{who}", "value": ORDER, "time": head["time"] + 0.5}
                )
        engine.process(events)
        assert engine.rejected == []
        past = np.column_stack([action, past[:, :-1]]) * returning
        if points:
            people["points"] = points(people["points"], action, rng)
    engine.close_windows()
    return engine


def effects(base, email, coupon):
    return base[:, None] + np.column_stack(np.broadcast_arrays(0 * base, email, coupon))


def forgetful(people, past, day):
    """Email works only for young gold customers, and nobody remembers a contact."""
    young_gold = (people["age"] < 40) & (people["tier"] == "gold")
    return effects(0.1 + 0.2 * people["keenness"], 0.3 * young_gold - 0.02, 0.02)


def borrowing(people, past, day):
    """A coupon adds 0.15 orders, worth 3 times its cost, and takes 0.24 from the next two days."""
    return effects(0.4 - (past == 2) @ [0.16, 0.08, 0], 0.0, 0.15)


def wearing(people, past, day):
    """Email adds 0.4 orders, but only 0.1 on the day after another."""
    return effects(np.full(len(past), 0.2), np.where(past[:, 0] == 1, 0.1, 0.4), 0.0)


def latest_scores(engine, count=2000):
    rows = engine.learner.experience.rows()[-count:]
    return rows, engine.learner.score(rows)


def column(engine, rows, name):
    return rows["x"][:, engine.schema.layout.x.index(name)]
