"""One partition in its owner's hands: it turns records into a step, and the step into one transaction."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from connectors.kafka.interface import Fetched, Place, Record
from engine.core.events import Decoder, EventBatch
from engine.core.journal import pack_step
from engine.core.learner import Learner
from engine.core.loop import advance
from engine.core.schema import Schema
from engine.core.step import Step
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.intake import Taken
from engine.runtime.kafka.journal import Journal, Saved
from engine.runtime.kafka.placement import homes
from engine.runtime.kafka.quiet import stand_ins
from engine.runtime.kafka.recovery import is_current, rebuild, snapshot_header, snapshot_parts
from engine.runtime.kafka.routing import Router

# Erased people leave the state topic with the next snapshot. Snapshots for that cause are this far apart.
ERASURE_SNAPSHOT_SECONDS = 2.0
ERASURE_SECONDS_PER_BYTE = 1e-7
IDLE_SECONDS = 0.2


@dataclass(frozen=True)
class Work:
    """A step that has changed the state in memory, and the records that will make it count."""

    batch: EventBatch
    step: Step
    records: dict[Place, list[Record]]
    offsets: dict[str, int]
    unreadable: int
    rerouted: int


class Shard:
    """After any error from `commit` or `save`, close it: its state may be ahead of its journal."""

    def __init__(
        self, cluster: Cluster, journal: Journal, saved: Saved | None, schema: Schema, learner: Learner
    ) -> None:
        self.index, self.journal = journal.index, journal
        self._cluster, self._schema, self._learner = cluster, schema, learner
        self.partition = rebuild(cluster, self.index, saved, schema, learner)
        self.router = Router(cluster, self.index)
        self.inbox = cluster.inbox(self.index)
        self._unrecorded = saved is None or not is_current(saved, cluster, schema.config)
        self._holds_erased = saved is not None and saved.holds_erased
        self._saved_at = self._stepped_at = 0.0
        self.has_rerouted = False

    def decide(
        self,
        decoder: Decoder,
        taken: Taken,
        inbox: Fetched | None,
        borrowed: Mapping[int, float],
        paused: bool,
    ) -> Work:
        """`borrowed` gives, by input, the time that a quiet one takes from its topic."""
        routed = self.router.route(inbox, taken)
        for source, reached in borrowed.items():
            for event in stand_ins(reached):
                routed.add(event, source)
        batch = decoder.decode(routed.events, routed.inputs, time.time())
        step = advance(self.partition, self._learner, batch, paused=paused)
        self._holds_erased |= bool(step.erased)

        records = {**self._decisions(step), **routed.forwarded}
        if letters := self.router.dead_letters(taken, routed, batch.rejected):
            records[self._cluster.spread(self._cluster.settings.dead_letters, self.index)] = letters
        last = dict(zip(taken.sources, taken.offsets, strict=True))
        offsets = {self.router.places[source].topic: offset + 1 for source, offset in last.items()}
        if inbox:
            offsets[self.inbox.topic] = inbox.offsets[-1] + 1
        rerouted = sum(map(len, routed.forwarded.values()))
        return Work(batch, step, records, offsets, len(routed.rejected), rerouted)

    def commit(self, work: Work) -> None:
        block = pack_step(work.batch, work.step)
        self.journal.commit(block, bool(work.step.erased), work.records, work.offsets)
        self._stepped_at = time.monotonic()

    def save(self) -> None:
        """Start a snapshot if one is due, and write more of one that no steps are carrying."""
        now = time.monotonic()
        rest = max(ERASURE_SNAPSHOT_SECONDS, ERASURE_SECONDS_PER_BYTE * self.journal.snapshot_bytes)
        purge = self._holds_erased and now - self._saved_at > rest
        if not self.journal.saving and (self._unrecorded or purge or self.journal.snapshot_due):
            header = snapshot_header(self._cluster, self._schema.config)
            self.journal.start_snapshot(header, snapshot_parts(self.partition, self._learner))
            self._holds_erased, self._saved_at = False, now
        if self._unrecorded:
            # A new partition, or one under a new config, has nothing yet that a step could be replayed on.
            self.journal.finish_snapshot()
            self._unrecorded = False
        elif now - self._stepped_at > IDLE_SECONDS:
            self.journal.continue_snapshot()

    def close(self) -> None:
        self._learner.release(self.index)
        self.journal.close()

    def _decisions(self, step: Step) -> dict[Place, list[Record]]:
        topic = self._cluster.settings.decisions_topic
        count, customers = self._cluster.existing[topic], step.customer_ids
        records: list[Record] = list(zip(map(str.encode, customers), step.lines().splitlines(), strict=True))
        if count in (1, self._cluster.count):
            return {self._cluster.spread(topic, self.index): records}
        placed = defaultdict(list)
        for partition, record in zip(homes(customers, count).tolist(), records, strict=True):
            placed[partition].append(record)
        return {Place(topic, partition): run for partition, run in placed.items()}
