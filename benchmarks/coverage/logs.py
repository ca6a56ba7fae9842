"""Simulated logs of none, email and sms, and whether a backtest's intervals cover their true gains."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engine.evaluate.scoring.estimators import Method, one_hot
from engine.evaluate.scoring.log import Log, Prices, blank_rows
from engine.evaluate.scoring.scorecard import score_log

ACTIONS = ["none", "email", "sms"]
BATCH_ROWS = 250
EXPLORATION_FLOOR = 0.15


@dataclass(frozen=True)
class World:
    """`spread` is the deviation of log order values, whose mean is 1. A customer has `visits` rows."""

    rows: int = 4000
    rate: float = 0.1
    spread: float = 0.0
    visits: int = 1
    adaptive: bool = False

    def rates(self, taste):
        """(rows, actions) purchase rates: email suits those with a high taste, sms the others."""
        uplift = np.column_stack([0 * taste, taste, 0.6 - taste])
        return self.rate * (0.5 + taste[:, None] + uplift)

    def true_gain(self, policy):
        taste = (np.arange(1000) + 0.5) / 1000
        rates = self.rates(taste)
        return float(np.mean((policy(taste) * rates).sum(axis=1) - rates[:, 0]))

    def rows_of(self, seed):
        random = np.random.default_rng(seed)
        customers = self.rows // self.visits
        who = random.permutation(self.rows) % customers
        taste = random.random(customers)[who]
        rates = self.rates(taste)
        if self.visits > 1:
            # Unseen by any model, a fifth of customers respond five times as much and the rest not at all.
            keen = 5.0 * (random.random(customers) < 0.2)[who, None]
            rates = np.where(rates > rates[:, :1], rates[:, :1] + keen * (rates - rates[:, :1]), rates)
        values = random.lognormal(-(self.spread**2) / 2, self.spread, (self.rows, 1))
        outcomes = (random.random((self.rows, 1)) < rates) * values
        rows = blank_rows(self.rows, len(ACTIONS), 2)
        rows["x"] = np.column_stack([taste, random.random(customers)[who]])
        rows["customer"] = random.integers(2**64, size=customers, dtype=np.uint64)[who]
        rows["engine"] = targeted(taste)
        self._log_actions(rows, outcomes, random)
        return rows

    def _log_actions(self, rows, outcomes, random):
        """Uniformly, or ε-greedily on the means so far in each third of the tastes."""
        totals, counts = np.zeros((2, 3, len(ACTIONS)))
        for number, start in enumerate(range(0, len(rows), BATCH_ROWS)):
            batch = rows[start : start + BATCH_ROWS]
            third, places = (batch["x"][:, 0] * 2.999).astype(int), np.arange(len(batch))
            epsilon = max(EXPLORATION_FLOOR, 1 / (1 + number)) if self.adaptive else 1.0
            greedy = one_hot((totals / np.maximum(1, counts)).argmax(axis=1)[third], len(ACTIONS))
            chances = epsilon / len(ACTIONS) + (1 - epsilon) * greedy
            action = (random.random((len(batch), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
            batch["action"], batch["outcome"] = action, outcomes[start + places, action]
            batch["probabilities"], batch["propensity"] = chances, chances[places, action]
            np.add.at(totals, (third, action), batch["outcome"])
            np.add.at(counts, (third, action), 1)


WORLDS = {
    "Randomised, 10% buy": World(),
    "Adaptive logging": World(adaptive=True),
    "Rare: 0.5% buy": World(rows=15_000, rate=0.005),
    "Heavy-tailed orders": World(spread=1.5),
    "Returning customers, 40 rows each": World(visits=40),
    "All four at once, 2% buy": World(rows=20_000, rate=0.02, spread=1.5, visits=40, adaptive=True),
}


def targeted(taste):
    return one_hot(np.where(taste > 0.3, 1, 2), len(ACTIONS))


def always_email(taste):
    return one_hot(np.ones(len(taste), int), len(ACTIONS))


def score_rows(rows, actions=ACTIONS):
    """The backtest's results for rows that are already replayed. Actions are free."""
    with TemporaryDirectory() as folder:
        log = Log(
            folder=Path(folder),
            source="a simulation",
            design="logged",
            outcome="revenue",
            actions=actions,
            prices=Prices(1.0, *np.zeros((3, len(actions)))),
            categorical=[],
            timed=False,
            seed=0,
        )
        log.append(rows)
        return score_log(log, with_forest=False)


def covered(world, seed):
    """For each figure, whether its interval holds the truth."""
    results = score_rows(world.rows_of(seed))
    gain, effect = world.true_gain(targeted), world.true_gain(always_email)
    estimators = results["details"]["engine"]["estimators"]
    figures = {
        "Action's effect": (results["effects"]["email"], effect),
        **{f"Policy, {method.replace('_', ' ')}": (estimators[method], gain) for method in Method},
        "Paired difference": (results["engine_minus"]["always:email"], gain - effect),
    }
    return {name: entry["low"] <= truth <= entry["high"] for name, (entry, truth) in figures.items()}
