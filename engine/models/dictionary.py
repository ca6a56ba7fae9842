"""The plain terms of a basis: lines, steps and categories, placed where the data lie. No label is read."""

from collections.abc import Iterator
from itertools import islice
from math import log

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import ONE, Atom, Term
from engine.models.columns import missing_mark
from engine.models.layout import Layout

SAMPLE_ROWS = 8192
MAX_LEVELS = 48  # of a category; the rarer ones share the baseline
LEAST_SHARE = 0.004
STEP_QUANTILES = (0.5, 0.25, 0.75, 0.9, 0.1)
# Priors: a term's rarity is the log of the number of rivals among which it must stand out.
HISTORY_RIVALS, SLOW_EXPOSURE = 200.0, 8.0
EFFECT_RIVALS = 0.2  # a fitted effect is only ever paired, and makes the pair likelier
FOREST_RIVALS = 8.0
STEP_RIVALS = 4.0
DATE_RIVALS = 8.0


def spread_sample(count: int) -> Array:
    """Places of at most `SAMPLE_ROWS` rows, evenly spread."""
    return np.linspace(0, count - 1, min(count, SAMPLE_ROWS)).astype(np.int64)


def plain_terms(layout: Layout, inputs: Array, limit: int) -> dict[Term, float]:
    """Up to `limit` single-input terms with their rarities, the most promising kinds first."""
    ranked: list[tuple[float, Atom, float]] = []
    for place in (place for place in readable(layout) if place < layout.effects.start):
        rivals = input_rivals(layout, place)
        for rank, (atom, kinds) in enumerate(_atoms(layout, place, inputs[place])):
            ranked.append((_priority(layout, place, rank), atom, log(rivals * kinds)))
    ranked.sort(key=lambda entry: entry[0])
    return {(atom, ONE): rarity for _, atom, rarity in islice(ranked, limit)}


def simplest_terms(layout: Layout, inputs: Array, limit: int) -> dict[Term, float]:
    """Lines, levels and missing marks only, for models that find their own thresholds."""
    terms = plain_terms(layout, inputs, len(layout.inputs) * MAX_LEVELS).items()
    steps = {term for term, _ in terms if not term[0].ramp and term[0].low < term[0].high == np.inf}
    return dict(islice(((term, rarity) for term, rarity in terms if term not in steps), limit))


def readable(layout: Layout) -> list[int]:
    """The inputs that terms may read. Lagged actions and exposures are read in their derived forms."""
    raw = ("action_", "exposure_")
    return [place for place, name in enumerate(layout.inputs) if not name.startswith(raw)]


def input_rivals(layout: Layout, place: int) -> float:
    """How many inputs are as likely to matter as this one."""
    if place < layout.declared.stop:
        return layout.declared.stop
    if place >= layout.effects.start:
        return EFFECT_RIVALS
    if place >= layout.forest.start:
        return len(layout.actions) * (FOREST_RIVALS if "effect" in layout.inputs[place] else FOREST_RIVALS**2)
    if place >= layout.exposures.start:
        # A slow exposure adds up over many decisions, so a chance find in one would move scores the most.
        slow = SLOW_EXPOSURE if layout.inputs[place].startswith("last_16d") else 1
        return slow * (layout.exposures.stop - layout.exposures.start)
    return DATE_RIVALS if place == layout.date else HISTORY_RIVALS


def is_category(layout: Layout, place: int) -> bool:
    return layout.inputs[place].startswith("category:")


def is_exposure(layout: Layout, place: int) -> bool:
    return layout.exposures.start <= place < layout.exposures.stop


def is_straight(layout: Layout, place: int) -> bool:
    """Whether only a line may read it. A step in the date would follow the luck of the latest few rows."""
    return place >= layout.estimates.start or place == layout.date


def levels(values: Array) -> Array:
    """A category's common codes, commonest first."""
    codes, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    common: Array = codes[order][counts[order] >= max(2, LEAST_SHARE * len(values))]
    return common


def ramp(place: int, low: float, high: float) -> Atom:
    """0 up to `low`, 1 from `high`, and straight between."""
    return Atom(place, True, low, high).with_gain(1 / (high - low))


def line(layout: Layout, place: int, values: Array) -> Atom | None:
    """The input, scaled, with outliers clipped. An exposure stays straight, so that it can be summed."""
    present = values[np.isfinite(values)]
    if len(present) < 2 or present.min() == present.max():
        return None
    if is_exposure(layout, place):
        return Atom(place, True, 0, np.inf).with_gain(1 / max(1.0, 2 * float(present.std())))
    low, high = np.quantile(present, [0.01, 0.99]).tolist()
    if place >= layout.effects.start:
        # From zero, so that one coefficient makes an effect proportional to it.
        return ramp(place, 0, high) if high > 1e-30 else None
    low, high = (low, high) if low < high else (float(present.min()), float(present.max()))
    return ramp(place, low, high) if high - low > 1e-30 else None


def _atoms(layout: Layout, place: int, values: Array) -> Iterator[tuple[Atom, float]]:
    """Each with the number of atoms of its kind on this input."""
    present = values[np.isfinite(values)]
    if is_category(layout, place):
        codes = levels(values).tolist()
        if len(codes) > 1 or (codes and (present != codes[0]).any()):
            yield from ((Atom(place, False, code, code + 1), len(codes) ** 0.5) for code in codes)
    elif atom := line(layout, place, values):
        yield atom, 1.0
    if LEAST_SHARE < 1 - len(present) / max(len(values), 1) < 1:
        yield missing_mark(place), 1.0
    if len(present) and not (
        is_category(layout, place) or is_exposure(layout, place) or is_straight(layout, place)
    ):
        yield from ((Atom(place, False, cut, np.inf), STEP_RIVALS) for cut in _step_cuts(present))


def _step_cuts(values: Array) -> list[float]:
    """There are none for an input with two values, whose line is a step already."""
    low, high = values.min(), values.max()
    if not ((values > low) & (values < high)).any():
        return []
    cuts = np.quantile(values, STEP_QUANTILES, method="higher").tolist()
    return [cut for cut in dict.fromkeys(cuts) if cut > low]


def _priority(layout: Layout, place: int, rank: int) -> float:
    """Lower comes first. `rank` is the atom's place among those of its input."""
    if place < layout.declared.stop:
        # Rarer levels come before steps, which the search can find, as a group needs all of its members.
        return min(rank / 4, 0.95 + rank / 1000) if is_category(layout, place) else rank
    if is_exposure(layout, place):
        return 0.5 if layout.inputs[place].startswith(("last_3", "last_1:")) else 1.5
    return 0.0 if place >= layout.forest.start else 0.9 + 3 * rank
