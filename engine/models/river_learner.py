"""A T-learner on one of River's own estimators: a separate weighted model of orders for each action."""

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.models.arrays import Array
from engine.models.statistics import STEP, TAIL, Lesson

if TYPE_CHECKING:
    from river.base import Regressor


class RiverTLearner:
    """Learns orders in the window, row by row. Having no stored form, it is rebuilt from experience."""

    def __init__(self, name: str, actions: int) -> None:
        self._models = [_estimator(name) for _ in range(actions)]

    def learn(self, lesson: Lesson) -> None:
        orders = lesson.counts[STEP] + lesson.counts[TAIL]
        rows = zip(
            lesson.columns.T.tolist(), lesson.action, orders.tolist(), lesson.weight.tolist(), strict=True
        )
        for columns, action, target, weight in rows:
            if weight > 0:
                self._models[action].learn_one(dict(enumerate(columns)), target, w=weight)

    def orders(self, columns: Array) -> Array:
        """(actions, rows)."""
        rows = [dict(enumerate(row)) for row in columns.T.tolist()]
        return np.array([[model.predict_one(row) for row in rows] for model in self._models], np.float32)


def _estimator(name: str) -> Any:
    from river import linear_model, optim, tree

    class WeightedBayesianRegression(linear_model.BayesianLinearRegression):
        def learn_one(self, x: dict[Any, float], y: float, w: float = 1.0) -> None:
            # A row of weight w counts as a row of weight 1 scaled by the root of w.
            super().learn_one({name: value * w**0.5 for name, value in x.items()}, y * w**0.5)

    estimators: dict[str, Regressor] = {
        "linear_regression": linear_model.LinearRegression(optim.AdaGrad(0.02)),
        "bayesian_linear_regression": WeightedBayesianRegression(alpha=100, beta=5),
        # The default splitter rounds its thresholds, which can send both values of a flag the same way.
        "hoeffding_tree": tree.HoeffdingTreeRegressor(
            leaf_prediction="mean", max_depth=6, splitter=tree.splitter.EBSTSplitter()
        ),
    }
    return estimators[name]
