"""What one worker makes of its topics."""

import itertools
import math
from contextlib import closing

import orjson
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from connectors.kafka.interface import BrokerError, Place
from connectors.kafka.kafka_python import KafkaPythonReader
from engine import Engine
from engine.errors import LiftstreamError, StateError
from engine.runtime.kafka import chunks, exchange, intake, journal, shard, worker
from engine.runtime.kafka.board import Board
from engine.runtime.kafka.cluster import open_cluster
from engine.runtime.kafka.history import read_range
from tests.kafka.shop import START, orders_for, outcome, trigger, visits
from tests.support.waiting import wait_until


def by_time(events):
    return sorted(events, key=lambda event: event["time"])


def test_one_partition_decides_as_the_library_does_and_its_state_topic_stays_short(
    new_site, start, monkeypatch
):
    monkeypatch.setattr(journal, "LEAST_BYTES_BETWEEN_SNAPSHOTS", 0)
    site = new_site()
    triggers = [trigger(f"t{n}", f"c{n % 40}", n, orders=n % 5) for n in range(900)]
    events = by_time(triggers + orders_for(triggers[::7]))
    owner = start(site)
    for first in range(0, len(events), 30):
        site.send(events[first : first + 30])
        owner.until(site.drained)
    assert site.read("decisions") == Engine(site.config).process(events)
    (state,) = site.places("state")
    assert site.client.first_offsets([state])[state] > 0
    assert len(site.records("state")) < len(events) / 30


def test_steps_go_on_during_a_snapshot_and_a_half_written_one_costs_nothing(
    new_site, start, operate, monkeypatch
):
    monkeypatch.setattr(journal, "LEAST_BYTES_BETWEEN_SNAPSHOTS", 0)
    monkeypatch.setattr(journal, "LEAST_STEP_BYTES", 1 << 30)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(shard, "IDLE_SECONDS", math.inf)
    site, triggers = new_site(), (trigger(f"t{n}", f"c{n}", 0) for n in itertools.count())
    (state,), deployment = site.places("state"), operate(site)

    def first_offset_after_a_step(owner, count=1):
        site.send(itertools.islice(triggers, count))
        owner.until(site.drained)
        return site.client.first_offsets([state])[state]

    with closing(start(site)) as owner:
        for count in (300, 1, 1, 1):
            assert first_offset_after_a_step(owner, count) == 0
    keys = [key for _, key, _ in site.records("state")]
    assert keys[-4:] == [b"step#0", b"snapshot#0", b"step#0", b"snapshot#1"]
    assert deployment.status()["open_decisions"] == 303
    owner = start(site)
    wait_until(lambda: first_offset_after_a_step(owner), pause=0)
    assert deployment.status()["open_decisions"] == len(site.read("decisions"))


def test_an_erasure_is_purged_by_the_next_owner_if_a_crash_came_before_the_trim(new_site, start, monkeypatch):
    site = new_site()
    (state,), refused = site.places("state"), []
    site.send([*visits(3), {"type": "erase", "customer_id": "c1", "time": START + 3}])
    with monkeypatch.context() as patch, closing(start(site)) as owner:
        patch.setattr(type(site.client), "delete_before", lambda *call: refused.append(call))
        owner.until(lambda: refused)
    assert journal.read_saved(site.cluster, 0).steps == []
    start(site).until(lambda: site.client.first_offsets([state])[state])
    assert [key for _, key, _ in site.records("state")] == [b"snapshot#0"]


def test_bad_records_are_dead_lettered_with_their_offsets_and_the_partition_advances(new_site, start):
    site = new_site()
    first, last = visits(2)
    site.send([first, b"\xff\xfe", None, b"[]", last, first], partition=0)
    owner = start(site)
    owner.until(site.drained)
    assert [key for _, key, _ in site.records("decisions")] == [b"c0", b"c1"]
    letters = site.read("dead-letters")
    assert sorted((letter["partition"], letter["offset"]) for letter in letters) == [(0, 1), (0, 2), (0, 3)]
    assert (owner.metric("bad_events_total"), owner.metric("duplicate_events_total")) == (3, 1)


def test_a_backlog_on_two_topics_is_merged_so_that_no_order_overtakes_its_trigger(
    new_site, start, operate, monkeypatch
):
    for module in (intake, worker):
        monkeypatch.setattr(module, "BATCH_RECORDS", 100)
    site, triggers = new_site(inputs=("orders", "triggers")), visits(600)
    site.send(orders_for(triggers[::6]), "orders")
    site.send(triggers, "triggers")
    for topic in ("orders", "triggers"):
        site.beat(START + 800, topic)
    start(site).until(site.drained)
    rows = operate(site).restore().learner.experience.rows()
    assert (len(rows), rows["orders"].sum()) == (600, 100)


def test_events_on_the_wrong_partition_reach_their_customer(new_site, start, operate):
    site, triggers = new_site(partitions=2), visits(40)
    owner = start(site)
    site.send(triggers, partition=0)
    owner.until(lambda: owner.metric("decisions_total") == 40)
    site.send(orders_for(triggers), partition=1)
    owner.until(lambda: owner.metric("outcomes_total") == 40)
    site.beat(START + 200)
    owner.until(site.drained)
    assert owner.metric("rerouted_events_total") == 40
    assert all(partition == site.home(key.decode()) for partition, key, _ in site.records("decisions"))
    assert operate(site).restore().learner.experience.rows()["orders"].tolist() == [1] * 40


@pytest.mark.parametrize("library", ["kafka-python"])
def test_a_stray_event_that_cannot_be_sent_on_is_set_aside_and_blocks_nothing(new_site, start):
    site, (deep, large, plain) = new_site(partitions=2), (trigger(f"t{n}", "c0", n) for n in range(3))
    nested = orjson.dumps(deep)[:-1] + b', "basket": ' + b"[" * 300 + b"]" * 300 + b"}"
    site.send([nested, large | {"note": "x" * 950_000}, plain], partition=1 - site.home("c0"))
    owner = start(site)
    owner.until(lambda: owner.metric("decisions_total"))
    assert [letter["offset"] for letter in site.read("dead-letters")] == [0, 1]
    assert [decision["trigger_id"] for decision in site.read("decisions")] == ["t2"]


def test_a_silent_topic_or_a_blocked_partition_holds_windows_open_but_a_quiet_partition_does_not(
    broker, new_site, start, operate
):
    site = new_site(inputs=("triggers", "orders"), partitions=3, quiet_after="0.2s")
    triggers, owner = visits(90), start(site)
    homes = [[event for event in triggers if site.home(event["customer_id"]) == n] for n in range(3)]
    site.send(triggers, "triggers")
    site.beat(START + 500, "triggers")
    owner.until(lambda: owner.metric("watermark_delay_seconds") > 0 and site.drained())
    assert owner.metric("settled_decisions_total") == 0

    hung = Producer({"bootstrap.servers": broker.servers, "transactional.id": f"{site.name}-orders"})
    hung.init_transactions(60)
    hung.begin_transaction()
    hung.produce(f"{site.name}.orders", b'{"type": "heartbeat", "time": 1772409600}', partition=2)
    hung.flush(60)
    site.send(orders_for(homes[2]), "orders")
    site.beat(START + 500, "orders", partitions=[0])
    owner.until(lambda: owner.metric("settled_decisions_total") >= len(homes[0] + homes[1]))
    owner.until(lambda: owner.metric("consumer_lag_records") > 0)
    assert owner.metric("settled_decisions_total") == len(homes[0] + homes[1])

    hung.commit_transaction(60)
    owner.until(lambda: owner.metric("settled_decisions_total") == 90)
    assert operate(site).restore().learner.experience.rows()["orders"].sum() == len(homes[2])


def test_a_topic_of_profiles_holds_no_windows_open_even_where_it_has_no_record(new_site, start):
    site = new_site(inputs=("events", "profiles"), partitions=2, quiet_after="0.2s")
    site.send([trigger("p", "c0", 0, orders=3) | {"type": "profile"}], "profiles")
    site.send(visits(20))
    site.beat(START + 500)
    owner = start(site)
    owner.until(lambda: owner.metric("settled_decisions_total") == 20)


def test_state_outlives_a_change_of_config(new_site, start, operate):
    caps = [{"limit": 1, "per": "1d"}]
    site = new_site({"caps": caps})
    site.send([event | {"logged_action": "email", "logged_propensity": 0.5} for event in visits(150)])
    with closing(start(site)) as owner:
        owner.until(site.drained)
    actions = {"sms": {"cost": 0.2}, "mail": {"cost": 0.1, "renamed_from": "email"}}
    site.configure(actions=actions, features={"tier": "category", "orders": "number"})
    site.send([trigger("again", "c7", 151), outcome("o", "c140", 152)])
    site.beat(START + 300)
    start(site).until(site.drained)
    assert site.read("decisions")[-1]["probabilities"]["none"] == 1
    rows = operate(site).restore().learner.experience.rows()
    assert ((rows["action"] == 2).sum(), rows["orders"].sum()) == (150, 1)


def test_state_outlives_a_config_that_only_lists_its_actions_in_another_order(new_site, start, operate):
    actions = {"email": {"cost": 0.1}, "sms": {"cost": 0.2}}
    site = new_site({"actions": actions})
    site.send([event | {"logged_action": "email", "logged_propensity": 0.5} for event in visits(20)])
    with closing(start(site)) as owner:
        owner.until(site.drained)
    site.configure(actions=dict(reversed(actions.items())))
    site.beat(START + 300)
    start(site).until(site.drained)
    assert operate(site).restore().learner.experience.rows()["action"].tolist() == [2] * 20


def test_a_lost_state_topic_is_refused_and_nothing_is_decided_again(new_site, start):
    site = new_site()
    site.send(visits(5))
    with closing(start(site)) as owner:
        owner.until(site.drained)
    (state,) = site.places("state")
    site.client.delete_before(state, site.client.end_offsets([state])[state] - 1)
    with pytest.raises(StateError, match="lost its snapshot"):
        start(site).until(lambda: False)
    assert len(site.read("decisions")) == 5


def test_a_deleted_state_topic_is_refused_too(broker, new_site, start):
    site = new_site()
    site.send(visits(5))
    with closing(start(site)) as owner:
        owner.until(site.drained)
    admin, state = AdminClient({"bootstrap.servers": broker.servers}), f"{site.name}.state"
    admin.delete_topics([state])[state].result()
    wait_until(lambda: state not in site.client.partition_counts())
    with pytest.raises(StateError, match="would decide them again"):
        start(site).until(lambda: False)


@pytest.mark.parametrize("library", ["kafka-python"])
def test_a_state_topic_that_lacks_its_latest_steps_is_refused_too(new_site, start):
    site = new_site()
    (state,), (first, second) = site.places("state"), visits(2)
    with closing(start(site)) as owner, closing(site.client.writer()) as writer:
        site.send([first])
        owner.until(site.drained)
        backup = [(key, value) for _, key, value in site.records("state")]
        site.send([second])
        owner.until(site.drained)
        site.client.delete_before(state, site.client.end_offsets([state])[state] - 1)
        writer.write({state: backup})
    with pytest.raises(StateError, match=r"up to offset 2, but .* only up to 1"):
        start(site).until(lambda: False)


@pytest.mark.parametrize(("library", "running"), [("confluent-kafka", True), ("kafka-python", False)])
def test_a_recreated_input_is_read_from_its_start_and_its_events_are_new(
    broker, new_site, start, monkeypatch, running
):
    monkeypatch.setattr(exchange, "INSPECTION_SECONDS", 0.1)
    mapping = {"fields": {"customer_id": "card", "time": "at"}, "unnamed": {"type": "trigger"}}
    site = new_site({"mapping": mapping})
    topic, owner = f"{site.name}.events", start(site)

    def send(numbers):
        events = [{"card": f"c{n}", "at": START + n} for n in numbers]
        with closing(site.client.writer()) as writer:
            writer.write({Place(topic, 0): [(None, orjson.dumps(event)) for event in events]})

    send(range(3))
    owner.until(site.drained)
    if not running:
        owner.close()
    admin = AdminClient({"bootstrap.servers": broker.servers})
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in site.client.partition_counts())
    site.client.create_topic(topic, 1, 1, {})
    wait_until(lambda: topic in site.client.partition_counts())
    send(range(3, 8))
    owner = owner if running else start(site)
    owner.until(lambda: len(site.records("decisions")) >= 8 and site.drained())
    assert sorted(key for _, key, _ in site.records("decisions")) == [b"c%d" % n for n in range(8)]


def test_topics_get_three_replicas_where_there_are_brokers_for_them(new_site, monkeypatch):
    site = new_site()
    site.configure(kafka=site.config.source["kafka"] | {"group": f"{site.name}.wide"})
    monkeypatch.setattr(type(site.client), "broker_count", lambda client: 5)
    with pytest.raises(LiftstreamError, match="factor of 3"), open_cluster(site.config) as cluster:
        cluster.prepare()


@pytest.mark.parametrize("library", ["kafka-python"])
def test_a_post_is_not_lost_with_the_poll_that_failed(new_site, parts, monkeypatch):
    site = new_site()
    board = parts.enter_context(closing(Board(site.cluster, site.cluster.control)))
    board.post({"pinned": b"1"})
    board.catch_up()
    board.post({"paused": b"true"})
    poll = KafkaPythonReader.poll

    def failing(reader, timeout, limit):
        wait_until(lambda: poll(reader, timeout, limit), pause=0)
        raise BrokerError("an error came after these records")

    with monkeypatch.context() as patch, pytest.raises(BrokerError):
        patch.setattr(KafkaPythonReader, "poll", failing)
        board.catch_up()
    board.catch_up()
    assert board.values == {"pinned": b"1", "paused": b"true"}


def test_partitions_added_to_an_input_stop_the_worker(broker, new_site, start, monkeypatch):
    monkeypatch.setattr(exchange, "INSPECTION_SECONDS", 0.1)
    site = new_site()
    owner, admin = start(site), AdminClient({"bootstrap.servers": broker.servers})
    admin.create_partitions([NewPartitions(f"{site.name}.events", 2)])[f"{site.name}.events"].result()
    with pytest.raises(LiftstreamError, match="has 2 partitions, not 1"):
        owner.until(lambda: False)


def test_a_time_range_is_read_back_in_order_over_topics_and_partitions(new_site):
    site, triggers = new_site(inputs=("orders", "triggers"), partitions=3), visits(300)
    orders = orders_for(triggers[::4])
    site.send(orders, "orders")
    site.send([b"not json"], "triggers", partition=1)
    site.send(triggers, "triggers")
    found = [event for batch in read_range(site.config, START + 50, START + 200) for event in batch]
    assert found == [event for event in by_time(triggers + orders) if 50 <= event["time"] - START < 200]
    assert site.client.group_offsets(site.name, site.places("orders") + site.places("triggers")) == {}
