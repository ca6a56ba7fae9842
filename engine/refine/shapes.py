"""Every shape that an input may take in a term, and a scan of them all through histograms."""

from itertools import combinations
from math import log

import numpy as np

from engine.models.arrays import Array, compiled
from engine.models.basis import ONE, Atom
from engine.models.columns import build_basis, expand, missing_mark
from engine.models.dictionary import (
    input_rivals,
    is_category,
    is_exposure,
    is_straight,
    levels,
    line,
    ramp,
    readable,
)
from engine.refine.sample import Sample

OTHER, MISSING, BINS = 62, 63, 64
KNOT_QUANTILES = (0.01, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.99)
# How many shapes of each kind an input offers that the data could tell apart.
LEVELS, STEPS, RAMPS, BANDS = 2.0, 10.0, 12.0, 60.0
FEW_ROWS = 3.0
BENT_EXPOSURE = 10.0  # more rivals still: a straight exposure is simpler to plan with


class Shapes:
    """`values` is (shapes, bins): each shape's value in each bin of its input, which is `places[owner]`."""

    def __init__(self, sample: Sample) -> None:
        self._layout, self._spread = sample.schema.layout, sample.spread
        offered = {place: self._offered(place) for place in readable(self._layout)}
        self.places = [place for place, atoms in offered.items() if atoms]
        self.atoms = [atom for place in self.places for atom in offered[place]]
        self.owner = np.searchsorted(self.places, [atom.input for atom in self.atoms])
        self._rarities: dict[Atom, float] = {ONE: 0.0}
        self.rarities = np.array([self.rarity(atom) for atom in self.atoms])
        self.bins = np.empty((len(sample), len(self.places)), np.uint8)
        self._typical = np.full((len(sample.inputs), BINS), np.nan, np.float32)
        for column, place in enumerate(self.places):
            self.bins[:, column] = self._bin(place, sample.inputs[place])
        self.values = self.in_bins(self.atoms)

    def in_bins(self, atoms: list[Atom]) -> Array:
        return atom_values(atoms, self._typical, self._typical)

    def reading(self, inputs: slice) -> Array:
        """Which shapes read one of these inputs."""
        places = np.array(self.places)[self.owner]
        inside: Array = (places >= inputs.start) & (places < inputs.stop)
        return inside

    def rarity(self, atom: Atom) -> float:
        if atom not in self._rarities:
            self._rarities[atom] = self._rarity(atom)
        return self._rarities[atom]

    def _rarity(self, atom: Atom) -> float:
        if is_category(self._layout, atom.input) or atom.low == np.inf:
            kinds = LEVELS
        elif self._is_line(atom):
            kinds = 1.0
        else:
            kinds = RAMPS if atom.ramp else STEPS if atom.high == np.inf else BANDS
            kinds *= BENT_EXPOSURE if is_exposure(self._layout, atom.input) else 1
        return log(input_rivals(self._layout, atom.input) * kinds)

    def nearest(self, atom: Atom) -> Atom | None:
        """Today's closest shape to one placed on an earlier sample, so that near twins do not pile up."""
        if atom == ONE:
            return ONE
        if atom.input not in self.places:
            return None
        if atom.gain < 0:
            upright = self.nearest(atom.opposite)
            return upright and upright.opposite
        own = np.flatnonzero(self.owner == self.places.index(atom.input))
        return self.atoms[int(own[np.abs(self.values[own] - self.in_bins([atom])).sum(1).argmin()])]

    def _is_line(self, atom: Atom) -> bool:
        if is_straight(self._layout, atom.input):
            return True
        if is_exposure(self._layout, atom.input):
            return atom.ramp and atom.high == np.inf
        values = self._spread[atom.input]
        return bool(atom.ramp and ((values < atom.low) | (values > atom.high)).mean() < 0.04)

    def histograms(self, rows: Array, pull: Array, mass: Array) -> Array:
        """(inputs, bins, 2): the sums of `pull` and of `mass` over these rows."""
        sums = np.zeros((len(self.places), BINS, 2))
        _accumulate(self.bins, rows, pull, mass, sums)
        return sums

    def _offered(self, place: int) -> list[Atom]:
        values = self._spread[place]
        present = values[np.isfinite(values)]
        atoms = [missing_mark(place)] if 0 < len(present) < len(values) else []
        if is_category(self._layout, place):
            return atoms + [Atom(place, False, code, code + 1) for code in levels(values).tolist()]
        if (straight := line(self._layout, place, values)) is None:
            return atoms
        if is_straight(self._layout, place):
            return [straight]
        cuts = self._cuts(place).tolist()
        two_valued = len(np.unique(present)) == 2
        atoms += [straight, *(Atom(place, False, cut, np.inf) for cut in cuts if not two_valued)]
        if len(cuts) > 1 and not is_exposure(self._layout, place):
            knots = np.unique(np.quantile(present, KNOT_QUANTILES, method="higher")).tolist()
            spans = [span for span in combinations(knots, 2) if span != (knots[0], knots[-1])]
            atoms += [ramp(place, low, high) for low, high in spans if high - low > 1e-30]
            edges = cuts[1 :: max(1, len(cuts) // 10)]
            atoms += [Atom(place, False, low, high) for low, high in combinations(edges, 2)]
        return list(dict.fromkeys(atoms))

    def _cuts(self, place: int) -> Array:
        present = self._spread[place][np.isfinite(self._spread[place])]
        cuts = np.unique(np.quantile(present, np.arange(1, OTHER) / OTHER, method="higher"))
        above = present[present > present.min()]
        return np.unique(np.append(cuts[cuts > present.min()][1 - OTHER :], np.sort(above)[:1]))[1 - OTHER :]

    def _bin(self, place: int, values: Array) -> Array:
        present = np.isfinite(values)
        if is_category(self._layout, place):
            codes = np.append(np.sort(levels(self._spread[place])), np.inf)
            bins = codes.searchsorted(values).clip(max=len(codes) - 1)
            bins[codes[bins] != values] = OTHER
            self._typical[place, : len(codes) - 1], self._typical[place, OTHER] = codes[:-1], -1
        else:
            bins = self._cuts(place).searchsorted(values, side="right")
            counts = np.bincount(bins[present], minlength=BINS)
            totals = np.bincount(bins[present], values[present], minlength=BINS)
            self._typical[place, counts > 0] = totals[counts > 0] / counts[counts > 0]
        return np.where(present, bins, MISSING)


def gains(values: Array, sums: Array) -> Array:
    """The fall in the residual sum of squares if a shape with these binned values joined the constant."""
    pull, mass = sums[..., 0], sums[..., 1]
    centred = values - (values * mass).sum(-1, keepdims=True) / (mass.sum(-1, keepdims=True) + 1e-30)
    # A little more mass keeps a handful of rows from claiming a large gain.
    padding = FEW_ROWS * np.ptp(values, axis=-1) ** 2 + 1e-30
    fall: Array = (centred * pull).sum(-1) ** 2 / ((centred**2 * mass).sum(-1) + padding)
    return fall


def atom_values(atoms: list[Atom], spread: Array, inputs: Array) -> Array:
    """(atoms, rows), uncentred. The atoms must differ, and none be the constant."""
    basis = build_basis({(atom, ONE): 0.0 for atom in atoms}, spread)
    basis.columns["centre"] = 0
    return expand(basis, inputs)[1:]


@compiled
def _accumulate(bins: Array, rows: Array, pull: Array, mass: Array, sums: Array) -> None:
    for at in range(len(rows)):
        if mass[at]:
            own = bins[rows[at]]
            for place in range(len(own)):
                sums[place, own[place], 0] += pull[at]
                sums[place, own[place], 1] += mass[at]
