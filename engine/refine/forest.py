"""Fits EconML's honest causal forest, centred with the logged probabilities, and exports it as arrays."""

from dataclasses import dataclass

import lightgbm
import numpy as np
from econml.grf import CausalForest

from engine.models.arrays import Array
from engine.models.basis import ONE, Basis
from engine.models.columns import build_basis, expand
from engine.models.dictionary import simplest_terms
from engine.models.forest import NODE, Forest, Trees, half_of
from engine.refine.sample import Sample

FOREST_ROWS, FOREST_COLUMNS = 50_000, 96
TREES, DEPTH, LEAST_LEAF = 24, 6, 50
RECENCY_HALVINGS = 2.0  # of a row's chance to be drawn, from the newest row to the oldest
_BOOSTER = {"num_leaves": 8, "learning_rate": 0.2, "min_data_in_leaf": 100, "max_bin": 31, "verbose": -1}
_REPEATABLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1}


def forest_for(sample: Sample) -> tuple[Forest, dict[str, float]]:
    """A forest on recent rows, and each input's share of the heterogeneity that it found."""
    layout, seed = sample.schema.layout, sample.schema.config.seed
    drawn = sample.where(_recent_draw(sample, np.random.default_rng(seed)))
    basis = build_basis(simplest_terms(layout, sample.spread, FOREST_COLUMNS), sample.spread)
    x, half = expand(basis, drawn.inputs).T, half_of(drawn.rows["customer"])
    treatment, outcome = centred(x, drawn.action, drawn.rows["probabilities"], drawn.rows["orders"], half)
    offered = _offered(treatment)
    treatment = treatment[:, offered]
    halves = [grow(x[half != own], treatment[half != own], outcome[half != own], seed) for own in (0, 1)]
    forest = Forest(basis, export(halves, float(outcome.std())), 1 + np.flatnonzero(offered))
    by_column = np.mean([grown.feature_importances_ for grown in halves], 0)
    return forest, _importance(layout.inputs, basis, by_column)


@dataclass(frozen=True)
class StaticForest:
    trees: Trees
    fill: Array
    offered: Array  # by contact: whether the trees know it

    def effects(self, x: Array) -> Array:
        """(rows, contacts); zero for a contact that was never offered."""
        columns = np.ascontiguousarray(np.where(np.isfinite(x), x, self.fill).T, np.float32)
        effects = np.zeros((len(x), len(self.offered)), np.float32)
        effects[:, self.offered] = self.trees.estimate(columns, np.zeros(len(x), np.int64))[0].T
        return effects


def fit_forest(x: Array, action: Array, probabilities: Array, y: Array, seed: int = 0) -> StaticForest:
    """One forest on a plain (rows, features) table, for backtests."""
    fill = np.ma.masked_invalid(x).mean(0).filled(0)
    x = np.where(np.isfinite(x), x, fill).astype(np.float32)
    treatment, outcome = centred(x, action, probabilities, y, np.arange(len(x)) % 2)
    offered = _offered(treatment)
    forest = grow(x, treatment[:, offered], outcome, seed, 2 * TREES)
    return StaticForest(export([forest], float(outcome.std())), fill, offered)


def centred(x: Array, action: Array, probabilities: Array, y: Array, half: Array) -> tuple[Array, Array]:
    """The part of the action that was chance, and the outcome less what the other half predicts for it."""
    outcome = y.astype(float)
    for own in (0, 1):
        others = lightgbm.Dataset(x[half != own], y[half != own])
        booster = lightgbm.train(_BOOSTER | _REPEATABLE, others, num_boost_round=25)
        outcome[half == own] -= np.asarray(booster.predict(x[half == own], num_threads=1))
    # They add up to less than 1 where an action has left the config, and its rows with it.
    chances = probabilities / probabilities.sum(1, keepdims=True)
    return (np.eye(chances.shape[1])[action] - chances)[:, 1:], outcome


def _offered(treatment: Array) -> Array:
    """Which contacts were ever left to chance, or all if none was. Any other can blind EconML's splits."""
    offered = np.asarray(treatment.any(0) | ~treatment.any())
    # Where `none` never had a chance, the columns add up to zero, and the first contact must be the control.
    if treatment.any() and np.allclose(treatment.sum(1), 0, atol=1e-6):
        offered[offered.argmax()] = False
    return offered


def grow(x: Array, treatment: Array, outcome: Array, seed: int, trees: int = TREES) -> CausalForest:
    forest = CausalForest(
        trees,
        max_depth=DEPTH,
        min_samples_leaf=LEAST_LEAF,
        max_features=min(x.shape[1], 4 + int(np.sqrt(x.shape[1]))),
        fit_intercept=False,
        inference=False,
        n_jobs=2,
        random_state=seed % 2**32,
    )
    return forest.fit(x, treatment, outcome)


def export(forests: list[CausalForest], noise: float) -> Trees:
    nodes, leaves, roots, leaf_count = [], [], [0], 0
    for tree in (estimator.tree_ for forest in forests for estimator in forest.estimators_):
        first, inner = roots[-1], tree.children_left >= 0
        table = np.zeros(tree.node_count, NODE)
        table["column"], table["threshold"] = tree.feature.clip(0), _at_most(tree.threshold)
        table["left"] = np.where(inner, first + tree.children_left, -1)
        table["right"] = np.where(inner, first + tree.children_right, leaf_count + np.cumsum(~inner) - 1)
        nodes.append(table)
        leaves.append(np.column_stack([tree.precond, tree.jac, 1 / tree.n_node_samples.clip(1)])[~inner])
        leaf_count += len(leaves[-1])
        roots.append(first + tree.node_count)
    return Trees(
        np.reshape(roots[:-1], (len(forests), -1)),
        np.concatenate(nodes),
        np.concatenate(leaves).astype(np.float32),
        forests[0].n_outputs_,
        noise,
    )


def _at_most(thresholds: Array) -> Array:
    """Rounded down to float32, which splits float32 values just as the exact thresholds do."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def _recent_draw(sample: Sample, rng: np.random.Generator) -> Array:
    """Informative rows, the later ones likelier, and all from since the last change if there are enough."""
    usable = sample.weight > 0
    if (usable & sample.present).sum() >= 20 * LEAST_LEAF:
        usable &= sample.present
    rank = rng.gumbel(size=len(sample)) + np.linspace(0, RECENCY_HALVINGS * np.log(2), len(sample))
    drawn: Array = usable & (rank >= np.sort(rank[usable])[-FOREST_ROWS:][0])
    return drawn


def _importance(names: list[str], basis: Basis, by_column: Array) -> dict[str, float]:
    shares: dict[str, float] = {}
    for column, share in enumerate(by_column.tolist()):
        if (atom := basis.term(column)[0]) != ONE and share > 0:
            name = names[atom.input].removeprefix("number:").removeprefix("category:")
            shares[name] = shares.get(name, 0) + share
    return {name: round(shares[name], 4) for name in sorted(shares, key=lambda name: -shares[name])[:10]}
