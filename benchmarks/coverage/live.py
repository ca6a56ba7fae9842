"""Simulated launches whose lift is read every day."""

from dataclasses import dataclass

import numpy as np

from engine.evaluate.live.sequential import Moments, lift

HOLDOUT = 0.05


@dataclass(frozen=True)
class Launch:
    """Each of the `ramps` is a phase. `effect` multiplies the purchase rate of the engine's customers."""

    customers: int = 4000
    days: int = 90
    daily_rate: float = 0.02
    spread: float = 0.7
    arrive_on_day_one: bool = False
    ramps: tuple[float, ...] = (1.0,)
    effect: float = 0.0

    def looks(self, seed):
        """Each day's lift, or None, and the true lift per customer on that day."""
        random = np.random.default_rng(seed)
        # Customers differ for good, which ties their earlier spend and their phases together.
        rate = self.daily_rate * random.gamma(1.0, 1.0, self.customers)
        prior = random.poisson(90 * rate) * self._values(random, self.customers)
        holdout, place = random.random(self.customers) < HOLDOUT, random.random(self.customers)
        days = self.days // len(self.ramps)
        finished, gained = [], 0.0
        for number, ramp in enumerate(self.ramps):
            engine = ~holdout & (place < ramp)
            arrival = random.integers(1 if self.arrive_on_day_one else days, size=self.customers)
            enrolled = np.arange(days)[:, None] >= arrival
            # Trade doubles in the second phase, which would pass for lift if phases were pooled.
            expected = enrolled * rate * (1 + number)
            profit = self._profit(random, expected * (1 + self.effect * engine))
            gains = self.effect * (expected @ engine).cumsum()
            groups = [
                _daily_moments(profit[:, who], prior[who], enrolled[:, who]) for who in (engine, holdout)
            ]
            for pair, gain in zip(zip(*groups, strict=True), gains, strict=True):
                served = sum(treated.customers for treated, _ in [*finished, pair])
                yield lift([*finished, pair]), (gained + gain) / max(1, served)
            finished, gained = [*finished, pair], gained + gains[-1]

    def _profit(self, random, chances):
        profit = np.zeros(chances.shape)
        bought = random.random(chances.shape) < chances
        profit[bought] = self._values(random, bought.sum())
        return profit.cumsum(axis=0)

    def _values(self, random, count):
        return random.lognormal(-(self.spread**2) / 2, self.spread, count)


LAUNCHES = {
    "Customers arrive over 90 days": Launch(),
    "The same customers for a year": Launch(customers=2000, days=365, arrive_on_day_one=True),
    "Rare, heavy-tailed orders": Launch(daily_rate=0.002, spread=1.5),
    "Ramp from 20% to 100% as trade doubles": Launch(ramps=(0.2, 1.0)),
}


def read_daily(launch, seed):
    """Whether any look claimed a gain, and whether every look's interval held the truth."""
    looks = [(measured.per_customer, truth) for measured, truth in launch.looks(seed) if measured]
    return any(each.low > 0 for each, _ in looks), all(
        each.low <= truth <= each.high for each, truth in looks
    )


def _daily_moments(profit, prior, enrolled):
    sums = [
        enrolled.sum(1),
        profit.sum(1),
        (profit**2).sum(1),
        enrolled @ prior,
        enrolled @ prior**2,
        profit @ prior,
    ]
    return [Moments(*day, contacts=0, cost=0) for day in np.column_stack(sums).tolist()]
