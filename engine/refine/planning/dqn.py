"""Trains the Q-network in the simulator. Q is a decision's prepaid reward plus the network's output.

Values are measured from the same customer left uncontacted. That changes no advantage, and spares the
network the lifetime value of each customer, which would dwarf the differences that matter.
"""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.models.basis import Basis
from engine.refine.planning.network import Options, QNetwork
from engine.refine.planning.replay import Replay, Steps
from engine.refine.planning.simulator import Customers, Outlook, Simulator, best

GENERATIONS, UPDATES_A_GENERATION = 6, 70  # the target network is refreshed once a generation
SUCCESSORS_A_GENERATION, STEPS_A_GENERATION, GENERATIONS_KEPT = 24_000, 8, 3
SUCCESSORS_A_BATCH, LEAST_BATCH = 1280, 64
LEARNING_RATE, EPSILON, RESTARTS = 0.012, 0.1, 3
VALUE_WEIGHT = 0.3  # of the state's value in the loss, beside the advantages that get served


@dataclass(frozen=True)
class Planner:
    """A trained network. `scale` is the money in one unit of its output."""

    network: QNetwork
    scale: float


def train(simulator: Simulator, basis: Basis, options: Options, seed: int) -> Planner:
    """`basis` gives the network's inputs."""
    with torch.random.fork_rng([] if simulator.device == "cpu" else None):
        torch.manual_seed(seed)
        return _Trainer(simulator, basis, options).train()


class _Trainer:
    def __init__(self, simulator: Simulator, basis: Basis, options: Options) -> None:
        self._simulator, self._options = simulator, options
        self._state_of, self._actions = simulator.expander(basis), len(simulator.world.layout.actions)
        self._network = QNetwork(len(basis), self._actions, options).to(simulator.device)
        self._crowd = SUCCESSORS_A_GENERATION // STEPS_A_GENERATION // (self._actions + 1)
        rewards = simulator.look(simulator.customers(self._crowd)).prepaid
        self._scale = max(float((rewards[:, 1:] - rewards[:, :1]).square().mean().sqrt()), 1e-9) / 2

    def train(self) -> Planner:
        simulator, network, updates = self._simulator, self._network, GENERATIONS * UPDATES_A_GENERATION
        capacity = GENERATIONS_KEPT * STEPS_A_GENERATION * self._crowd
        replay = Replay(capacity, self._options.prioritised, simulator.rng)
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, updates)
        batch = max(LEAST_BATCH, SUCCESSORS_A_BATCH // (self._actions + 1))
        for generation in range(GENERATIONS):
            if generation % RESTARTS == 0:
                customers = simulator.customers(self._crowd)
            gathered = []
            for _ in range(STEPS_A_GENERATION):
                steps, customers = self._explore(customers)
                gathered.append(steps)
            replay.add(gathered)
            target = deepcopy(network).eval()
            for _ in range(UPDATES_A_GENERATION):
                places, steps, weights = replay.draw(batch, 0.5 + generation / (2 * GENERATIONS - 2))
                squares = self._squared_errors(steps, target)
                optimiser.zero_grad()
                (squares * weights).mean().backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                schedule.step()
                replay.reprioritise(places, squares.detach().sqrt())
        return Planner(network.eval(), self._scale)

    @torch.no_grad()
    def _explore(self, customers: Customers) -> tuple[Steps, Customers]:
        simulator, count = self._simulator, len(customers.x)
        now, luck = simulator.look(customers), simulator.luck(customers)
        # Purchases follow `none` in every successor. Buyers buy again whether or not one purchase causes
        # the next, and no randomisation tells the two apart, so plans do not count on it.
        successors = [
            simulator.step(customers, action.expand(count), now.orders[:, 0], now.value[:, 0], luck)
            for action in torch.arange(self._actions, device=simulator.device)
        ]
        successors.append(simulator.uncontacted(successors[0]))
        ahead = simulator.look(Customers(*(torch.cat(part) for part in zip(*successors, strict=True))))
        next_state, next_reward = (
            table.reshape(len(successors), count, -1).transpose(0, 1)
            for table in (self._state_of(ahead.inputs), self._rewards(ahead))
        )
        state = self._state_of(now.inputs)
        wanders = simulator.tensor(simulator.rng.random((count, 1)) < EPSILON)
        whim = simulator.tensor(simulator.rng.random((count, self._actions)))
        action = best(torch.where(wanders, whim, self._rewards(now) + self._network(state)), now.allowed)
        moved = simulator.step(customers, action, now.orders[:, 0], now.value[:, 0], luck)
        return Steps(state, now.allowed, simulator.discount(luck), next_state, next_reward), moved

    def _rewards(self, outlook: Outlook) -> Tensor:
        return (outlook.prepaid / self._scale).masked_fill(~outlook.allowed, -torch.inf)

    def _squared_errors(self, steps: Steps, target: QNetwork) -> Tensor:
        with torch.no_grad():
            judged = steps.next_reward + target(steps.next_state)
            choosing = steps.next_reward + self._network(steps.next_state) if self._options.double else judged
            values = judged.gather(2, choosing.argmax(2, keepdim=True))[:, :, 0]
            wanted = steps.discount[:, None] * (values[:, :-1] - values[:, -1:])
        errors = self._network(steps.state) - wanted
        advantages = ((errors - errors[:, :1]) * steps.allowed).square().sum(1) / (self._actions - 1)
        squares: Tensor = advantages + VALUE_WEIGHT * errors[:, 0].square()
        return squares
