"""A deployment's connection and topics: which it needs, creating them, and checking them."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from connectors.kafka.clients import connect
from connectors.kafka.interface import BrokerError, Client, Connection, Place, RefusedError
from engine.core.config import Config
from engine.core.deployment import Kafka
from engine.errors import ConfigError, LiftstreamError

# The engine trims the state topic itself, once a snapshot has made the records before it needless.
KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
COMPACTED = {"cleanup.policy": "compact"}
# Kafka compacts and deletes only closed segments, so short ones bound both disk and start-up time.
SHORT_SEGMENTS = {"segment.ms": "600000", "segment.bytes": str(64 << 20)}
# Kafka's own default is one replica, however many brokers there are.
REPLICAS = 3
ON_A_MAJORITY = {"min.insync.replicas": "2"}


@dataclass(frozen=True)
class Topic:
    name: str
    holds: str
    partitions: int | None
    """None where any count will do."""
    settings: dict[str, str]


class Cluster:
    """Call `inspect` or `prepare` first: they find the partition count."""

    def __init__(self, settings: Kafka, client: Client) -> None:
        self.settings, self.client = settings, client
        self.state_topic = f"{settings.group}.state"
        self.inbox_topic = f"{settings.group}.inbox"
        self.control = Place(f"{settings.group}.control", 0)
        self.statistics = Place(f"{settings.group}.statistics", 0)
        self.consumed = [*settings.input_topics, self.inbox_topic]
        self.existing: dict[str, int] = {}
        self.topic_ids: dict[str, str] = {}
        """Of the consumed topics. It is replaced and never changed."""

    @property
    def count(self) -> int:
        """The deployment's partitions. Customers are placed by it, so it is fixed once state exists."""
        known = (self.existing.get(name) for name in (self.state_topic, *self.settings.input_topics))
        return next(filter(None, known), self.settings.partitions or 1)

    def inbox(self, index: int) -> Place:
        return Place(self.inbox_topic, index)

    def spread(self, topic: str, index: int) -> Place:
        """Where partition `index` writes in a topic that may be of another size."""
        return Place(topic, index % self.existing[topic])

    def topics(self) -> list[Topic]:
        topics = [
            *(Topic(name, "events", self.count, {}) for name in self.settings.input_topics),
            Topic(self.settings.decisions_topic, "decisions", None, {}),
            Topic(self.settings.dead_letters, "records set aside", None, {}),
            Topic(self.state_topic, "snapshots and journal", self.count, KEPT),
            Topic(self.inbox_topic, "rerouted events, erasures", self.count, {}),
            Topic(self.control.topic, "models, pin and pause", 1, COMPACTED),
        ]
        if self.count > 1:
            topics.append(Topic(self.statistics.topic, "what partitions share", 1, COMPACTED))
        return topics

    def inspect(self) -> list[Topic]:
        """Refuse topics that would lose state or misplace customers, and return those that are missing."""
        # A broker that is starting may leave out a topic, or its partitions, while the loop relies on them.
        counts = self.client.partition_counts()
        self.existing = self.existing | {name: count for name, count in counts.items() if count}
        if self.settings.partitions not in (None, self.count):
            raise ConfigError(
                f"kafka.partitions = {self.settings.partitions}, but the topics have {self.count}; "
                "remove the key, or name new topics and a new group"
            )
        for topic in self.topics():
            if topic.name in self.existing:
                self._check(topic)
        if missing := [topic for topic in self.topics() if topic.name not in self.existing]:
            return missing
        self.topic_ids = self.client.topic_ids(self.consumed)
        return []

    def prepare(self) -> list[Topic]:
        """Create the missing topics and return them."""
        if not (missing := self.inspect()):
            return []
        replicas = min(REPLICAS, self.client.broker_count())
        durable = ON_A_MAJORITY if replicas == REPLICAS else {}
        for topic in missing:
            settings = topic.settings and topic.settings | SHORT_SEGMENTS
            self.client.create_topic(topic.name, topic.partitions or self.count, replicas, settings | durable)
        deadline = time.monotonic() + self.settings.timeout
        while time.monotonic() < deadline:
            with suppress(BrokerError):  # Each broker hears of a new topic in its own time.
                if not self.inspect():
                    return missing
            time.sleep(0.1)
        if self.inspect():
            raise BrokerError("the new topics did not appear")
        return missing

    def _check(self, topic: Topic) -> None:
        if topic.partitions not in (None, self.existing[topic.name]):
            raise LiftstreamError(
                f"topic {topic.name} has {self.existing[topic.name]} partitions, not {topic.partitions}: "
                "inputs and state must match, and their count cannot change; use topics of one size"
            )
        actual = self.client.topic_settings(topic.name) if topic.settings else {}
        for key, wanted in topic.settings.items():
            if actual[key] != wanted:
                raise LiftstreamError(
                    f"topic {topic.name} has {key}={actual[key]}, which would lose state; set it to {wanted}"
                )


@contextmanager
def open_cluster(config: Config) -> Iterator[Cluster]:
    """Connect for the length of a block. A Kafka error that escapes the block becomes one line."""
    settings = config.kafka
    if settings is None:
        raise ConfigError("the config has no [kafka] table; add one")
    connection = Connection(
        settings.bootstrap_servers, settings.settings, settings.timeout, settings.session_timeout
    )
    with explained(settings), closing(connect(settings.client, connection)) as client:
        yield Cluster(settings, client)


@contextmanager
def explained(settings: Kafka) -> Iterator[None]:
    servers = settings.bootstrap_servers
    try:
        yield
    except RefusedError as error:
        raise LiftstreamError(f"cannot use Kafka at {servers}: {error}; check [kafka] and its ACLs") from None
    except BrokerError as error:
        raise LiftstreamError(
            f"no answer from Kafka at {servers}: {error}; check that it runs, and [kafka.settings]"
        ) from None
