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

MAX_ACTIVE = 160
NEGLIGIBLE = 12.0  # log odds below the best, at which a candidate is not worth an exponential


class Problem(NamedTuple):
    """Sums are over the noise variance. Candidate `c` is column `c % columns` of block `c // columns`."""

    grams: Array  # (overlaps, columns, columns)
    overlap: Array  # (blocks, blocks): the place in `grams` of the cells that two blocks share; -1 if none
    moments: Array  # by candidate: its sum of products with the target
    precision: Array  # by candidate: of its slab
    log_odds: Array  # by candidate; infinite for one that is always in, or always out


class Chain(NamedTuple):
    active: Array  # (MAX_ACTIVE,) candidates; -1 marks an empty slot
    covariance: Array  # (MAX_ACTIVE, MAX_ACTIVE); zero for empty slots
    mean: Array
    products: Array  # (MAX_ACTIVE, candidates): each slot's products with every candidate
    unexplained: Array  # by candidate: its sum of squares beyond the active ones
    pull: Array  # by candidate: its product with the residual


def sample(
    problem: Problem, start: Array, draws: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Run a chain from the candidates in `start`.

    Returns the posterior mean, (draws, candidates) coefficients, and where the chain ended.
    """
    count = len(problem.moments)
    diagonal = np.einsum("bii->bi", problem.grams)[problem.overlap.diagonal()].ravel()
    slots = min(MAX_ACTIVE, count)
    chain = Chain(
        np.full(slots, -1),
        np.zeros((slots, slots)),
        np.zeros(slots),
        np.zeros((slots, count)),
        diagonal,
        problem.moments.copy(),
    )
    fixed = np.flatnonzero(problem.log_odds == np.inf)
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
    odds = np.empty(len(chain.pull))
    for visit in range(len(visited)):
        slot = visited[visit]
        if chain.active[slot] >= 0:
            _leave(chain, slot)
        empty = slots
        for candidate in range(len(odds)):
            precision = max(chain.unexplained[candidate], 0.0) + problem.precision[candidate]
            fit = chain.pull[candidate] ** 2 / precision
            odds[candidate] = problem.log_odds[candidate] + fit / 2
        for held in chain.active:
            if held >= 0:
                empty -= problem.log_odds[held] < np.inf
                odds[held] = -np.inf
        # A set of candidates can fill the slots in many orders; an empty slot's weight allows for that.
        best = np.log(empty)
        for candidate in range(len(odds)):
            best = max(best, odds[candidate] - NEGLIGIBLE)
        total = empty * np.exp(-best)
        for candidate in range(len(odds)):
            weight = 0.0
            if odds[candidate] > best - NEGLIGIBLE:
                narrowing = 1 + max(chain.unexplained[candidate], 0.0) / problem.precision[candidate]
                weight = np.exp(odds[candidate] - best) / np.sqrt(narrowing)
            odds[candidate] = weight
            total += weight
        left = luck[visit] * total
        for candidate in range(len(odds)):
            left -= odds[candidate]
            if left < 0:
                _enter(problem, chain, slot, candidate)
                break


@compiled
def _enter(problem: Problem, chain: Chain, slot: int, candidate: int) -> None:
    width = problem.grams.shape[1]
    own = chain.products[slot]
    for block in range(len(problem.overlap)):
        shared = problem.overlap[candidate // width, block]
        for column in range(width):
            own[block * width + column] = (
                problem.grams[shared, candidate % width, column] if shared >= 0 else 0
            )
    direction = np.zeros(len(chain.active))
    for other in range(len(direction)):
        if chain.active[other] >= 0:
            for place in range(len(direction)):
                direction[place] -= chain.covariance[other, place] * chain.products[other, candidate]
    direction[slot] = 1
    variance = 1 / (max(chain.unexplained[candidate], 0.0) + problem.precision[candidate])
    chain.active[slot] = candidate
    _shift(chain, direction, variance, variance * chain.pull[candidate])


@compiled
def _leave(chain: Chain, slot: int) -> None:
    variance = chain.covariance[slot, slot]
    direction = np.zeros(len(chain.active))
    for place in range(len(direction)):
        direction[place] = chain.covariance[slot, place] / variance
    _shift(chain, direction, -variance, -chain.mean[slot])
    chain.active[slot], chain.mean[slot] = -1, 0
    for place in range(len(direction)):
        chain.covariance[slot, place] = chain.covariance[place, slot] = 0


@compiled
def _shift(chain: Chain, direction: Array, variance: float, coefficient: float) -> None:
    """The rank-one change of every running quantity when a candidate enters or leaves."""
    response = np.zeros(len(chain.pull))
    for slot in range(len(direction)):
        if chain.active[slot] >= 0:
            step, products, covariance = direction[slot], chain.products[slot], chain.covariance[slot]
            chain.mean[slot] += coefficient * step
            for place in range(len(direction)):
                covariance[place] += variance * step * direction[place]
            for candidate in range(len(response)):
                response[candidate] += step * products[candidate]
    for candidate in range(len(response)):
        chain.unexplained[candidate] -= variance * response[candidate] ** 2
        chain.pull[candidate] -= coefficient * response[candidate]
