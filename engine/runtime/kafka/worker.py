"""The loop of `liftstream run` on Kafka. `journal.py` gives the commit order that makes it exactly-once."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

from connectors.kafka.interface import BrokerError, Fetched, Place, Reader
from engine.core.config import Config
from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.core.schedule import Progress
from engine.core.schema import Schema
from engine.runtime import logs
from engine.runtime.kafka.cluster import Cluster, open_cluster
from engine.runtime.kafka.exchange import Exchange
from engine.runtime.kafka.holdings import Holdings
from engine.runtime.kafka.intake import BATCH_RECORDS, Intake
from engine.runtime.kafka.quiet import QuietPlaces, input_times
from engine.runtime.kafka.shard import Shard, Work
from engine.runtime.kafka.sharing import Sharing, topic_times
from engine.runtime.metrics import Monitor
from engine.runtime.stopping import stop_on_signals
from engine.runtime.tuning import tuned_for_batches

POLL_SECONDS = 0.1
REPORT_SECONDS = 1.0


def run_kafka(config: Config, refine: bool = True) -> None:
    """Work until a signal, then finish the batch and leave the group. An outage of Kafka is waited out."""
    monitor = Monitor(config)
    with stop_on_signals() as stop, monitor.serving(), open_cluster(config) as cluster, ExitStack() as parts:
        for topic in cluster.prepare():
            logs.info("topic_created", topic=topic.name, partitions=cluster.existing[topic.name])
        parts.enter_context(tuned_for_batches())
        worker = Worker(cluster, config, monitor, refine, parts)
        while not stop:
            monitor.health.beat()
            try:
                worker.turn()
            except BrokerError as error:
                logs.warning("kafka_unreachable", error=str(error))
                monitor.health.ready = False
                worker.stop_reading()
                time.sleep(1.0)
    logs.info("stopped")


class Worker:
    """One thread decides. The partitions' transactions overlap in a pool, and all end within the turn."""

    def __init__(
        self, cluster: Cluster, config: Config, monitor: Monitor, refine: bool, parts: ExitStack
    ) -> None:
        self._cluster, self._config, self._monitor = cluster, config, monitor
        schema = Schema(config)
        self._decoder, self._learner = Decoder(schema), Learner(schema)
        self._sharing = Sharing(self._learner, cluster.settings.input_topics)
        self._quiet = QuietPlaces(cluster)
        self._exchange = parts.enter_context(closing(Exchange(cluster, config, monitor, refine)))
        # A partition has one task at a time, so a restore never queues ahead of a commit.
        self._pool = parts.enter_context(ThreadPoolExecutor(cluster.count, "partition"))
        holdings = Holdings(cluster, schema, self._learner, self._pool, monitor)
        self._holdings = parts.enter_context(closing(holdings))
        parts.callback(self.stop_reading)
        self._reader: Reader | None = None
        self._intakes: dict[Shard, Intake] = {}
        self._reported_at = 0.0
        self._gauged: set[Place] = set()

    def turn(self) -> None:
        self._exchange.check()
        self._adopt_bundle()
        self._holdings.follow_group()
        self._snapshot()
        if self._intakes.keys() != set(self._holdings.shards.values()):
            self._start_reading()
        if self._cluster.count > 1:
            self._exchange.offer(self._sharing.posts(self._partitions))
            self._sharing.absorb(self._exchange.statistics, self._holdings.shards)
        self._monitor.health.ready = self._holdings.complete and self._exchange.reachable
        self._note_progress()
        if time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._report()
        if self._reader is None:
            time.sleep(POLL_SECONDS)
            return
        borrowed = self._borrow_time(self._reader)
        # Records held back by the merge may be free to go now, with no new record to announce it.
        held = any(intake.holds_records for intake in self._intakes.values())
        fetched = self._reader.poll(POLL_SECONDS / 10 if held else POLL_SECONDS, BATCH_RECORDS)
        self._quiet.heard(fetched)
        self._decide(self._reader, fetched, borrowed)

    def stop_reading(self) -> None:
        """Drop the records that are read and not committed. The next turn reads them again."""
        if self._reader:
            self._reader.close()
        self._reader, self._intakes = None, {}

    @property
    def _partitions(self) -> list[Partition]:
        return [shard.partition for shard in self._holdings.shards.values()]

    def _start_reading(self) -> None:
        self.stop_reading()
        self._sharing.start_over()
        shards = self._holdings.shards.values()
        starts = {
            place: shard.journal.offsets[place.topic]
            for shard in shards
            for place in (*shard.router.places, shard.inbox)
        }
        self._reader = self._cluster.client.reader(starts) if starts else None
        self._intakes = {shard: Intake(shard.router.places, self._config.mapping) for shard in shards}

    def _decide(self, reader: Reader, fetched: dict[Place, Fetched], borrowed: dict[Place, float]) -> None:
        read_at, paused = time.monotonic(), self._exchange.orders.paused
        # Everything that can fail on the brokers' account comes before the first change of state.
        takings = {shard: intake.take(reader, fetched) for shard, intake in self._intakes.items()}
        commits: list[tuple[Shard, Work, Future[None]]] = []
        for shard, taken in takings.items():
            inbox = fetched.get(shard.inbox)
            beats = {at: borrowed[place] for at, place in enumerate(shard.router.places) if place in borrowed}
            if taken.offsets or inbox or beats:
                work = shard.decide(self._decoder, taken, inbox, beats, paused)
                commits.append((shard, work, self._pool.submit(shard.commit, work)))
        for shard, work, commit in commits:
            if self._succeeded(shard, commit.result):
                self._monitor.record_step(work.batch, work.step, time.monotonic() - read_at, work.unreadable)
                self._sharing.note_settled(shard.index, len(work.step.settled))
                self._note_rerouted(shard, work.rerouted)

    def _snapshot(self) -> None:
        for shard in list(self._holdings.shards.values()):
            self._succeeded(shard, shard.save)

    def _succeeded(self, shard: Shard, write: Callable[[], None]) -> bool:
        try:
            write()
        except BrokerError as error:
            self._holdings.fail(shard.index, error)
            return False
        return True

    def _adopt_bundle(self) -> None:
        orders = self._exchange.orders
        if orders.bundle is not self._learner.bundle and self._learner.approach(orders.bundle):
            self._monitor.record_model(orders.made_at or time.time())
            logs.info("model_adopted", version=self._learner.model_version)

    def _borrow_time(self, reader: Reader) -> dict[Place, float]:
        if self._cluster.count == 1 or not self._quiet.due:
            return {}
        own = {
            place: input_times(shard.partition)[source]
            for shard, intake in self._intakes.items()
            for source, place in enumerate(intake.places)
            if not intake.held(source)
        }
        return self._quiet.borrow(reader, own, topic_times(self._exchange.statistics))

    def _note_progress(self) -> None:
        reached = max((partition.watermark for partition in self._partitions), default=-math.inf)
        leads = 0 in self._holdings.shards and math.isfinite(reached)
        progress = Progress(self._learner.learned, reached, self._learner.drifts)
        self._exchange.refiner.progress = progress if leads else None

    def _note_rerouted(self, shard: Shard, count: int) -> None:
        self._monitor.rerouted.inc(count)
        if count and not shard.has_rerouted:
            shard.has_rerouted = True
            advice = "key events by customer id and use the murmur2 partitioner"
            logs.warning("events_on_wrong_partition", partition=shard.index, advice=advice)

    def _report(self) -> None:
        self._reported_at, monitor = time.monotonic(), self._monitor
        if self._cluster.count > 1:
            self._exchange.offer(self._sharing.time_posts(self._partitions))
        monitor.paused.set(self._exchange.orders.paused)
        monitor.record_state(self._partitions, self._learner, time.time())
        gauged = set()
        for intake in self._intakes.values():
            for source, place in enumerate(intake.places):
                if self._reader and (end := self._reader.known_end(place)) is not None:
                    unread = max(0, end - self._reader.position(place))
                    monitor.consumer_lag.labels(*place).set(unread + intake.held(source))
                    gauged.add(place)
        # Clearing the gauge first would let a scrape see no lag, and restart the alert's wait.
        for place in self._gauged - gauged:
            monitor.consumer_lag.remove(*place)
        self._gauged = gauged
