"""Erases a customer from a Kafka deployment, through their partition's owner or in the absence of one."""

import time
from collections.abc import Callable
from contextlib import closing

import orjson

from engine.core.config import Config
from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.loop import advance
from engine.core.schema import Schema
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.journal import Journal
from engine.runtime.kafka.placement import home
from engine.runtime.kafka.recovery import replayed, snapshot_parts, stored_config

OWNER_PATIENCE_SECONDS = 5.0
# An owner that has taken the request is left to finish, which with a large state takes a while.
SNAPSHOT_PATIENCE_SECONDS = 300.0


def erase(cluster: Cluster, config: Config, customer_id: str) -> None:
    """Return once the state topic holds a snapshot without the customer, and nothing before it."""
    inbox = cluster.inbox(home(customer_id, cluster.count))
    event = {
        "type": "erase",
        "id": f"erase-{time.time_ns()}",
        "customer_id": customer_id,
        "time": time.time(),
    }
    with closing(cluster.client.writer()) as writer:
        writer.write({inbox: [(None, orjson.dumps(event))]})
    end = cluster.client.end_offsets([inbox])[inbox]

    def taken() -> bool:
        return cluster.client.group_offsets(cluster.settings.group, [inbox]).get(inbox, 0) >= end

    def purged() -> bool:
        """The owner trims its inbox only after the snapshot that follows an erasure."""
        return cluster.client.first_offsets([inbox])[inbox] >= end

    if not (_comes_true(taken, OWNER_PATIENCE_SECONDS) and _comes_true(purged, SNAPSHOT_PATIENCE_SECONDS)):
        _erase_as_owner(cluster, config, inbox.partition, event)


def _comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(0.1)
    return False


def _erase_as_owner(cluster: Cluster, config: Config, index: int, event: dict[str, object]) -> None:
    """A worker that was only slow is fenced by this, and restores the result."""
    with closing(Journal(cluster, index)) as journal:
        if (saved := journal.restore()) is None:
            return
        # The stored config is kept: this command's may be a draft that would drop actions or features.
        schema = Schema(stored_config(saved, config))
        learner = Learner(schema)
        partition = replayed(saved, schema, learner)
        advance(partition, learner, Decoder(schema).decode([event]))
        journal.start_snapshot(saved.snapshot.header, snapshot_parts(partition, learner))
        journal.finish_snapshot()
