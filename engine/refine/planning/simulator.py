"""Steps thousands of customers at once, from one decision to the next. Rewards are expected, not sampled."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from engine.models.basis import Basis
from engine.models.history import DECISION, LAGS, PURCHASE, after, aged
from engine.refine.planning.world import World

_Tables = TypeVar("_Tables", bound=NamedTuple)


class Customers(NamedTuple):
    x: Tensor
    estimates: Tensor
    allowed: Tensor
    sends: Tensor  # (customers, caps, places): days since each cap's latest sends, newest first


class Outlook(NamedTuple):
    """What one decision holds. All but `inputs` are (customers, actions)."""

    inputs: Tensor
    orders: Tensor
    value: Tensor
    profit: Tensor
    prepaid: Tensor  # the profit, with straight carryover credited to the contact that causes it
    allowed: Tensor


class Luck(NamedTuple):
    """One step's chance events. Sharing them between actions leaves only the actions' own differences."""

    purchase: Tensor
    days: Tensor
    real_step: Tensor


class Simulator:
    def __init__(self, world: World, device: str, seed: int) -> None:
        self.world, self.device, self._layout = world, device, world.layout
        self.rng = np.random.default_rng(seed)
        self._history, self._prices = self._loaded(world.layout.history), self._loaded(world.prices)
        self._spacing, self._caps = self._loaded(world.spacing), self._loaded(world.caps)
        self._transitions, self._response = self._loaded(world.transitions), self.tensor(world.response)
        self._lag_weights = self.tensor(world.layout.lag_weights).flatten(1).T
        self._time_weights = self.tensor(world.layout.time_weights[:, world.layout.remembered]).T
        self._columns = self.expander(world.basis)

    def tensor(self, array: Any) -> Tensor:
        tensor = torch.tensor(np.ascontiguousarray(array), device=self.device)
        return tensor.float() if tensor.is_floating_point() else tensor

    def expander(self, basis: Basis) -> Callable[[Tensor], Tensor]:
        """`columns.expand` in torch, with rows first."""
        atom = {name: self.tensor(basis.atoms[name]) for name in basis.atoms.dtype.names or ()}
        left, right, centre = (self.tensor(basis.columns[name]) for name in ("left", "right", "centre"))

        def expand(inputs: Tensor) -> Tensor:
            raw = inputs[:, atom["input"]]
            inside = (raw >= atom["low"]) & (raw < atom["high"])
            shaped = torch.where(atom["ramp"] != 0, raw.clamp(atom["low"], atom["high"]), inside)
            values = torch.where(raw.isnan(), atom["fill"], atom["offset"] + atom["gain"] * shaped)
            return values[:, left] * values[:, right] - centre

        return expand

    def customers(self, count: int) -> Customers:
        """Real customers, drawn with replacement. Their caps start from their latest few decisions."""
        world, drawn = self.world, self.rng.integers(len(self.world.x), size=count)
        x, lags = self.tensor(world.x[drawn]), self._layout.lags
        action, days = x[:, lags].long().clamp(min=0), x[:, lags.stop : lags.stop + LAGS]
        covered = self._caps.covers[:, action].transpose(0, 1)
        latest = torch.where(covered, days[:, None], torch.inf).sort(2).values
        places = int(world.caps.limit.max(initial=1))
        sends = torch.nn.functional.pad(latest, (0, places - LAGS), value=torch.inf)
        return Customers(x, self.tensor(world.estimates[drawn]), self.tensor(world.allowed[drawn]), sends)

    def look(self, customers: Customers) -> Outlook:
        x, layout = customers.x, self._layout
        taken = x[:, layout.lags, None] == torch.arange(len(layout.actions), device=self.device)
        exposures = taken.flatten(1).float() @ self._lag_weights, x[:, layout.remembered] @ self._time_weights
        inputs = torch.cat([x, *exposures, customers.estimates, x.new_full((len(x), 1), torch.nan)], 1)
        orders, value, unsubscribed, carried = self._response @ self._columns(inputs).T
        profit = self._prices.profit(orders, value, unsubscribed)
        prepaid = profit + carried * self._prices.of_order(value)[0]
        full = (customers.sends <= self._caps.days[:, None]).sum(2) >= self._caps.limit
        allowed = customers.allowed & (full.float() @ self._caps.covers.float() == 0)
        return Outlook(inputs, orders.T, value.T, profit.T, prepaid.T, allowed)

    def luck(self, customers: Customers) -> Luck:
        count, spacing = len(customers.x), self._spacing
        bucket = torch.bucketize(customers.x[:, self._layout.lags.stop].contiguous(), spacing.edges)
        days = spacing.gaps[bucket, self.tensor(self.rng.integers(spacing.gaps.shape[1], size=count))]
        real_step = self.tensor(self.rng.integers(len(self._transitions.residuals), size=count))
        return Luck(self.tensor(self.rng.random(count)), days[:, None], real_step)

    def discount(self, luck: Luck) -> Tensor:
        """By customer: the chance of a next decision, times what money then is worth now."""
        worth: Tensor = 0.5 ** (luck.days[:, 0] / self.world.half_life_days)
        return self.world.spacing.returns * worth.clamp(max=self.world.most_discount)

    def step(
        self, customers: Customers, action: Tensor, orders: Tensor, value: Tensor, luck: Luck
    ) -> Customers:
        """The customers at their next trigger, having bought with chance `orders` midway."""
        layout, history, x = self._layout, self._history, customers.x.clone()
        bought = (luck.purchase < orders)[:, None]
        state = aged(history, after(history, x[:, layout.remembered], DECISION + action), luck.days / 2)
        state = torch.where(bought, after(history, state, PURCHASE, value[:, None]), state)
        x[:, layout.remembered] = aged(history, state, luck.days / 2)
        hours = x[:, -2] + 24 * luck.days[:, 0]
        x[:, -3], x[:, -2], x[:, -1] = x[:, -3] + hours // 24, hours % 24, (x[:, -1] + hours // 24) % 7
        self._move_features(customers.x, x, action, bought.float(), luck)

        counted = self._caps.covers.T[action][:, :, None]
        sends = torch.where(counted, torch.nn.functional.pad(customers.sends, (1, -1)), customers.sends)
        return customers._replace(x=x, sends=sends + luck.days[:, None])

    def uncontacted(self, customers: Customers) -> Customers:
        """The same customers, had nobody ever contacted them."""
        x, layout = customers.x.clone(), self._layout
        x[:, layout.lags] = x[:, layout.lags].clamp(max=0)
        x[:, layout.remembered] *= self._time_weights.sum(1) == 0
        return customers._replace(x=x, sends=customers.sends + torch.inf)

    def _move_features(self, last: Tensor, x: Tensor, action: Tensor, bought: Tensor, luck: Luck) -> None:
        moves = self._transitions
        caused = moves.on_causes[action] + torch.cat([bought, luck.days], 1) @ moves.on_causes[-2:]
        kept = last[:, moves.numbers] * (moves.on_own[0] + bought * moves.on_own[1])
        x[:, moves.numbers] = (kept + caused + moves.residuals[luck.real_step]).clamp(moves.low, moves.high)
        changes = moves.changes[luck.real_step]
        x[:, moves.categories] = torch.where(changes.isnan(), last[:, moves.categories], changes)

    def _loaded(self, tables: _Tables) -> _Tables:
        return tables._make(
            self.tensor(table) if isinstance(table, np.ndarray) else table for table in tables
        )


Policy = Callable[[Outlook], Tensor]  # gives (customers, actions) preferences


def best(preferences: Tensor, allowed: Tensor) -> Tensor:
    return preferences.masked_fill(~allowed, -torch.inf).argmax(-1)


class Totals(NamedTuple):
    """By customer, in expectation. `prepaid` also counts the carryover that outlasts the horizon."""

    profit: Tensor
    prepaid: Tensor
    contacts: Tensor


@torch.no_grad()
def play(simulator: Simulator, policy: Policy, customers: int, days: float, most_steps: int) -> Totals:
    """Follow a policy over a horizon. Simulators with equal seeds give all policies the same luck."""
    state, each = simulator.customers(customers), torch.arange(customers, device=simulator.device)
    profit, prepaid, contacts, elapsed = torch.zeros(4, customers, device=simulator.device)
    for step in range(most_steps):
        if (elapsed >= days).all():
            break
        outlook, luck = simulator.look(state), simulator.luck(state)
        action = best(policy(outlook), outlook.allowed)
        present = (elapsed < days) * simulator.world.spacing.returns**step
        profit += present * outlook.profit[each, action]
        prepaid += present * outlook.prepaid[each, action]
        contacts += present * (action > 0)
        state = simulator.step(state, action, outlook.orders[each, action], outlook.value[each, action], luck)
        elapsed += luck.days[:, 0]
    return Totals(profit, prepaid, contacts)
