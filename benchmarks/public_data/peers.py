"""Other libraries' uplift models. Each is fitted to (x, treated, y) and scores `new` rows."""

import warnings

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor

BOOSTING = {"n_jobs": 1, "verbosity": -1, "random_state": 0}
# The libraries' default trees overfit effects this faint, so the peers get small trees and large leaves.
SHALLOW = {**BOOSTING, "num_leaves": 8, "min_child_samples": 100, "learning_rate": 0.05}

warnings.filterwarnings("ignore", message="X does not have valid feature names")
warnings.filterwarnings("ignore", message=".*stable_cumsum")


def r_learner(x, treated, y, new):
    """Nie and Wager's R-learner on LightGBM with its default settings."""
    from sklearn.model_selection import cross_val_predict

    residual = y - cross_val_predict(LGBMRegressor(**BOOSTING), x, y, cv=2)
    centred = treated - treated.mean()
    return LGBMRegressor(**BOOSTING).fit(x, residual / centred, sample_weight=centred**2).predict(new)


def causal_forest(x, treated, y, new):
    from econml.dml import CausalForestDML
    from sklearn.dummy import DummyClassifier

    forest = CausalForestDML(
        model_y=LGBMRegressor(**SHALLOW),
        model_t=DummyClassifier(),
        discrete_treatment=True,
        min_samples_leaf=100,
        max_samples=min(0.45, 30_000 / len(y)),
        n_jobs=1,
        random_state=0,
    )
    return forest.fit(y, treated.astype(int), X=x).effect(new)


def solo_model(x, treated, y, new):
    from sklift.models import SoloModel

    return SoloModel(LGBMClassifier(**SHALLOW)).fit(x, y, treated.astype(int)).predict(new)


def two_models(x, treated, y, new):
    from sklift.models import TwoModels

    models = TwoModels(LGBMClassifier(**SHALLOW), LGBMClassifier(**SHALLOW))
    return models.fit(x, y, treated.astype(int)).predict(new)


def class_transformation(x, treated, y, new):
    from sklift.models import ClassTransformationReg

    model = ClassTransformationReg(LGBMRegressor(**SHALLOW), propensity_val=float(np.mean(treated)))
    return model.fit(x, y, treated.astype(int)).predict(new)


PEERS = {
    "LightGBM R-learner, untuned": r_learner,
    "EconML CausalForestDML": causal_forest,
    "scikit-uplift SoloModel": solo_model,
    "scikit-uplift TwoModels": two_models,
    "scikit-uplift ClassTransformationReg": class_transformation,
}


def peer_scores(name, task, table, fold, cache):
    """Out-of-fold scores, read from the `cache` folder if an earlier run left them there."""
    path = cache and cache / f"{task.name} - {name}.npy"
    if path and path.exists():
        return np.load(path)
    x, treated, y = task.arrays(table)
    scores = np.empty(len(y))
    for held in (fold == number for number in np.unique(fold)):
        scores[held] = PEERS[name](x[~held], treated[~held], y[~held], x[held])
    if path:
        cache.mkdir(parents=True, exist_ok=True)
        np.save(path, scores)
    return scores
