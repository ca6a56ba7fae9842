"""From raw features to inputs to basis columns. Rows run along the last axis, where SIMD can work on them."""

from collections.abc import Mapping

import numpy as np

from engine.models.arrays import Array, compiled
from engine.models.basis import ATOM, COLUMN, ONE, Atom, Basis, Term
from engine.models.layout import Layout

BLOCK_ROWS = 256  # a block of every column fits the processor's cache


def derive_inputs(layout: Layout, x: Array) -> Array:
    """(inputs + 1, rows). The forest's inputs start missing, and the last input always is."""
    inputs = np.empty((len(layout.inputs) + 1, len(x)), np.float32)
    _derive(np.ascontiguousarray(x), layout.lags.start, layout.lag_weights, layout.time_weights, inputs)
    return inputs


def expand(basis: Basis, inputs: Array) -> Array:
    """(columns, rows)."""
    columns = np.empty((len(basis), inputs.shape[1]), np.float32)
    _expand(basis.atoms, basis.columns, np.ascontiguousarray(inputs), columns)
    return columns


def project(weights: Array, columns: Array) -> Array:
    """`weights @ columns` for float32, skipping zero weights. A row's result depends on no other row."""
    result = np.zeros((len(weights), columns.shape[1]), np.float32)
    _project(weights, columns, result)
    return result


def combined(basis: Basis, weights: Array, inputs: Array) -> Array:
    """`weights` times the basis columns, without holding all the columns of all the rows."""
    used = np.flatnonzero(weights.any(0))
    basis, weights = basis.subset(used), np.ascontiguousarray(weights[:, used], np.float32)
    parts = np.array_split(inputs, inputs.shape[1] // (16 * BLOCK_ROWS) + 1, axis=1)
    return np.hstack([project(weights, expand(basis, part)) for part in parts])


def build_basis(terms: Mapping[Term, float], inputs: Array) -> Basis:
    """The constant and these terms, each with its rarity, filled and centred on a sample of inputs."""
    terms = {(ONE, ONE): 0.0, **terms}
    places = {
        atom: place for place, atom in enumerate(dict.fromkeys(atom for term in terms for atom in term))
    }
    atoms = np.array([(*atom, np.nan) for atom in places], ATOM)
    atoms["fill"][0] = 1
    singles = np.array([(place, 0, 0, 0) for place in range(len(atoms))], COLUMN)
    values = expand(Basis(atoms, singles), inputs)
    seen = np.isfinite(values).sum(1)
    atoms["fill"] = np.where(_marks_missing(atoms), 1, np.nansum(values, 1) / np.maximum(seen, 1))
    atoms["fill"][0] = 1
    columns = np.array(
        [(places[left], places[right], 0, rarity) for (left, right), rarity in terms.items()], COLUMN
    )
    basis = Basis(atoms, columns)
    columns["centre"][1:] = expand(basis, inputs)[1:].sum(1) / max(inputs.shape[1], 1)
    return basis


def missing_mark(place: int) -> Atom:
    """An atom that is 1 where the input is missing: no value lies in its range."""
    return Atom(place, False, np.inf, np.inf)


def _marks_missing(atoms: Array) -> Array:
    marks: Array = (atoms["low"] == np.inf) & (atoms["gain"] > 0)
    return marks


@compiled
def _derive(x: Array, first_lag: int, lag_weights: Array, time_weights: Array, inputs: Array) -> None:
    rows, width = x.shape
    timed = width + len(lag_weights)
    for row in range(rows):
        for place in range(width):
            inputs[place, row] = x[row, place]
    for place in range(width, len(inputs)):
        for row in range(rows):
            inputs[place, row] = 0 if place < timed + len(time_weights) else np.nan
    for exposure in range(len(lag_weights)):
        total = inputs[width + exposure]
        for lag in range(lag_weights.shape[1]):
            for action in range(lag_weights.shape[2]):
                weight = lag_weights[exposure, lag, action]
                if weight:
                    taken, code = inputs[first_lag + lag], np.float32(action)
                    for row in range(rows):
                        total[row] += weight * np.float32(taken[row] == code)
    for exposure in range(len(time_weights)):
        for place in range(width):
            if time_weights[exposure, place]:
                total, part = inputs[timed + exposure], inputs[place]
                for row in range(rows):
                    total[row] += part[row]


@compiled
def _expand(atoms: Array, columns: Array, inputs: Array, result: Array) -> None:
    values = np.empty((len(atoms), min(BLOCK_ROWS, inputs.shape[1])), np.float32)
    for start in range(0, inputs.shape[1], BLOCK_ROWS):
        for place in range(len(atoms)):
            atom, value = atoms[place], values[place]
            low, high, offset, gain, fill = (
                atom["low"],
                atom["high"],
                atom["offset"],
                atom["gain"],
                atom["fill"],
            )
            given, ramp = inputs[atom["input"], start : start + BLOCK_ROWS], atom["ramp"] != 0
            for row in range(len(given)):
                raw = given[row]
                shaped = min(max(raw, low), high) if ramp else np.float32((low <= raw) & (raw < high))
                value[row] = offset + gain * shaped if raw == raw else fill
        for place in range(len(columns)):
            column, out = columns[place], result[place, start : start + BLOCK_ROWS]
            left, right, centre = values[column["left"]], values[column["right"]], column["centre"]
            for row in range(len(out)):
                out[row] = left[row] * right[row] - centre


@compiled
def _project(weights: Array, columns: Array, result: Array) -> None:
    for start in range(0, columns.shape[1], BLOCK_ROWS):
        for output in range(len(weights)):
            total = result[output, start : start + BLOCK_ROWS]
            for place in range(len(columns)):
                weight = weights[output, place]
                if weight:
                    column = columns[place, start : start + BLOCK_ROWS]
                    for row in range(len(total)):
                        total[row] += weight * column[row]
