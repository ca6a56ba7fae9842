"""Several workers as one deployment, and the operator's commands on it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.schema import Schema
from engine.runtime.kafka import erasure
from engine.runtime.kafka.intake import Taken
from engine.runtime.kafka.journal import Journal
from engine.runtime.kafka.shard import Shard
from engine.runtime.records import Parsed
from tests.kafka.shop import START, orders_for, trigger, visits
from tests.support.waiting import wait_until

# The engine sends nothing itself, so the logged actions are all that customers get.
SHADOW = {"rollout": {"shadow": True}}


def responsive_visits(count):
    """A randomised log in which an email makes half of the customers order, and nothing else does."""
    rng, events = random.Random(0), []
    for event in visits(count):
        action = rng.choice(["none", "email"])
        events.append(event | {"logged_action": action, "logged_probabilities": {"none": 0.5, "email": 0.5}})
        events += orders_for([event]) if action == "email" and rng.random() < 0.5 else []
    return events


def pair_of_workers(site, start):
    first, second = start(site), start(site)
    first.until(lambda: all(len(worker.partitions) == 1 for worker in (first, second)), second)
    return first, second


def test_a_worker_decides_on_what_another_has_learned(new_site, start):
    site = new_site(SHADOW, partitions=2)
    first, second = pair_of_workers(site, start)
    site.send([event for event in responsive_visits(3000) if site.home(event["customer_id"]) == 0])
    site.beat(START + 3200, partitions=[0])
    first.until(site.drained, second)
    newcomers = (event for event in visits(10_000, first=3000) if site.home(event["customer_id"]) == 1)

    def uplift_in_the_other_partition():
        site.send([next(newcomers)])
        first.until(site.drained, second)
        return [d["uplift"]["email"] for d in site.new_decisions() if site.home(d["customer_id"]) == 1]

    assert wait_until(lambda: [u for u in uplift_in_the_other_partition() if u == pytest.approx(5, abs=1)])


def test_a_fenced_worker_commits_nothing_until_it_has_restored_the_other_owners_steps(new_site, start):
    site = new_site({"caps": [{"limit": 1, "per": "1d"}]})
    zombie, schema = start(site), Schema(site.config)
    zombie.until(lambda: zombie.partitions)
    contact = trigger("t1", "c1", 1) | {"logged_action": "email", "logged_propensity": 0.5}
    site.send([contact])
    journal = Journal(site.cluster, 0)
    with closing(Shard(site.cluster, journal, journal.restore(), schema, Learner(schema))) as usurper:
        taken = Taken([0], [0], [json.dumps(contact).encode()], Parsed([contact], [0], []))
        usurper.commit(usurper.decide(Decoder(schema), taken, None, {}, paused=False))
    site.send([trigger("t2", "c1", 2)])
    zombie.until(site.drained)
    assert zombie.metric("partition_failures_total") == 1
    first, second = site.read("decisions")
    assert (first["trigger_id"], second["trigger_id"], second["probabilities"]["none"]) == ("t1", "t2", 1)


def test_a_pause_reaches_running_workers_and_outlasts_them(new_site, start, operate):
    site = new_site()
    deployment = operate(site)
    with closing(start(site)) as owner:
        deployment.set_paused(True)
        owner.until(lambda: owner.metric("paused"))
    site.send(visits(50))
    owner = start(site)
    owner.until(site.drained)
    assert {(d["action"], d["propensity"]) for d in site.await_decisions(50)} == {("none", 1)}
    status = deployment.status()
    assert (status["paused"], status["open_decisions"], status["learned_decisions"]) == (True, 50, 0)
    deployment.set_paused(False)
    owner.until(lambda: not owner.metric("paused"))
    site.send(visits(50, first=50))
    owner.until(site.drained)
    assert "email" in {decision["action"] for decision in site.await_decisions(50)}


@pytest.mark.parametrize("running", [True, False], ids=["by its owner", "with no worker"])
def test_an_erased_customer_leaves_the_state_topic_and_is_not_contacted_again(
    new_site, start, operate, parts, monkeypatch, running
):
    monkeypatch.setattr(erasure, "OWNER_PATIENCE_SECONDS", 120 if running else 0)
    site, mark = new_site(), 123_456.789
    site.send([*visits(3), trigger("private", "zoe", 3, orders=mark)])
    owner, deployment = start(site), operate(site)
    owner.until(site.drained)
    traces = [np.array(mark, kind).tobytes() for kind in ("<f4", "<f8")]

    def traced():
        return any(trace in value for _, _, value in site.records("state") for trace in traces)

    assert traced()
    if running:
        erasing = parts.enter_context(ThreadPoolExecutor(1)).submit(deployment.erase, "zoe")
        owner.until(erasing.done)
        erasing.result()
        assert site.records("inbox") == []
    else:
        owner.close()
        deployment.erase("zoe")
        owner = start(site)
    assert not traced()
    assert deployment.status()["open_decisions"] == 3
    site.send([trigger("later", "zoe", 4)])
    owner.until(site.drained)
    assert site.read("decisions")[-1]["probabilities"]["none"] == 1


@pytest.mark.parametrize("library", ["kafka-python"])
def test_one_job_refines_on_every_partition_and_every_worker_serves_its_bundle(new_site):
    refine = {"every_decisions": 3000, "dqn": False, "dynamics": False, "forest": False}
    site = new_site(SHADOW | {"refine": refine, "holdout": {"share": 0.1}}, partitions=2)
    workers = [site.start_worker(), site.start_worker()]
    site.wait_for_group(workers)
    site.send(responsive_visits(3000))
    site.beat(START + 3200)
    wait_until(site.drained)
    wait_until(lambda: any(worker.logged("refinement_ended") for worker in workers))
    assert sum(len(worker.logged("refinement_started")) for worker in workers) == 1
    (record,) = json.loads(site.command("models", "--json").stdout)["models"]
    assert (record["result"], record["verdict"]["rows"]) == ("promoted", 3000)
    wait_until(lambda: all(worker.metric("liftstream_model_version") == 1 for worker in workers))
    site.skip_decisions()
    site.send(visits(20, first=3300))
    assert {decision["model_version"] for decision in site.await_decisions(20)} == {1}

    assert site.command("models", "--rollback").returncode == 0
    wait_until(lambda: all(worker.metric("liftstream_model_version") == 0 for worker in workers))

    workers[0].process.terminate()
    assert workers[0].process.wait(120) == 0
    wait_until(lambda: workers[1].partitions == [0, 1])
