"""The shop's customers, and random patterns over their features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.demo.market import Shape

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

CATEGORIES = {
    "device": ("phone", "laptop", "tablet"),
    "plan": ("guest", "member", "plus"),
    "region": ("north", "south", "east", "west", "coast", "islands"),
}
NUMBERS = ("tenure_months", "visits", "basket", "deal_share", "distance_km", "returns_share")


class Customers:
    """Features as a policy sees them, and the hidden normal scores that they were made from."""

    def __init__(self, rng: np.random.Generator, count: int, noise_features: int) -> None:
        self.count = count
        # A common factor correlates the features, as engagement does in a real shop.
        self.scores = 0.9 * rng.normal(size=(len(NUMBERS), count)) + 0.436 * rng.normal(size=count)
        self.levels = [
            (len(names) * rng.random(count) ** 1.4).astype(np.intp) for names in CATEGORIES.values()
        ]
        tenure, visits, basket, deals, distance, returns = self.scores
        self.basket: Floats = np.exp(0.35 * basket - 0.35**2 / 2)
        numbers = (
            np.maximum(0, 30 + 11 * tenure).round(),
            np.exp(1.4 + 0.6 * visits).round(),
            (50 * self.basket).round(2),
            (1 / (1 + np.exp(-deals))).round(2),
            np.exp(2.5 + 0.7 * distance).round(1),
            (0.4 / (1 + np.exp(-returns))).round(3),
        )
        self.features: dict[str, NDArray[Any]] = dict(zip(NUMBERS, numbers, strict=True))
        for (name, names), level in zip(CATEGORIES.items(), self.levels, strict=True):
            self.features[name] = np.array(names)[level]
        for number in range(noise_features):
            self.features[f"survey_{number}"] = rng.normal(size=count).round(2)

    def describe(self, who: Ints) -> list[dict[str, Any]]:
        """The `features` of a trigger, for each of these customers."""
        columns = [column[who].tolist() for column in self.features.values()]
        return [dict(zip(self.features, row, strict=True)) for row in zip(*columns, strict=True)]

    def pattern(self, design: np.random.Generator, shape: Shape) -> Floats:
        """A random function of a few features, with mean 0 and standard deviation 1 over the customers."""
        first, second, third = self.scores[design.permutation(len(NUMBERS))[:3]]
        first, second, third = design.choice([-1, 1], (3, 1)) * [first, second, third]
        category = design.integers(len(CATEGORIES))
        in_group = self.levels[category] == design.integers(2)
        cuts = design.uniform(-0.6, 0.6, 3)
        if shape == "linear":
            terms = [first, 0.6 * second, 1.5 * in_group]
        elif shape == "smooth":
            bump = np.exp(-((second - cuts[1]) ** 2))
            terms = [np.tanh(first - cuts[0]), 1.6 * bump, np.tanh(third) * in_group]
        else:
            terms = [(first > cuts[0]) & in_group, (second > cuts[1]) & (third > cuts[2]), 0.4 * in_group]
        values: Floats = design.uniform(0.6, 1.4, len(terms)) @ np.array(terms, dtype=float)
        return (values - float(values.mean())) / max(float(values.std()), 1e-9)
