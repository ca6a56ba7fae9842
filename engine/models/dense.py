"""Finds where many small terms explain the data better than a few large ones.

A sparse prior is blind to forty regions that each respond a little differently, as none of them stands out.
Such a group of terms is taken whole, under one narrow prior whose width the data choose.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.dictionary import is_category
from engine.models.gibbs import Problem
from engine.models.layout import Layout

LEAST_MEMBERS, MOST_TERMS = 8, 256
WIDTHS, USUAL_WIDTH = 0.5 ** np.arange(0.5, 3.5, 0.5), 0.3  # as shares of a sparse term's
LEAST_LEAD = 2.0  # in log odds over the sparse prior; the other blocks' evidence can make up all of it
POOLING = 0.5  # the say of all contacts in the width of each


class _Find(NamedTuple):
    lead: float
    candidates: Array
    precision: Array


def groups_of(layout: Layout, basis: Basis) -> list[Array]:
    """The columns of each declared category's levels, and those of the declared numbers' lines."""
    atoms = basis.atoms[basis.columns["left"]]
    single = (basis.columns["right"] == 0) & basis.reads(layout.declared)[0]
    # Of a number's shapes, only its line has no rivals but the other inputs.
    lines = (atoms["ramp"] != 0) & (basis.columns["rarity"] < np.log(layout.declared.stop + 0.5))
    places = np.unique(atoms["input"][single]).tolist()
    levels = (atoms["input"] == place for place in places if is_category(layout, place))
    groups = (np.flatnonzero(single & members) for members in (lines, *levels))
    return [group for group in groups if len(group) >= LEAST_MEMBERS]


def dense_terms(problem: Problem, groups: list[Array], held: Array, eligible: Array) -> tuple[Array, Array]:
    """The candidates to take whole in the `eligible` blocks, judged beside `held`, and their precisions."""
    candidates, precision = np.zeros(0, np.int64), np.zeros(0)
    for find in sorted(_finds(problem, groups, held, eligible), key=lambda find: -find.lead):
        if len(candidates) + len(find.candidates) <= MOST_TERMS:
            candidates, precision = (
                np.append(candidates, find.candidates),
                np.append(precision, find.precision),
            )
    return candidates, precision


def _finds(problem: Problem, groups: list[Array], held: Array, eligible: Array) -> Iterator[_Find]:
    inside = np.bincount(held, minlength=len(problem.moments))
    wide, odds, inside = (
        table.reshape(len(eligible), -1) for table in (problem.precision, problem.log_odds, inside)
    )
    # Under wide priors, the groups that are in already would leave each other nothing to explain.
    narrowed = wide.copy()
    for group in groups:
        narrowed[np.ix_(inside[:, group].all(1), group)] /= USUAL_WIDTH**2
    pull, mass = _left_out(problem._replace(precision=narrowed.ravel()), held)
    for group in groups:
        sums = pull[:, group], mass[:, group]
        few = np.logaddexp(0, odds[:, group] + _log_evidence(*sums, wide[:, group]))
        few -= np.logaddexp(0, odds[:, group])
        many = _log_evidence(*sums, wide[:, group] / WIDTHS[:, None, None] ** 2).sum(2)  # (widths, blocks)
        lead = np.logaddexp.reduce(many) - np.log(len(WIDTHS)) - few.sum(1)
        # Inputs that each matter a little to one action are likely to do so to the others.
        support = np.logaddexp(0, lead) - np.log(2)
        lead += (support.sum() - support).clip(0, LEAST_LEAD)
        dense = eligible & (lead > LEAST_LEAD)
        many[:, 1:] += POOLING * many[:, 1:][:, dense[1:]].sum(1, keepdims=True)
        for block in np.flatnonzero(dense).tolist():
            width = WIDTHS[many[:, block].argmax()]
            yield _Find(lead[block], block * pull.shape[1] + group, wide[block, group] / width**2)


def _left_out(problem: Problem, held: Array) -> tuple[Array, Array]:
    """(blocks, columns): each candidate's pull and sum of squares, beyond the other held ones."""
    shape = len(problem.overlap), problem.grams.shape[1]
    block, column = np.divmod(held, shape[1])
    shared = problem.overlap[block]
    products = (problem.grams[shared, column[:, None]] * (shared >= 0)[:, :, None]).reshape(len(held), -1)
    covariance = np.linalg.inv(products[:, held] + np.diag(problem.precision[held]))
    mean = covariance @ problem.moments[held]
    pull, mass = (
        problem.moments - mean @ products,
        problem.squares - (covariance @ products * products).sum(0),
    )
    pull[held], mass[held] = mean / covariance.diagonal(), 1 / covariance.diagonal() - problem.precision[held]
    return pull.reshape(shape), mass.reshape(shape).clip(0)


def _log_evidence(pull: Array, mass: Array, precision: Array) -> Array:
    """For a term with a normal prior of this precision, against no term."""
    evidence: Array = (pull**2 / (mass + precision) - np.log1p(mass / precision)) / 2
    return evidence
