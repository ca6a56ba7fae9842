"""The partitions that a worker holds: taking them over as the group assigns them, and letting them go."""

import time
from concurrent.futures import Executor, Future

from connectors.kafka.interface import BrokerError
from engine.core.learner import Learner
from engine.core.schema import Schema
from engine.runtime import logs
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.journal import Journal, Saved
from engine.runtime.kafka.shard import Shard
from engine.runtime.metrics import Monitor

# Long enough for a fenced worker to hear from the group before it fences the rightful owner in turn.
RETRY_SECONDS = 1.5


class Holdings:
    """The group only suggests owners. Safety comes from fencing, so a stale assignment costs time alone."""

    def __init__(
        self, cluster: Cluster, schema: Schema, learner: Learner, pool: Executor, monitor: Monitor
    ) -> None:
        self.shards: dict[int, Shard] = {}
        self._cluster, self._schema, self._learner = cluster, schema, learner
        self._pool, self._monitor = pool, monitor
        self._member = cluster.client.member(cluster.settings.group, cluster.state_topic)
        self._assigned: frozenset[int] | None = None
        self._opening: dict[int, Future[tuple[Journal, Saved | None]]] = {}
        self._retry_at: dict[int, float] = {}

    @property
    def complete(self) -> bool:
        return self._assigned == self.shards.keys()

    def follow_group(self) -> None:
        """Partitions are fenced and read in the background. During a rebalance, those held carry on."""
        assigned = self._member.poll()
        if assigned is None:
            return
        if assigned != self._assigned:
            self._assigned = assigned
            self._monitor.rebalances.inc()
            logs.info("partitions_assigned", partitions=sorted(assigned))
        for index, shard in list(self.shards.items()):
            if index not in assigned or shard.journal.topic_ids != self._cluster.topic_ids:
                self.shards.pop(index).close()
        for index in assigned - self.shards.keys() - self._opening.keys():
            if time.monotonic() >= self._retry_at.get(index, 0.0):
                self._opening[index] = self._pool.submit(self._open, index)
        for index in [index for index, opening in self._opening.items() if opening.done()]:
            try:
                journal, saved = self._opening.pop(index).result()
            except BrokerError as error:
                self.fail(index, error)
                continue
            if index not in assigned:
                journal.close()
                continue
            self.shards[index] = Shard(self._cluster, journal, saved, self._schema, self._learner)
            self._monitor.health.beat()
            logs.info("partition_restored", partition=index, steps=len(saved.steps) if saved else 0)

    def fail(self, index: int, error: BrokerError) -> None:
        """Forget the partition's state. If it is still assigned here, it is restored from its journal."""
        logs.warning("partition_failed", partition=index, error=str(error))
        self._monitor.partition_failures.inc()
        if index in self.shards:
            self.shards.pop(index).close()
        self._retry_at[index] = time.monotonic() + RETRY_SECONDS

    def close(self) -> None:
        for opening in self._opening.values():
            if not opening.cancel() and not opening.exception():
                opening.result()[0].close()
        for shard in self.shards.values():
            shard.journal.close()
        self._member.close()

    def _open(self, index: int) -> tuple[Journal, Saved | None]:
        journal = Journal(self._cluster, index)
        try:
            saved = journal.restore()
            self._settle_offsets(journal)
        except BaseException:
            journal.close()
            raise
        return journal, saved

    def _settle_offsets(self, journal: Journal) -> None:
        """Start each place at a record that exists, and say so where that is not the next one due."""
        places = journal.consumed
        firsts, ends = self._cluster.client.first_offsets(places), self._cluster.client.end_offsets(places)
        for place in places:
            due = journal.offsets.get(place.topic, firsts[place])
            if not firsts[place] <= due <= ends[place]:
                logs.error("input_records_deleted", **place._asdict(), due=due, resumed_at=firsts[place])
                due = firsts[place]
            journal.offsets[place.topic] = due
