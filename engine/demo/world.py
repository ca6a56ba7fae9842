"""One run of a market: who triggers when, and the true chance of an order under every action."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from engine.demo.customers import CATEGORIES, Customers, Floats, Ints
from engine.demo.market import Market


class World:
    """Triggers are numbered in time order. Action 0 is `none`; `taken` holds an action per trigger."""

    def __init__(self, market: Market, seed: int) -> None:
        self.market, self.seed = market, seed
        rng = np.random.default_rng([seed, market.design])
        count = market.customers * (1 if market.returning else market.rounds)
        self.customers = Customers(rng, count, market.noise_features)
        self.costs = self._by_action("cost")
        self.order_value = market.order_value * self.customers.basket
        self._draw_responses(np.random.default_rng(market.design))
        self._draw_schedule(rng)

    def __len__(self) -> int:
        return len(self.customer)

    def config(self) -> dict[str, Any]:
        """All that a policy is told: actions, costs, feature types and the window."""
        features = self.customers.features
        return {
            "seed": self.seed,
            "actions": {offer.name: {"cost": offer.cost} for offer in self.market.offers},
            "features": {name: "category" if name in CATEGORIES else "number" for name in features},
            "outcomes": {"window": f"{self.market.window_seconds:.0f}s"},
            "holdout": {"share": 0.0},
        }

    def triggers_in(self, round_: int) -> Ints:
        return np.arange(*np.searchsorted(self.round, [round_, round_ + 1]))

    def history(self, triggers: Ints, taken: Ints) -> Ints:
        """(triggers, lags): the customer's action one, two, ... rounds earlier; `none` if absent."""
        earlier = self._earlier[triggers]
        return np.where(earlier >= 0, taken[earlier], 0)

    def chance(self, who: Ints, history: Ints, changed: Floats | float) -> Floats:
        """(..., actions): the chance of an order. The arguments broadcast, but for history's lags."""
        market = self.market
        contacts = history[..., None] == np.arange(len(self.costs))
        contacts[..., 0] = False
        exposure = np.array(market.memory) @ contacts
        primed = exposure * self._by_action("priming")
        strength = np.exp(-self._by_action("wear_out") * exposure) * (1 + primed.sum(-1)[..., None] - primed)
        before, after = self._effects[:, who]
        effect = before + np.asarray(changed)[..., None] * (after - before)
        mood = np.einsum("...a,...a->...", exposure, self._carryover[who])
        mood = mood - market.annoyance * np.maximum(0, exposure.sum(-1) - 1)
        # Only what attracts wears out: an action that puts a customer off goes on doing so.
        shift = mood[..., None] + np.where(effect > 0, effect * strength, effect)
        base = self._base[who][..., None]
        if market.link == "logistic":
            return np.asarray(expit(logit(base) + 0.8 * shift / (1 - market.base_rate)))
        return np.asarray(np.clip(base + market.base_rate * shift, 0.0, 1.0))

    def profit(self, who: Ints, history: Ints, changed: Floats | float) -> Floats:
        """(..., actions): today's expected revenue less cost."""
        revenue: Floats = self.chance(who, history, changed) * self.order_value[who][..., None]
        return revenue - self.costs

    def situation(self, triggers: Ints, taken: Ints) -> tuple[Ints, Ints, Floats]:
        """The arguments of `chance` and `profit` for these triggers."""
        return self.customer[triggers], self.history(triggers, taken), self.changed[self.round[triggers]]

    def earned(self, taken: Ints) -> Floats:
        """The expected profit of each decision of a whole run."""
        triggers = np.arange(len(self))
        return self.profit(*self.situation(triggers, taken))[triggers, taken]

    def _by_action(self, field: str) -> Floats:
        return np.array([0.0, *(getattr(offer, field) for offer in self.market.offers)])

    def _draw_responses(self, design: np.random.Generator) -> None:
        market = self.market

        def patterns() -> Floats:
            return np.column_stack([self.customers.pattern(design, market.shape) for _ in self.costs])

        loyalty = self.customers.pattern(design, "smooth") + self.customers.pattern(design, "linear")
        self._base = expit(logit(market.base_rate) + 0.35 * loyalty)
        self._base *= market.base_rate / self._base.mean()
        lift, spread = self._by_action("lift"), self._by_action("spread")
        later_lift = lift * design.uniform(0.5, 1.3, len(lift))
        self._effects = np.array([lift + spread * patterns(), later_lift + spread * patterns()])
        self._carryover = self._by_action("carryover") * np.maximum(0, 1 + 0.5 * patterns())
        progress = np.arange(market.rounds) / market.rounds
        courses = {"none": 0 * progress, "gradual": progress, "sudden": 1.0 * (progress >= market.change_at)}
        self.changed: Floats = courses[market.change].astype(np.float64)

    def _draw_schedule(self, rng: np.random.Generator) -> None:
        market = self.market
        # Customers who visit more trigger more, and each keeps to their own time within the round.
        keenness = np.tanh(self.customers.scores[1]) * min(market.attendance, 1 - market.attendance)
        self.attendance: Floats = market.attendance + 0.8 * keenness
        chances = self.attendance.reshape(-1, market.customers)
        present = rng.random((market.rounds, market.customers)) < chances
        self.round, place = np.nonzero(present)
        self.customer: Ints = place if market.returning else self.round * market.customers + place
        phase = np.sort(rng.random(market.customers))
        self.seconds: Floats = (self.round + phase[place]) * market.round_seconds
        depth = len(market.memory)
        numbers = np.full((depth + market.rounds, market.customers), -1)
        numbers[depth:][present] = np.arange(len(place))
        self._earlier = numbers[self.round[:, None] + depth - 1 - np.arange(depth), place[:, None]]
