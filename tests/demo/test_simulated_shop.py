import itertools
from dataclasses import replace

import numpy as np
import pytest

from engine.demo.market import Market, Offer
from engine.demo.oracle import Oracle, always, best_single_action, short_sighted
from engine.demo.shop import Shop
from engine.demo.world import World

TIRING = Market(
    (
        Offer("coupon", 0.5, lift=0.9, spread=0.4, wear_out=0.4, carryover=-0.4),
        Offer("guide", 0.1, carryover=0.2, priming=0.3),
    ),
    customers=300,
    rounds=20,
    base_rate=0.2,
    memory=(1.0, 0.6),
)


def stream(world, action):
    shop, events = Shop(world), []
    for batch in shop.batches(64):
        events += batch
        shop.respond([{"trigger_id": e["id"], "action": action} for e in batch if e["type"] == "trigger"])
    return events + shop.orders_until(np.inf)


@pytest.mark.parametrize("link", ["additive", "logistic"])
def test_oracle_earns_what_the_best_of_all_action_sequences_earns(link):
    market = replace(TIRING, customers=12, rounds=5, change="gradual", annoyance=0.3, link=link)
    world = World(market, seed=1)
    by_sequence = [
        np.bincount(world.customer, world.earned(np.array(sequence)[world.round]))
        for sequence in itertools.product(range(3), repeat=market.rounds)
    ]
    assert world.earned(Oracle(world).decide()).sum() == pytest.approx(np.max(by_sequence, axis=0).sum())


def test_short_sight_costs_money_only_where_customers_remember():
    def shortfall(market):
        world = World(market, seed=0)
        return world.earned(Oracle(world).decide()).sum() - world.earned(short_sighted(world)).sum()

    assert shortfall(TIRING) > 1000
    assert shortfall(replace(TIRING, memory=())) == 0


def test_orders_add_up_to_the_true_expected_revenue():
    world = World(replace(TIRING, customers=2000, attendance=0.7), seed=2)
    revenue = sum(event["value"] for event in stream(world, "coupon") if event["type"] == "outcome")
    assert revenue - 0.5 * len(world) == pytest.approx(world.earned(always(world, 1)).sum(), rel=0.04)


def test_events_come_in_time_order_and_orders_fall_inside_their_windows():
    events = stream(World(TIRING, seed=0), "guide")
    times = {event["id"]: event["time"] for event in events}
    delays = [time - times["t" + name[1:]] for name, time in times.items() if name.startswith("o")]
    assert len(times) == len(events)
    assert list(times.values()) == sorted(times.values())
    assert 0 < min(delays) < max(delays) < TIRING.window_seconds


def test_a_round_without_a_trigger_is_remembered_as_no_contact():
    world = World(replace(TIRING, attendance=0.5), seed=0)
    seen = set(zip(world.round.tolist(), world.customer.tolist(), strict=True))
    expected = [[2 * ((round_ - lag, who) in seen) for lag in (1, 2)] for round_, who in sorted(seen)]
    assert world.history(np.arange(len(world)), always(world, 2)).tolist() == expected


def test_never_contacting_is_the_best_single_action_when_offers_only_cost():
    assert best_single_action(World(Market((Offer("letter", 0.2),)), seed=0)) == 0


def test_the_seed_alone_fixes_the_stream():
    first, again, other = (stream(World(TIRING, seed), "none") for seed in (3, 3, 4))
    assert first == again != other
