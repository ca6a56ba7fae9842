"""Exactly once through kills, a zombie and a broker crash, judged against a stream whose truth is known.

`make test-kafka-full` runs the same test with 100,000 triggers and ten kills.
"""

import itertools
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Event

import pytest

from connectors.kafka.interface import BrokerError
from engine.core.settings import DAY
from engine.core.tally import MOMENTS, merge_tallies
from engine.runtime.kafka.deployment import KafkaDeployment
from tests.kafka.shop import START, outcome, trigger
from tests.support.waiting import wait_until

DAYS, COST, ORDER, CAP = 10, 0.25, 8.0, 4


@dataclass(frozen=True)
class Size:
    customers: int
    workers: int
    kills: int


FULL = os.environ.get("LIFTSTREAM_FULL_FAULTS")
SIZE = Size(customers=10_000, workers=3, kills=10) if FULL else Size(customers=600, workers=2, kills=2)
BUDGET = 3.5 * SIZE.customers * COST


def slices(rng):
    """Each customer triggers daily, and a fifth order before the next 25 do."""
    for day, first in itertools.product(range(DAYS), range(0, SIZE.customers, 25)):
        triggers = [
            trigger(f"t{day}-{n}", f"c{n}", day * DAY + n * DAY / SIZE.customers, orders=n % 7)
            for n in range(first, first + 25)
        ]
        buyers = [event for event in triggers if rng.random() < 0.2]
        yield (
            triggers,
            [outcome(f"o{e['id']}", e["customer_id"], e["time"] - START + 1, ORDER) for e in buyers],
        )


class Feeder:
    """Keeps events flowing while faults strike, and sends some twice, as real producers do."""

    def __init__(self, site):
        self.site, self.slices = site, list(slices(random.Random(1)))
        self.allowed, self.sent, self.abandoned = 0, 0, Event()

    def run(self):
        for triggers, orders in self.slices:
            while self.sent >= self.allowed:
                if self.abandoned.wait(0.01):
                    return
            for _ in range(2 if self.sent % 10 == 0 else 1):
                wait_until(lambda: self._delivered(triggers, orders))  # noqa: B023
            self.sent += 1

    def _delivered(self, triggers, orders):
        try:
            # Erasing a stranger makes a snapshot due, so faults strike during snapshots too.
            stranger = {"type": "erase", "customer_id": f"stranger{self.sent}", "time": triggers[0]["time"]}
            self.site.send([stranger, *triggers], "triggers")
            self.site.send(orders, "orders")
        except BrokerError:
            return self.abandoned.is_set()
        return True


def mid_stream(feeder, worker, share):
    """Let more events flow, and return while the worker is deciding them."""
    before = worker.metric("liftstream_decisions_total")
    feeder.allowed += share
    wait_until(lambda: worker.metric("liftstream_decisions_total") > before, pause=0.01)


@pytest.mark.timeout(1800)
def test_nothing_is_lost_or_doubled_and_no_cap_or_budget_is_broken(broker, new_site):
    tables = {
        "timezone": f"Etc/GMT{time.gmtime().tm_hour - 12:+d}",  # where it is noon, far from a new budget
        "actions": {"email": {"cost": COST}},
        "outcomes": {"window": "12h"},
        "holdout": {"share": 0.0},
        "caps": [{"limit": CAP, "per": "30d"}],
        "budgets": [{"daily": BUDGET, "pacing": False}],
        "exploration": {"method": "epsilon_greedy", "floor": 1.0},
    }
    settings = {"partitions": 2 * SIZE.workers, "timeout": "10s", "session_timeout": "3s"}
    site = new_site(tables, inputs=("triggers", "orders"), **settings)
    feeder, rng = Feeder(site), random.Random(2)
    share = len(feeder.slices) // (SIZE.kills + 3)
    workers = [site.start_worker("--no-refine") for _ in range(SIZE.workers)]
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feeder.run)
        try:
            for kill in range(SIZE.kills):
                site.wait_for_group(workers)
                mid_stream(feeder, victim := workers.pop(0), share)
                time.sleep(0.05 * rng.random())
                victim.kill()
                workers.append(site.start_worker("--no-refine"))
                print(f"kill {kill + 1} after {25 * feeder.sent:,} triggers")

            site.wait_for_group(workers)
            mid_stream(feeder, zombie := workers[0], share)
            zombie.process.send_signal(signal.SIGSTOP)
            site.wait_for_group(workers[1:])
            zombie.process.send_signal(signal.SIGCONT)
            wait_until(lambda: zombie.logged("partition_failed") or len(workers[1].partitions) == 2)

            site.wait_for_group(workers)
            mid_stream(feeder, workers[-1], share)
            broker.stop()
            broker.start()
            feeder.allowed = len(feeder.slices)
            feeding.result()
        finally:
            feeder.abandoned.set()
    for topic in ("triggers", "orders"):
        site.beat(START + (DAYS + 1) * DAY, topic)
    wait_until(site.drained)
    wait_until(lambda: all(site.client.first_offsets(site.places("state")).values()))
    for worker in workers:
        worker.process.terminate()
    assert [worker.process.wait(120) for worker in workers] == [0] * SIZE.workers
    print(sum(len(worker.logged("partition_failed")) for worker in site.workers), "failed writes or restores")

    triggers = {event["id"]: event for triggers, _ in feeder.slices for event in triggers}
    orders = sum(len(orders) for _, orders in feeder.slices)
    decisions = site.read("decisions")
    assert Counter(decision["trigger_id"] for decision in decisions) == Counter(triggers.keys())
    assert site.read("dead-letters") == []
    contacts = [decision["customer_id"] for decision in decisions if decision["action"] != "none"]
    # Live, caps and budgets count a contact when it is made, so the whole run shares one window and day.
    assert max(Counter(contacts).values()) == CAP
    assert 0.95 * BUDGET < len(contacts) * COST <= BUDGET

    with closing(KafkaDeployment(site.config)) as deployment:
        restored = deployment.restore()
    rows = restored.learner.experience.rows()
    assert restored.learner.learned == len(rows) == len(triggers)
    assert (rows["orders"].sum(), (rows["action"] > 0).sum()) == (orders, len(contacts))
    sums = merge_tallies([partition.tally for partition in restored.partitions]).sums.sum(axis=(0, 1, 2))
    assert sums[MOMENTS.index("profit")] == pytest.approx(orders * ORDER - len(contacts) * COST)
    print(
        f"{len(decisions):,} decisions, {len(contacts):,} contacts and {orders:,} orders, each counted once"
    )
