"""The T-learner's fit: one regression per action, tied to the others by a sparse prior.

An action's coefficients are the sum of a baseline that all actions share, a part that all contacts share,
and a part of its own. After a change in response, each part may also hold for the past or the present
alone. The data choose which terms are in, how many, and which groups to take whole.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.dense import dense_terms, groups_of
from engine.models.gibbs import Problem, sample
from engine.models.layout import Layout
from engine.models.statistics import PAST, PRESENT, STEP, TAIL, UNSUBSCRIBED, Statistics

DRAWS = 24
_NO_CHAIN = np.zeros(0, np.int64)
OWN_EXPOSURE, OTHER_EXPOSURE = 3.0, 0.5  # odds: an action is worn out mostly by itself
# Where the window outlasts the next decision, late orders make an effect echo in later steps.
ECHOING_REPEATS, ECHO_ODDS = 1.2, 20.0
PRIOR_WEIGHT = 2.0  # in terms: how soon the data overrule the prior's sizes and counts


class Prior(NamedTuple):
    """By kind of block: baseline, all contacts, one action."""

    size: tuple[float, float, float]  # of a term, as a share of the target's mean
    terms: tuple[float, float, float]  # expected in a block, among single inputs and again among products
    level_odds: float  # that a contact moves the target for everyone alike
    draws: int = DRAWS


COUNT_PRIOR = Prior((0.5, 0.5, 0.75), (3.0, 0.2, 2.5), 3.0)
TAIL_PRIOR = Prior((0.5, 0.15, 0.15), (3.0, 0.2, 0.5), 1.0)
VALUE_PRIOR = Prior((0.4, 0.15, 0.15), (2.0, 0.03, 0.03), 0.1, draws=8)  # only its mean is served


@dataclass(frozen=True)
class Head:
    """One target's coefficients, as (actions, columns): the mean, then each draw."""

    mean: Array
    draws: Array
    past: Array  # the mean before the last change
    chain: Array  # the candidates in the last draw, from which the next fit starts
    inclusion: Array  # (blocks, columns): the share of draws that hold each candidate
    noise: float  # the variance of one row

    @classmethod
    def flat(cls, actions: int, columns: int, level: float = 0.0) -> Self:
        mean = np.zeros((actions, columns))
        mean[:, 0] = level
        return cls(mean, np.repeat(mean[None], DRAWS, 0), mean, _NO_CHAIN, np.zeros((1, columns)), 1.0)

    def trends(self, layout: Layout, basis: Basis) -> bool:
        """Whether, in every draw, some contact's effect grows or fades with the date."""
        dated = self.draws[:, :, basis.reads(slice(layout.date, layout.date + 1)).any(0)]
        return bool((dated != dated[:, :1]).any((1, 2)).all())


class Posterior(NamedTuple):
    """Expected orders until the customer's next decision, and in the rest of the window; and the others."""

    step: Head
    tail: Head
    unsubscribed: Head
    value: Head

    @property
    def chains(self) -> list[Array]:
        return [head.chain for head in self]

    def to_tree(self) -> dict[str, Any]:
        return {name: vars(head) for name, head in zip(self._fields, self, strict=True)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(*(Head(**tree[name]) for name in cls._fields))


def fit_posterior(
    layout: Layout, basis: Basis, statistics: Statistics, chains: list[Array] | None, seed: list[int]
) -> Posterior:
    """`chains` are those of an earlier fit on the same basis, if there is one."""
    rng, width, repeats = np.random.default_rng(seed), len(basis), statistics.repeats
    blocks = _Blocks(layout, basis, statistics.rows[PAST].any(), echoes=repeats > ECHOING_REPEATS)
    counts, values = blocks.totals(statistics.counts), blocks.totals(statistics.values)
    plan = [
        (counts, width + STEP, COUNT_PRIOR),
        (counts / np.sqrt(repeats), width + TAIL, TAIL_PRIOR),
        (counts, width + UNSUBSCRIBED, COUNT_PRIOR),
        (values / repeats, width, VALUE_PRIOR),
    ]
    starts = chains or [_NO_CHAIN] * len(plan)
    return Posterior(*(blocks.fit(*job, start, rng) for job, start in zip(plan, starts, strict=True)))


class _Blocks:
    """The sets of cells that a term can apply to."""

    def __init__(self, layout: Layout, basis: Basis, changed: bool, echoes: bool) -> None:
        self.actions, self.width = len(layout.actions), len(basis)
        by_action = np.eye(self.actions, dtype=bool)
        members, kinds = [np.ones(self.actions, bool), *by_action[1:]], [0] + [2] * (self.actions - 1)
        if self.actions > 2:
            members, kinds = [*members, ~by_action[0]], [*kinds, 1]
        periods = np.array([[1, 1], [1, 0], [0, 1]][: 3 if changed else 1], bool)
        self.cells = (periods[:, None, :, None] & np.array(members)[None, :, None, :]).reshape(
            -1, 2, self.actions
        )
        self.kind, self.era = np.tile(kinds, len(periods)), np.repeat(np.arange(len(periods)), len(kinds))
        flat = self.cells.reshape(len(self.cells), -1)
        shared: dict[bytes, int] = {}
        self.overlap = np.array(
            [
                [shared.setdefault(both.tobytes(), len(shared)) if both.any() else -1 for both in one & flat]
                for one in flat
            ]
        )
        self.sets = np.array([np.frombuffer(key, bool) for key in shared], float)
        self.rarity = basis.columns["rarity"].astype(float)
        # Counts are learned apart for the constant, single inputs, products and exposures.
        self.family = np.where(basis.columns["right"] > 0, 2, 1)
        self.family[basis.reads(layout.exposures).any(0)] = 3
        self.family[0] = 0
        self.groups = groups_of(layout, basis)
        self.declared = np.logical_or(*basis.reads(layout.declared))
        self.estimated = basis.reads(layout.estimates).any(0)
        self.tilt = np.tile(_tilt(layout, basis, len(kinds)), (len(periods), 1))
        self.tilt[0] += echoes * np.log(ECHO_ODDS) * basis.reads(layout.effects).any(0)

    def totals(self, sums: Array) -> Array:
        totals: Array = self.sets @ sums.reshape(2 * self.actions, -1)
        return totals.reshape(-1, *sums.shape[2:])

    def fit(self, totals: Array, target: int, prior: Prior, start: Array, rng: np.random.Generator) -> Head:
        rows, total, squares = totals[0, 0, 0], totals[0, 0, target], totals[0, target, target]
        if squares <= 0:
            return Head.flat(self.actions, self.width)
        level = total / rows
        # One made-up row of twice the mean keeps a constant target from claiming certainty.
        noise = (max(squares - total * level, 0) + squares / rows) / (rows + 1)
        scale = (
            max(abs(level), 0.1 * np.sqrt(noise)) if prior is VALUE_PRIOR else min(abs(level), np.sqrt(noise))
        )
        start = start[start < len(self.cells) * self.width]
        precision = np.repeat(1 / (scale * np.array(prior.size)[self.kind, None]) ** 2, self.width, 1)
        precision[0, 0] = 1e-3 * rows / squares
        problem = Problem(
            np.ascontiguousarray(totals[:, : self.width, : self.width] / noise),
            self.overlap,
            (totals[self.overlap.diagonal(), : self.width, target] / noise).ravel(),
            precision.ravel(),
            self._log_odds(prior, start),
        )
        if not len(start):
            start = sample(problem, start, prior.draws, rng)[2]
            problem = problem._replace(log_odds=self._log_odds(prior, start))
        if self.groups and prior is COUNT_PRIOR:
            problem = self._with_dense_terms(problem, prior, start)
        mean, draws, chain = sample(problem, start, prior.draws, rng)
        mean, draws = mean.reshape(-1, self.width), draws.reshape(prior.draws, -1, self.width)
        past, present = (self.cells[:, period].T.astype(float) for period in (PAST, PRESENT))
        return Head(present @ mean, present @ draws, past @ mean, chain, (draws != 0).mean(0), float(noise))

    def _with_dense_terms(self, problem: Problem, prior: Prior, chain: Array) -> Problem:
        column = chain % self.width
        grouped = np.isin(column, np.concatenate(self.groups))
        # An effect's steps and pairs may only be standing in for a group, and would hide it.
        held = chain[grouped | ~self.declared[column] | (chain < self.width)]
        sparse = problem._replace(log_odds=self._log_odds(prior, chain[~grouped]))
        dense, narrow = dense_terms(sparse, self.groups, held, eligible=self.kind != 1)
        # Terms that are taken whole say nothing of how many stand out alone.
        precision, odds = problem.precision.copy(), self._log_odds(prior, np.setdiff1d(chain, dense))
        precision[dense], odds[dense] = narrow, np.inf
        return problem._replace(precision=precision, log_odds=odds)

    def _log_odds(self, prior: Prior, chain: Array) -> Array:
        """Each family's expected count is the prior's, moved toward what the last fit found."""
        inclusion = np.bincount(chain, minlength=len(self.cells) * self.width).reshape(-1, self.width)
        odds = np.empty(inclusion.shape)
        for group in np.unique(3 * self.era + self.kind):
            blocks = 3 * self.era + self.kind == group
            found = np.bincount(self.family, inclusion[blocks].sum(0), minlength=4)
            expected = (PRIOR_WEIGHT * prior.terms[group % 3] + found) / (PRIOR_WEIGHT + blocks.sum())
            expected[0] = prior.level_odds * (0.2 if group % 3 == 1 else 1)
            odds[blocks] = np.log(expected)[self.family] - self.rarity
        odds += self.tilt
        if prior is VALUE_PRIOR:
            odds[:, self.estimated] = -np.inf
        odds[0, 0] = np.inf
        return odds.ravel()


def _tilt(layout: Layout, basis: Basis, blocks: int) -> Array:
    """(blocks of one era, columns): log odds for or against a term, by where it would apply."""
    inputs = basis.atoms["input"][np.stack([basis.columns["left"], basis.columns["right"]])]
    exposed, scaled = basis.reads(layout.exposures), basis.reads(layout.effects)
    exposure_of = (layout.contact_of(inputs) * exposed).max(0)
    effect_of, block = ((inputs + 1 - layout.effects.start) * scaled).max(0), np.arange(blocks)[:, None]
    tilt: Array = (exposure_of * block > 0) * np.log(
        np.where(exposure_of == block, OWN_EXPOSURE, OTHER_EXPOSURE)
    )
    # A fitted effect wears out in its own action, or echoes in the baseline after it.
    tilt[(effect_of > 0) & (effect_of != np.where(block, block, exposure_of))] = -np.inf
    # Any other estimate in the baseline would hide carryover from the planner.
    tilt[0, basis.reads(layout.estimates).any(0) & (exposure_of == 0)] = -np.inf
    return tilt
