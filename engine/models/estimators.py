"""The estimators that the config may name."""

from engine.errors import ConfigError

DEFAULT_ESTIMATOR = "bayesian"
ESTIMATORS = (DEFAULT_ESTIMATOR, "linear_regression", "bayesian_linear_regression", "hoeffding_tree")
# River accepts a weight for these and then ignores it, or takes none.
_UNWEIGHTED = ("adaptive_random_forest", "arf", "knn", "mondrian_forest", "passive_aggressive", "pipeline")


def check_estimator(name: str) -> None:
    if name not in ESTIMATORS:
        cause = "it cannot take sample weights" if name in _UNWEIGHTED else "not supported"
        raise ConfigError(f"learning.estimator = {name!r}: {cause}; use one of {', '.join(ESTIMATORS)}")
