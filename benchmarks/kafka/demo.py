"""A simulated shop, Apache Kafka and two workers, running together. Half-way, one worker is killed."""

import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.kafka.sharing import COUPONS, OverKafka, score
from engine.demo.shop import Shop
from engine.demo.world import World
from tests.support.broker import running_broker
from tests.support.kafka_site import Site

STAGES = 8


def trade(site: Site, world: World) -> None:
    workers = [site.start_worker(), site.start_worker()]
    site.wait_for_group(workers)
    for number, worker in enumerate(workers, 1):
        print(f"Worker {number}: partitions {worker.partitions}, http://127.0.0.1:{worker.port}/metrics")
    print("\nThe score is the share of a perfect policy's extra profit, in this simulated shop.")
    print(f"{'decisions':>9}  {'score':>5}  {'model':>5}")
    shop, policy, stage = Shop(world), OverKafka(site), len(world) // STAGES
    for events in shop.batches(250):
        shop.respond(decisions := policy.process(events))
        if shop.sent % stage < len(decisions):
            lately = score(world, shop.taken, slice(shop.sent - stage, shop.sent))
            print(f"{shop.sent:9,}  {lately:5.2f}  {decisions[-1]['model_version']:5}", flush=True)
            if shop.sent // stage == STAGES // 2:
                print("Worker 1 is killed with SIGKILL. Worker 2 restores its partitions from Kafka.")
                workers[0].kill()
    counts = Counter(decision["trigger_id"] for decision in site.read("decisions"))
    print(
        f"\n{len(world):,} triggers: {len(world) - len(counts)} lost, {counts.total() - len(counts)} doubled."
    )
    print(f"\n$ liftstream status\n{site.command('status').stdout}", end="")


def main() -> None:
    world = World(replace(COUPONS, customers=2000, rounds=40), seed=0)
    print("Starting Apache Kafka and two workers...", flush=True)
    with tempfile.TemporaryDirectory(prefix="liftstream-demo-") as folder, running_broker() as broker:
        site = Site(Path(folder), broker.servers, "shop", world.config(), partitions=4, session_timeout="4s")
        with closing(site):
            trade(site, world)


if __name__ == "__main__":
    main()
