"""Draws from a spike-and-slab regression, given only sums of products.

A candidate is a basis column switched on for a block of cells, where a cell is one action in one period.
The model is a row of slots, each empty or holding a candidate. A Gibbs step empties one slot and refills
it in proportion to every candidate's marginal likelihood, so that near twins, such as neighbouring
thresholds, trade places freely. Coefficients are integrated out (Tipping and Faul, 2003, keep the same
two running quantities for each candidate).
"""

from typing import NamedTuple

import numpy as np

from engine.models.arrays import Array, compiled

MAX_ACTIVE = 160  # beside those that are always in
NEGLIGIBLE = 24.0  # log odds below the best
_SQUARINGS = 8


class Problem(NamedTuple):
    """Sums are over the noise variance. Candidate `c` is column `c % columns` of block `c // columns`."""

    grams: Array  # (overlaps, columns, columns)
    overlap: Array  # (blocks, blocks): the place in `grams` of the cells that two blocks share; -1 if none
    moments: Array  # by candidate: its sum of products with the target
    precision: Array  # by candidate: of its slab
    log_odds: Array  # by candidate; infinite for one that is always in, or always out

    @property
    def squares(self) -> Array:
        """By candidate: its sum of squares."""
        squares: Array = np.einsum("bii->bi", self.grams)[self.overlap.diagonal()].ravel()
        return squares


class Chain(NamedTuple):
    active: Array  # by slot: its candidate; -1 marks an empty slot
    covariance: Array  # (slots, slots); zero for empty slots
    mean: Array
    unexplained: Array  # by candidate: its sum of squares beyond the active ones
    pull: Array  # by candidate: its product with the residual


def sample(
    problem: Problem, start: Array, draws: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Run a chain from the candidates in `start`.

    Returns the posterior mean, (draws, candidates) coefficients, and where the chain ended.
    """
    count = len(problem.moments)
    fixed = np.flatnonzero(problem.log_odds == np.inf)
    slots = min(len(fixed) + MAX_ACTIVE, count)
    chain = Chain(
        np.full(slots, -1),
        np.zeros((slots, slots)),
        np.zeros(slots),
        problem.squares,
        problem.moments.copy(),
    )
    begin = np.concatenate([fixed, start[np.isfinite(problem.log_odds[start])]])[:slots]
    _fill(problem, chain, begin)
    mean, coefficients = np.zeros(count), np.zeros((draws, count))
    for draw in range(-_WARM_UP, draws):
        # Spare slots let the model grow. Each sweep revisits only a share of the full ones.
        width = min(slots, int(np.flatnonzero(chain.active >= 0).max(initial=0)) + 1 + _SPARE_SLOTS)
        visited = rng.permutation(np.arange(len(fixed), width))
        visited = visited[: max(_LEAST_VISITS, len(visited) // (1 if draw < 0 else 3))]
        _sweep(problem, chain, visited, rng.random(len(visited)), width - len(fixed))
        if draw >= 0:
            held = np.flatnonzero(chain.active >= 0)
            mean[chain.active[held]] += chain.mean[held] / draws
            noise = _root(chain.covariance[held][:, held]) @ rng.standard_normal(len(held))
            coefficients[draw, chain.active[held]] = chain.mean[held] + noise
    return mean, coefficients, chain.active[chain.active >= 0]


_WARM_UP, _SPARE_SLOTS, _LEAST_VISITS = 2, 8, 8


def _root(covariance: Array) -> Array:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        # Rounding can leave a matrix of near twins a hair short of positive definite.
        values, vectors = np.linalg.eigh(covariance)
        root: Array = vectors * np.sqrt(values.clip(0))
        return root


@compiled
def _fill(problem: Problem, chain: Chain, candidates: Array) -> None:
    for slot in range(len(candidates)):
        _enter(problem, chain, slot, candidates[slot])


@compiled
def _sweep(problem: Problem, chain: Chain, visited: Array, luck: Array, slots: int) -> None:
    """Most visits change nothing, so a slot is emptied only in thought until another candidate is drawn."""
    response, odds, narrowing = np.empty((3, len(chain.pull)))
    pull, unexplained, precision, log_odds = (
        chain.pull,
        chain.unexplained,
        problem.precision,
        problem.log_odds,
    )
    for visit in range(len(visited)):
        slot = visited[visit]
        held, variance, coefficient = chain.active[slot], chain.covariance[slot, slot], chain.mean[slot]
        direction = np.zeros(len(chain.active))
        for place in range(len(direction) if held >= 0 else 0):
            direction[place] = chain.covariance[slot, place] / variance
        _respond(problem, chain, direction, response)
        for place in range(len(odds)):
            spread = 1 / (max(unexplained[place] + variance * response[place] ** 2, 0.0) + precision[place])
            odds[place] = log_odds[place] + (pull[place] + coefficient * response[place]) ** 2 * spread / 2
            narrowing[place] = np.sqrt(precision[place] * spread)
        # A set of candidates can fill the slots in many orders; an empty slot's weight allows for that.
        empty = slots
        for other in chain.active:
            if other >= 0 and other != held:
                empty -= log_odds[other] < np.inf
                odds[other] = -np.inf
        drawn = _draw(odds, narrowing, empty, luck[visit])
        if drawn != held and held >= 0:
            _shift(chain, direction, response, -variance, -coefficient)
            chain.active[slot], chain.mean[slot] = -1, 0
            for place in range(len(direction)):
                chain.covariance[slot, place] = chain.covariance[place, slot] = 0
        if drawn != held and drawn >= 0:
            _enter(problem, chain, slot, drawn)


@compiled
def _draw(odds: Array, narrowing: Array, empty: int, luck: float) -> int:
    """A candidate in proportion to `exp(odds) * narrowing`, or -1 in proportion to `empty`."""
    best = 0.0
    for value in odds:
        best = value if value > best else best
    for place in range(len(odds)):
        # An exponential by repeated squaring runs in SIMD, which the library's does not.
        small = max(odds[place] - best, -NEGLIGIBLE) / 2**_SQUARINGS
        weight = 1 + small + small * small / 2
        for _ in range(_SQUARINGS):
            weight *= weight
        odds[place] = weight * narrowing[place] * (odds[place] > best - NEGLIGIBLE)
    left = luck * (odds.sum() + empty * np.exp(-best))
    for place in range(len(odds)):
        left -= odds[place]
        if left < 0:
            return place
    return -1


@compiled
def _enter(problem: Problem, chain: Chain, slot: int, candidate: int) -> None:
    width = problem.grams.shape[1]
    direction = np.zeros(len(chain.active))
    for other, held in enumerate(chain.active):
        shared = problem.overlap[held // width, candidate // width] if held >= 0 else -1
        if shared >= 0:
            product = problem.grams[shared, held % width, candidate % width]
            for place in range(len(direction)):
                direction[place] -= chain.covariance[other, place] * product
    direction[slot] = 1
    variance = 1 / (max(chain.unexplained[candidate], 0.0) + problem.precision[candidate])
    chain.active[slot] = candidate
    response = np.empty(len(chain.pull))
    _respond(problem, chain, direction, response)
    _shift(chain, direction, response, variance, variance * chain.pull[candidate])


@compiled
def _respond(problem: Problem, chain: Chain, direction: Array, response: Array) -> None:
    """Every candidate's product with this combination of the active ones."""
    width = problem.grams.shape[1]
    for block in range(len(problem.overlap)):
        total = response[block * width : (block + 1) * width]
        for column in range(width):
            total[column] = 0
        for slot in range(len(direction)):
            step, held = direction[slot], chain.active[slot]
            shared = problem.overlap[held // width, block] if step else -1
            # Two actions share no rows, so with many actions most products are zero.
            if shared >= 0:
                products = problem.grams[shared, held % width]
                for column in range(width):
                    total[column] += step * products[column]


@compiled
def _shift(chain: Chain, direction: Array, response: Array, variance: float, coefficient: float) -> None:
    """The rank-one change of every running quantity when a candidate enters or leaves."""
    for slot in range(len(direction)):
        if chain.active[slot] >= 0:
            step, covariance = direction[slot], chain.covariance[slot]
            chain.mean[slot] += coefficient * step
            for place in range(len(direction)):
                covariance[place] += variance * step * direction[place]
    unexplained, pull = chain.unexplained, chain.pull
    for candidate in range(len(response)):
        unexplained[candidate] -= variance * response[candidate] ** 2
        pull[candidate] -= coefficient * response[candidate]
