"""Models that never predict for a customer they were trained on."""

from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from engine.models.arrays import Array

FOLDS = 5
MAX_TRAINING_ROWS = 200_000

Predictor = Callable[[Array], Array]


class CrossFit:
    """One model per fold of customers, each trained on the other folds."""

    def __init__(
        self,
        customer: Array,
        fit: Callable[[Array], Predictor],
        folds: int = FOLDS,
        max_rows: int = MAX_TRAINING_ROWS,
    ) -> None:
        """`fit` takes the indexes of the training rows, and gives a map from inputs to (rows, actions)."""
        self._folds = folds
        fold = self._fold(customer)
        self._models = [fit(_at_most(np.flatnonzero(fold != number), max_rows)) for number in range(folds)]

    def predict(self, x: Array, customer: Array) -> Array:
        fold = self._fold(customer)
        parts = [
            model(x[fold == number]) for number, model in enumerate(self._models) if np.any(fold == number)
        ]
        predictions = np.empty((len(x), parts[0].shape[1]))
        predictions[np.argsort(fold, kind="stable")] = np.concatenate(parts)
        return predictions

    def _fold(self, customer: Array) -> Array:
        # The low bits pick the groups that errors are clustered by.
        return (customer >> 32) % self._folds


def outcome_model(
    x: Array, categorical: list[int], action: Array, y: Array, customer: Array, actions: int
) -> CrossFit:
    """An S-learner: boosted trees on the features and the action, starting from each action's mean."""

    def fit(rows: Array) -> Predictor:
        taken, outcome = action[rows], y[rows]
        means = np.bincount(taken, outcome, actions) / np.maximum(1, np.bincount(taken, minlength=actions))
        residual = outcome - means[taken]
        inputs = np.column_stack([x[rows], taken.astype(x.dtype)])
        trees = _boost(inputs, residual, [*categorical, x.shape[1]], {"objective": "regression"})

        def predict(new: Array) -> Array:
            under = (np.column_stack([new, np.full(len(new), each, new.dtype)]) for each in range(actions))
            return np.asarray(means + np.column_stack([trees(inputs) for inputs in under]))

        return predict

    return CrossFit(customer, fit)


def assignment_model(
    x: Array, categorical: list[int], action: Array, customer: Array, actions: int
) -> CrossFit:
    """The probability of each action given the features, for logs that did not record it."""
    settings = {"objective": "multiclass", "num_class": actions}
    return CrossFit(customer, lambda rows: _boost(x[rows], action[rows], categorical, settings))


def _boost(x: Array, y: Array, categorical: list[int], settings: dict[str, Any]) -> Predictor:
    """Stops when a fifth of the rows, held back, gains no more, so that noise is not fitted."""
    if len(y) < 10:
        return lambda new: np.zeros((len(new), settings.get("num_class", 1)))
    held = np.arange(len(y)) % 5 == 0
    common = {"num_leaves": 15, "min_data_in_leaf": 50, "max_bin": 63, "num_threads": 1, "verbosity": -1}
    training = lightgbm.Dataset(x[~held], y[~held], categorical_feature=categorical)
    booster = lightgbm.train(
        common | settings,
        training,
        num_boost_round=150,
        valid_sets=[training.create_valid(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(8, verbose=False)],
    )
    return lambda new: np.asarray(booster.predict(new, num_threads=1))


def _at_most(rows: Array, limit: int) -> Array:
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), limit)).astype(int))
