"""Finds the terms of the next basis: thresholds, bends and pairs of inputs that the current fit misses.

Histograms of the residuals only propose terms. The posterior then weighs each against its rarity.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from math import log
from typing import NamedTuple

import numpy as np

from engine.core.lessons import count_targets, order_values
from engine.models.arrays import Array
from engine.models.basis import ONE, Atom, Term
from engine.models.columns import build_basis
from engine.models.dictionary import is_exposure, line, plain_terms
from engine.models.posterior import Head
from engine.models.statistics import STEP, TAIL
from engine.refine.sample import Fit, Sample
from engine.refine.shapes import Shapes, atom_values, gains

ROUNDS = 3
SERVED_COLUMNS, PLAIN_COLUMNS, PROPOSED_COLUMNS = 176, 80, 140
WEAR_COLUMNS = 20
_WEAR_KERNELS = ((1, True), (0, True), (2, True), (1, False), (4, True))  # the likeliest first
PARENTS, FINDS_A_PARENT, RESHAPES = 10, 3, 3
PAIR_RARITY = log(6)  # a pair has several spellings: either side may be turned over
KERNEL_SCORE = -2.0  # log odds, as for a middling find
MOST_SEARCHED_ROWS = 600_000  # over all the blocks of one target


class _Block(NamedTuple):
    """Rows that share some coefficients, and those coefficients."""

    rows: Array
    coefficients: Array


def search_basis(sample: Sample, start: Fit) -> Fit:
    """The best fit found from `start`, on at most `SERVED_COLUMNS` columns."""
    layout, shapes, fit = sample.schema.layout, Shapes(sample), start
    plain = list(_moved_to_today(shapes, list(plain_terms(layout, sample.spread, PLAIN_COLUMNS))).values())

    def refit(terms: Iterable[Term], became: dict[Term, Term] | None = None) -> Fit:
        basis = build_basis({term: _rarity(shapes, term) for term in terms}, sample.spread)
        return sample.fit(replace(fit.model, basis=basis), fit.chains_on(basis, became))

    plain += _wear_terms(sample)
    became = _moved_to_today(shapes, _in_use(fit))
    fit, proposed = refit([*became.values(), *plain], became), []
    for _ in range(ROUNDS):
        held = [*_in_use(fit), *plain]
        proposed = _Proposer(sample, shapes, fit).best(set(held))
        fit = refit([*held, *proposed])
    # Spare room goes to plain and promising terms, which the online learner may yet find a use for.
    ranked = dict.fromkeys([*_in_use(fit)[: SERVED_COLUMNS - PLAIN_COLUMNS], *plain, *proposed])
    return refit(islice(ranked, SERVED_COLUMNS - 1))


def _wear_terms(sample: Sample) -> list[Term]:
    """Each contact's fitted effect times its recent exposures, which may weaken or echo it."""
    layout, pairs = sample.schema.layout, []
    contacts = range(1, len(layout.actions))
    anyone = layout.exposures_to_any()
    for kernel, own in _WEAR_KERNELS:
        for contact in contacts:
            exposure = (layout.exposures_to(contact) if own else anyone)[kernel]
            places = layout.effects.start + contact - 1, exposure
            pairs.append([line(layout, place, sample.spread[place]) for place in places])
    return [_product(effect, exposure) for effect, exposure in pairs if effect and exposure][:WEAR_COLUMNS]


def _in_use(fit: Fit) -> list[Term]:
    """The likeliest first."""
    order = np.argsort(-fit.inclusion, kind="stable")[:SERVED_COLUMNS].tolist()
    return [fit.model.basis.term(column) for column in order if column and fit.inclusion[column] > 0]


def _moved_to_today(shapes: Shapes, terms: list[Term]) -> dict[Term, Term]:
    nearest = {atom: shapes.nearest(atom) for atom in {atom for term in terms for atom in term}}
    moved = {term: (nearest[term[0]], nearest[term[1]]) for term in terms}
    return {term: _product(left, right) for term, (left, right) in moved.items() if left and right}


def _product(left: Atom, right: Atom) -> Term:
    """One spelling for each term."""
    if ONE in (left, right) or (left == right and not left.ramp):
        single = right if left == ONE else left
        return single.opposite if single.gain < 0 else single, ONE
    return min(left, right), max(left, right)


def _rarity(shapes: Shapes, term: Term) -> float:
    return sum(map(shapes.rarity, term)) + PAIR_RARITY * (term[1] != ONE)


class _Proposer:
    def __init__(self, sample: Sample, shapes: Shapes, fit: Fit) -> None:
        self._sample, self._shapes, self._basis = sample, shapes, fit.model.basis
        self._scores: dict[Term, float] = {}
        layout = sample.schema.layout
        date = line(layout, layout.date, sample.spread[layout.date])
        # An effect may grow or fade in any of its terms, so the date is always tried as a parent.
        self._trend = [date, date.opposite] if date else []
        counts, posterior = count_targets(sample.rows), fit.posterior
        values = order_values(fit.model, sample.rows)
        of_counts, of_values = sample.weight * fit.model.precisions(sample.inputs)
        repeats = fit.statistics.repeats
        self._scan(posterior.step, counts[STEP], of_counts, effects=True)
        self._scan(posterior.tail, counts[TAIL], of_counts / repeats, effects=True)
        self._scan(posterior.value, values, of_values * sample.rows["orders"] / repeats, effects=False)

    def best(self, held: set[Term]) -> list[Term]:
        new = (term for term in self._scores if term not in held)
        return sorted(new, key=lambda term: -self._scores[term])[:PROPOSED_COLUMNS]

    def _scan(self, head: Head, target: Array, weight: Array, effects: bool) -> None:
        if not target.any():
            return
        residual = target - self._sample.predicted(self._basis, head)
        blocks = list(self._blocks(head, weight > 0, effects))
        # What shapes an effect often shapes its carryover too, so the baseline tries the effects' atoms.
        shared = self._parents(np.abs(head.mean - head.mean[0]).max(0))[: PARENTS // 2]
        for place, block in enumerate(blocks):
            parents = self._parents(block.coefficients)[:PARENTS] + (shared if place == 0 else self._trend)
            rows = block.rows[-MOST_SEARCHED_ROWS // min(len(blocks), 3) :]
            self._scan_block(block._replace(rows=rows), parents, residual[rows], weight[rows], head.noise)

    def _blocks(self, head: Head, usable: Array, effects: bool) -> Iterator[_Block]:
        sample = self._sample
        for period in [usable] if sample.present.all() else [usable, usable & sample.present]:
            yield _Block(np.flatnonzero(period), head.mean[0])
            for action in range(1, len(head.mean) if effects else 0):
                yield _Block(
                    np.flatnonzero(period & (sample.action == action)), head.mean[action] - head.mean[0]
                )

    def _parents(self, coefficients: Array) -> list[Atom]:
        columns = np.argsort(-np.abs(coefficients), kind="stable")[: np.count_nonzero(coefficients)]
        atoms = (atom for column in columns[: 2 * PARENTS].tolist() for atom in self._basis.term(column))
        end = self._sample.schema.layout.effects.start
        return [
            atom for atom in dict.fromkeys(atoms) if atom.input in self._shapes.places and atom.input < end
        ]

    def _scan_block(
        self, block: _Block, parents: list[Atom], residual: Array, mass: Array, noise: float
    ) -> None:
        if not len(block.rows):
            return
        sample, shapes = self._sample, self._shapes
        pull = mass * residual
        singles = self._weigh(block, ONE, shapes.histograms(block.rows, pull, mass), noise)
        # Two inputs may matter only together, so the best single finds are tried as parents at once.
        parents = list(
            dict.fromkeys([*parents, *singles, *(atom.opposite for atom in singles if not atom.ramp)])
        )
        for parent, values in zip(parents, atom_values(parents, sample.spread, sample.inputs), strict=True):
            factor = values[block.rows]
            self._weigh(block, parent, shapes.histograms(block.rows, pull * factor, mass * factor**2), noise)

    def _weigh(self, block: _Block, parent: Atom, sums: Array, noise: float) -> list[Atom]:
        """Propose `parent` times new atoms, and times other shapes of those it has. Returns the new atoms."""
        shapes, cost = self._shapes, self._shapes.rarity(parent) / 2
        scores = gains(shapes.values, sums[shapes.owner]) / (2 * noise) - shapes.rarities
        scores[shapes.reading(self._sample.schema.layout.effects)] = -np.inf
        finds: dict[int, int] = {}
        for shape in np.argsort(-scores)[:200].tolist():
            if len(finds) < FINDS_A_PARENT:
                finds.setdefault(shapes.owner[shape], shape)
        for shape in finds.values():
            self._offer(parent, shapes.atoms[shape], scores[shape] - cost)
        for owner, fitted in self._partners(block, parent).items():
            partial = sums[owner].copy()
            partial[:, 0] += partial[:, 1] * fitted
            own = np.flatnonzero(shapes.owner == owner)
            scores = gains(shapes.values[own], partial) / (2 * noise) - shapes.rarities[own]
            # A reshape competes with the fitted shape, so its score is how far it comes out ahead.
            lead = scores - gains(fitted, partial) / (2 * noise) + shapes.rarities[own].mean()
            for shape in np.argsort(-scores)[:RESHAPES].tolist():
                if scores[shape] > cost:
                    self._offer(parent, shapes.atoms[own[shape]], lead[shape])
            if scores.max() > cost:
                self._offer_kernels(parent, shapes.places[owner])
        return [shapes.atoms[shape] for shape in finds.values()]

    def _partners(self, block: _Block, parent: Atom) -> dict[int, Array]:
        """By input: the fitted function of it, in bins, that multiplies `parent`."""
        partners: dict[int, Array] = {}
        for column in np.flatnonzero(block.coefficients).tolist():
            term = self._basis.term(column)
            if parent in term and (other := term[term[0] == parent]).input in self._shapes.places:
                owner = self._shapes.places.index(other.input)
                fitted = block.coefficients[column] * self._shapes.in_bins([other])[0]
                partners[owner] = partners.get(owner, 0) + fitted
        return partners

    def _offer(self, parent: Atom, atom: Atom, score: float) -> None:
        """The gain was that of a split, so both sides are offered, and the whole."""
        for factor in (atom, atom.opposite, atom if parent == ONE else ONE):
            self._keep(_product(parent, factor), score)

    def _offer_kernels(self, parent: Atom, place: int) -> None:
        """The same contact's exposure may fade faster or slower than in the term at hand."""
        layout = self._sample.schema.layout
        if is_exposure(layout, place):
            for other in layout.exposures_to(layout.contact_of(place)):
                if atom := line(layout, other, self._sample.spread[other]):
                    self._keep(_product(parent, atom), KERNEL_SCORE)

    def _keep(self, term: Term, score: float) -> None:
        if max(atom.input for atom in term) < self._sample.schema.layout.effects.start:
            self._scores[term] = max(score, self._scores.get(term, -np.inf))
