"""The usual alternatives to the engine, each with a few settings."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from river import linear_model, optim
from scipy.special import expit

from benchmarks.quality.harness import Feedback
from engine.demo.customers import Floats, Ints
from engine.demo.world import World


class Peer:
    """Knows the costs, and keeps the mean value of a window with orders."""

    def __init__(self, world: World) -> None:
        self.costs = world.costs
        self.actions = len(world.costs)
        self.learned = self.buyers = 0
        self.revenue = 0.0

    @property
    def sale_value(self) -> float:
        return self.revenue / self.buyers if self.buyers else 1.0

    def learn(self, feedback: Feedback) -> None:
        self.learned += len(feedback.revenue)
        self.buyers += int(np.count_nonzero(feedback.revenue))
        self.revenue += feedback.revenue.sum()

    def refine(self) -> None:
        """Online peers have nothing to do in a batch."""

    def uniform(self, inputs: Floats) -> Floats:
        return np.full((len(inputs), self.actions), 1 / self.actions)

    def greedy(self, revenue: Floats, epsilon: float) -> Floats:
        best = (revenue - self.costs).argmax(axis=1)
        return np.where(best[:, None] == np.arange(self.actions), 1 - epsilon, 0) + epsilon / self.actions


class RiverRecipe(Peer):
    """A logistic regression per action, inverse-propensity weights and a decaying epsilon."""

    def __init__(self, world: World, rate: float) -> None:
        super().__init__(world)
        self.models = [
            linear_model.LogisticRegression(optim.SGD(rate), intercept_lr=rate) for _ in self.costs
        ]

    def probabilities(self, inputs: Floats) -> Floats:
        # The same numbers as `predict_proba_one`, for the whole batch at once.
        weights = [
            [each.get(n, 0.0) for n in range(inputs.shape[1])] for each in (m.weights for m in self.models)
        ]
        chance = expit(inputs @ np.transpose(weights) + [model.intercept for model in self.models])
        return self.greedy(chance * self.sale_value, max(0.05, 0.5 ** (self.learned / 1500)))

    def learn(self, feedback: Feedback) -> None:
        super().learn(feedback)
        weights = 1 / (self.actions * feedback.propensity)
        columns = feedback.inputs, feedback.action, feedback.revenue > 0, weights
        for row, action, bought, weight in zip(*(column.tolist() for column in columns), strict=True):
            self.models[action].learn_one({n: x for n, x in enumerate(row) if x}, bought, w=weight)


class VowpalWabbit(Peer):
    """`--cb_explore_adf`, with every customer feature crossed with the action."""

    def __init__(self, world: World, options: str) -> None:
        from vowpalwabbit import Workspace

        super().__init__(world)
        self.workspace = Workspace(f"--cb_explore_adf --quadratic ca --quiet {options}")
        self.action_lines = [f"|a {name}" for name in world.market.actions]

    def probabilities(self, inputs: Floats) -> Floats:
        chances = np.array([self.workspace.predict(lines) for lines in self._examples(inputs)])
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def learn(self, feedback: Feedback) -> None:
        super().learn(feedback)
        # Centring on the mean revenue spares each action from learning the base rate alone.
        loss = (
            self.costs[feedback.action] - feedback.revenue + self.revenue / self.learned
        ) / self.sale_value
        labelled = zip(
            self._examples(feedback.inputs), feedback.action, loss, feedback.propensity, strict=True
        )
        for lines, action, lost, propensity in labelled:
            lines[1 + action] = f"0:{lost:.4f}:{propensity:.6f} {lines[1 + action]}"
            self.workspace.learn(lines)

    def _examples(self, inputs: Floats) -> list[list[str]]:
        template = "shared |c " + " ".join(f"f{n}:%.2f" for n in range(inputs.shape[1]))
        return [[template % tuple(row), *self.action_lines] for row in inputs.tolist()]


class LinearThompson(Peer):
    """Bayesian ridge regression of revenue per action. `half_life` is a share of the run."""

    DRAWS = 32

    def __init__(self, world: World, width: float, ridge: float, half_life: float = np.inf) -> None:
        super().__init__(world)
        self.width, self.ridge, self.kept_per_row = width, ridge, 0.5 ** (1 / (half_life * len(world)))
        self.rng = np.random.default_rng([world.seed, 1])
        # Per action, the sums of products of (1, inputs, revenue).
        self.sums: Any = 0.0

    def probabilities(self, inputs: Floats) -> Floats:
        if self.buyers < 2 * self.actions:
            return self.uniform(inputs)
        design = np.column_stack([np.ones(len(inputs)), inputs])
        pooled = self.sums.sum(axis=0) / self.sums[:, 0, 0].sum()
        mean, deviation = pooled[0, -1], np.sqrt(pooled[-1, -1] - pooled[0, -1] ** 2)
        prior = np.diag([1.0, *[self.ridge] * inputs.shape[1]])
        covariance = np.linalg.inv(self.sums[:, :-1, :-1] + prior)
        weights = covariance @ (self.sums[:, :-1, -1:] - mean * self.sums[:, :-1, :1])
        error = self.width * deviation * np.sqrt(np.einsum("ari,ri->ra", design @ covariance, design))
        noise = self.rng.normal(size=(self.DRAWS, *error.shape))
        winners = (design @ weights[..., 0].T + error * noise - self.costs).argmax(axis=2)
        return np.asarray((winners[..., None] == np.arange(self.actions)).mean(axis=0))

    def learn(self, feedback: Feedback) -> None:
        super().learn(feedback)
        rows = np.column_stack([np.ones(len(feedback.action)), feedback.inputs, feedback.revenue])
        groups = [rows[feedback.action == action] for action in range(self.actions)]
        self.sums = self.kept_per_row ** len(rows) * self.sums + np.array([g.T @ g for g in groups])


class BoostedSLearner(Peer):
    """One boosted model of conversion with the action as an input, refitted on the latest rows.

    `recent` is a share of the run.
    """

    def __init__(self, world: World, epsilon: float, leaves: int, recent: float = 1.0) -> None:
        super().__init__(world)
        self.epsilon, self.leaves, self.rows = epsilon, leaves, int(recent * len(world))
        self.log: list[Feedback] = []
        self.worth: Callable[[Floats], Floats] | None = None

    def probabilities(self, inputs: Floats) -> Floats:
        return self.greedy(self.worth(inputs), self.epsilon) if self.worth else self.uniform(inputs)

    def learn(self, feedback: Feedback) -> None:
        super().learn(feedback)
        self.log.append(feedback)

    def refine(self) -> None:
        if self.buyers >= 20:
            columns = zip(*map(astuple, self.log), strict=True)
            self.worth = self.fit(Feedback(*(np.concatenate(column)[-self.rows :] for column in columns)))

    def fit(self, log: Feedback) -> Callable[[Floats], Floats]:
        bought = log.revenue > 0
        chance = self.boost_by_action(log.inputs, log.action, bought, "binary")
        sale = _boost(log.inputs[bought], log.revenue[bought], "regression", leaves=3, trees=30)
        return lambda inputs: chance(inputs) * sale(inputs)[:, None]

    def boost_by_action(
        self, inputs: Floats, action: Ints, target: Any, objective: str
    ) -> Callable[[Floats], Floats]:
        flags = np.eye(self.actions)
        predict = _boost(np.hstack([inputs, flags[action]]), target, objective, self.leaves, trees=70)

        def every_action(rows: Floats) -> Floats:
            stacked = np.hstack([rows.repeat(self.actions, axis=0), np.tile(flags, (len(rows), 1))])
            return predict(stacked).reshape(len(rows), self.actions)

        return every_action


class FittedQ(BoostedSLearner):
    """Fitted Q iteration on each customer's consecutive decisions, with the S-learner's smoothed reward."""

    SWEEPS = 2
    DISCOUNT = 0.95

    def fit(self, log: Feedback) -> Callable[[Floats], Floats]:
        today = super().fit(log)
        order = np.argsort(log.customer, kind="stable")
        returned = log.customer[order[1:]] == log.customer[order[:-1]]
        now, then = order[:-1][returned], order[1:][returned]
        if len(now) < 200:
            return today
        following = log.inputs[then]
        profit, ahead = today(following) - self.costs, np.zeros(1)
        for _ in range(self.SWEEPS):
            # Centring on the customer's mean leaves the trees to find what the action changed.
            value = (profit + self.DISCOUNT * ahead).max(axis=1)
            customer = log.customer[now]
            value -= np.bincount(customer, value)[customer] / np.bincount(customer)[customer]
            later = self.boost_by_action(log.inputs[now], log.action[now], value, "regression")
            ahead = later(following)
        return lambda inputs: today(inputs) + self.DISCOUNT * later(inputs)


def _boost(
    inputs: Floats, target: Any, objective: str, leaves: int, trees: int
) -> Callable[[Floats], Floats]:
    settings = {
        "objective": objective,
        "num_leaves": leaves,
        "min_data_in_leaf": int(np.clip(len(inputs) // 50, 10, 150)),
        "max_bin": 31,
        "lambda_l2": 10,
        "num_threads": 1,
        "verbosity": -1,
    }
    booster = lightgbm.train(settings, lightgbm.Dataset(inputs, target), trees)
    return lambda rows: np.asarray(booster.predict(rows, num_threads=1))


SETTINGS: dict[str, list[partial[Any]]] = {
    "River recipe": [partial(RiverRecipe, rate=rate) for rate in (0.02, 0.004)],
    "Vowpal Wabbit": [
        partial(VowpalWabbit, options="--epsilon 0.1 --learning_rate 0.02"),
        partial(VowpalWabbit, options="--squarecb --gamma_scale 3 --learning_rate 0.03"),
        partial(VowpalWabbit, options="--squarecb --gamma_scale 3 --learning_rate 0.002 --power_t 0"),
    ],
    "Linear Thompson": [
        partial(LinearThompson, width=1.0, ridge=10),
        partial(LinearThompson, width=0.5, ridge=100),
        partial(LinearThompson, width=0.5, ridge=100, half_life=0.12),
    ],
    "Boosted S-learner": [
        partial(BoostedSLearner, epsilon=0.1, leaves=12),
        partial(BoostedSLearner, epsilon=0.04, leaves=7),
        partial(BoostedSLearner, epsilon=0.1, leaves=7, recent=0.25),
    ],
    "Fitted Q": [partial(FittedQ, epsilon=0.1, leaves=12)],
}
