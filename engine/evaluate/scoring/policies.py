"""The policies that the engine is compared with."""

from dataclasses import dataclass

import numpy as np

from engine.evaluate.scoring.crossfit import CrossFit, Predictor, assignment_model, outcome_model
from engine.evaluate.scoring.estimators import one_hot
from engine.evaluate.scoring.log import Log
from engine.models.arrays import Array

ALWAYS = "always:"
FOREST_FOLDS = 3
FOREST_ROWS = 50_000


@dataclass(frozen=True)
class Forecast:
    """(rows, actions) each: the outcome and cost expected under an action, and each model's ranking score."""

    outcome: Array
    cost: Array
    scores: dict[str, Array]


class StaticModels:
    """Models fitted once, on a sample of the whole log. None has seen the customer that it scores."""

    def __init__(self, log: Log, sample: Array, with_forest: bool) -> None:
        self._log = log
        x, action, outcome, customer = (sample[name] for name in ("x", "action", "outcome", "customer"))
        self._outcomes = outcome_model(x, log.categorical, action, outcome, customer, len(log.actions))
        self._orders_per_unit = sample["orders"].sum() / (np.abs(outcome).sum() or 1)
        self._forest = _causal_forest(log, sample) if with_forest else None

    def forecast(self, rows: Array) -> Forecast:
        outcome = self._outcomes.predict(rows["x"], rows["customer"])
        scores = {"response_model": outcome, "s_learner": outcome - outcome[:, :1]}
        if self._forest:
            scores["causal_forest"] = self._forest.predict(rows["x"], rows["customer"])
        return Forecast(outcome, self._log.prices.cost(outcome, outcome * self._orders_per_unit), scores)


def rival_policies(log: Log, forecast: Forecast, possible: Array) -> dict[str, Array]:
    """Each policy's (rows, actions) probabilities. They choose only among the `possible` actions."""
    actions = len(log.actions)
    policies = {"never": one_hot(np.zeros(len(possible), int), actions)}
    for column, name in enumerate(log.actions[1:], 1):
        policies[ALWAYS + name] = one_hot(column * possible[:, column], actions)
    policies["random"] = possible / possible.sum(axis=1, keepdims=True)
    for name, score in forecast.scores.items():
        profit = log.prices.margin * score - forecast.cost
        # This makes a response model credit an action with every sale that follows it, as such models do.
        profit[:, 0] = 0
        policies[name] = one_hot(best_of(profit, possible), actions)
    return policies


def best_of(profit: Array, possible: Array) -> Array:
    return np.asarray(np.where(possible, profit, -np.inf).argmax(axis=1))


def _causal_forest(log: Log, sample: Array) -> CrossFit:
    # EconML takes seconds to import, which a backtest without forests need not pay.
    from engine.refine.forest import fit_forest

    x, action, outcome, customer = (sample[name] for name in ("x", "action", "outcome", "customer"))
    probabilities = sample["probabilities"].astype(float)
    if np.isnan(probabilities).any():
        # The forest centres on every action's chance, and the log gave only that of the action taken.
        model = assignment_model(x, log.categorical, action, customer, len(log.actions))
        probabilities = model.predict(x, customer)

    def fit(rows: Array) -> Predictor:
        forest = fit_forest(x[rows], action[rows], probabilities[rows], outcome[rows], seed=log.seed)
        return lambda new: np.column_stack([np.zeros(len(new)), forest.effects(new)])

    return CrossFit(customer, fit, FOREST_FOLDS, FOREST_ROWS)
