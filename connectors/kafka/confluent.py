"""The Kafka interface on confluent-kafka."""

import logging
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec
from uuid import UUID

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from connectors.kafka.deadline import Answer, within
from connectors.kafka.interface import BrokerError, Connection, Fetched, Place, Record, RefusedError

CLOSE_SECONDS = 5.0
_Arguments = ParamSpec("_Arguments")
_REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._INVALID_ARG,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        cause = error.args[0]
        raise (RefusedError if cause.code() in _REFUSALS else BrokerError)(cause.str()) from error


def _bounded(
    request: Callable[Concatenate["ConfluentClient", _Arguments], Answer],
) -> Callable[Concatenate["ConfluentClient", _Arguments], Answer]:
    """The library's own timeout gets the time to fire first, as its error names the cause."""

    @wraps(request)
    @_translated()
    def call(client: "ConfluentClient", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Answer:
        return within(2 * client._timeout, lambda: request(client, *args, **kwargs))

    return call


def _let_go(close: Callable[[], object]) -> None:
    """Closing or freeing a handle waits for the library's threads, with no timeout."""
    with suppress(BrokerError, KafkaException):
        within(CLOSE_SECONDS, close)


def _spelled(topic_id: Any) -> str:
    halves = topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits()
    return str(UUID(bytes=struct.pack(">qq", *halves)))


def _listed(offsets: Mapping[Place, int]) -> list[Any]:
    return [TopicPartition(*place, offset) for place, offset in offsets.items()]


class ConfluentReader:
    def __init__(self, consumer: Any, starts: Mapping[Place, int]) -> None:
        self._consumer, self._starts = consumer, dict(starts)
        consumer.assign(_listed(starts))

    @_translated()
    def poll(self, timeout: float, limit: int) -> dict[Place, Fetched]:
        # `consume` waits to fill its limit, so only the first record is waited for.
        first = self._consumer.poll(timeout)
        if first is None:
            return {}
        runs: dict[tuple[str, int], list[Any]] = {place: [] for place in self._starts}
        for message in (first, *self._consumer.consume(limit - 1, 0)):
            if error := message.error():
                raise KafkaException(error)
            runs[message.topic(), message.partition()].append(message)
        return {
            Place(*place): Fetched(
                [message.offset() for message in run],
                [message.key() for message in run],
                [message.value() or b"" for message in run],
            )
            for place, run in runs.items()
            if run
        }

    @_translated()
    def position(self, place: Place) -> int:
        offset: int = self._consumer.position([TopicPartition(*place)])[0].offset
        return max(offset, self._starts[place], 0)

    @_translated()
    def known_end(self, place: Place) -> int | None:
        end: int = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1]
        return end if end >= 0 else None

    @_translated()
    def set_paused(self, place: Place, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)([TopicPartition(*place)])

    def close(self) -> None:
        _let_go(self._consumer.close)


class ConfluentWriter:
    """Only `_producer` names the producer: a failed one that a traceback kept alive would go on fencing."""

    def __init__(self, producer: Any, timeout: float, group_metadata: object = None) -> None:
        self._producer, self._timeout, self._group_metadata = producer, timeout, group_metadata

    def fence(self) -> None:
        self._producer.init_transactions(self._timeout)

    @_translated()
    def write(
        self, records: Mapping[Place, Sequence[Record]], offsets: Mapping[Place, int] | None = None
    ) -> None:
        if self._group_metadata is None:
            self._deliver(records)
        else:
            # Sending offsets can outlast its timeout, for good, if a broker restarts at the wrong moment.
            within(self._timeout, lambda: self._transact(records, offsets))

    def _transact(
        self, records: Mapping[Place, Sequence[Record]], offsets: Mapping[Place, int] | None
    ) -> None:
        self._producer.begin_transaction()
        for (topic, partition), run in records.items():
            for key, value in run:
                self._producer.produce(topic, value, key, partition)
        if offsets:
            self._producer.send_offsets_to_transaction(_listed(offsets), self._group_metadata, self._timeout)
        self._producer.commit_transaction(self._timeout)

    def _deliver(self, records: Mapping[Place, Sequence[Record]]) -> None:
        results: list[Any] = []
        for (topic, partition), run in records.items():
            for key, value in run:
                self._producer.produce(topic, value, key, partition, lambda error, _: results.append(error))
        if self._producer.flush(self._timeout):
            raise BrokerError("the brokers did not take the records in time")
        for error in filter(None, results):
            raise KafkaException(error)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        _let_go(lambda: delattr(self, "_producer"))


class ConfluentMember:
    def __init__(self, consumer: Any, topic: str) -> None:
        self._consumer = consumer
        self._partitions: frozenset[int] | None = None
        consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Any, assigned: list[Any]) -> None:
        consumer.assign([])
        self._partitions = frozenset(place.partition for place in assigned)

    def _revoked(self, consumer: Any, revoked: list[Any]) -> None:
        self._partitions = None

    @_translated()
    def poll(self) -> frozenset[int] | None:
        if (message := self._consumer.poll(0)) is not None and message.error():
            raise KafkaException(message.error())
        return self._partitions

    def close(self) -> None:
        _let_go(self._consumer.close)


class ConfluentClient:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._timeout = connection, connection.timeout
        self._admin = self._open(AdminClient, {"error_cb": self._raise_refusal})
        self._onlookers: dict[str, Any] = {}

    @staticmethod
    def _raise_refusal(error: Any) -> None:
        if error.code() in _REFUSALS:
            raise KafkaException(error)

    @_translated()
    def _open(self, kind: Any, tuning: Mapping[str, object]) -> Any:
        return kind(
            {
                "bootstrap.servers": self._connection.servers,
                "reconnect.backoff.max.ms": 2000,
                # A starting broker can leave topics out, and the library would believe it for five minutes.
                "topic.metadata.refresh.interval.ms": int(self._timeout * 1000),
                "allow.auto.create.topics": False,
                "logger": logging.getLogger("confluent_kafka"),
                "log_level": 2,  # Above this, every failed attempt to reconnect is a line.
                **tuning,
                **self._connection.settings,
            }
        )

    def _consumer(self, group: str, tuning: Mapping[str, object]) -> Any:
        return self._open(Consumer, {"group.id": group, "enable.auto.commit": False, **tuning})

    @contextmanager
    def _onlooker(self, group: str) -> Iterator[Any]:
        """A consumer that never joins. It serves one thread at a time, and is dropped after an error."""
        consumer = self._onlookers.pop(group, None)
        if consumer is None:
            consumer = self._consumer(group, {"isolation.level": "read_uncommitted"})
        yield consumer
        self._onlookers[group] = consumer

    def reader(self, starts: Mapping[Place, int]) -> ConfluentReader:
        tuning = {
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "queued.max.messages.kbytes": 16384,
            "fetch.queue.backoff.ms": 10,
        }
        # The library wants a group's name even for a consumer that never joins or commits.
        return ConfluentReader(self._consumer("liftstream-reader", tuning), starts)

    def _producer(self, tuning: Mapping[str, object]) -> Any:
        unbounded = {"queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 2**31 - 1}
        return self._open(Producer, {"enable.idempotence": True, **unbounded, **tuning})

    def writer(self) -> ConfluentWriter:
        return ConfluentWriter(self._producer({}), self._timeout)

    @_bounded
    def transactional_writer(self, name: str, group: str) -> ConfluentWriter:
        tuning = {
            "transactional.id": name,
            "transaction.timeout.ms": int(self._timeout * 1000),
            "delivery.report.only.error": True,
            # A transaction that starts while the previous one is being marked is refused at first.
            "retry.backoff.ms": 2,
        }
        with self._onlooker(group) as onlooker:
            group_metadata = onlooker.consumer_group_metadata()
        writer = ConfluentWriter(self._producer(tuning), self._timeout, group_metadata)
        try:
            writer.fence()
        except KafkaException:
            writer.close()
            raise
        return writer

    def member(self, group: str, topic: str) -> ConfluentMember:
        session_ms = int(self._connection.session_timeout * 1000)
        tuning = {"session.timeout.ms": session_ms, "heartbeat.interval.ms": min(1000, session_ms // 4)}
        return ConfluentMember(self._consumer(group, tuning), topic)

    @_bounded
    def partition_counts(self) -> dict[str, int]:
        try:
            topics = self._admin.list_topics(timeout=self._timeout).topics
        finally:
            self._admin.poll(0)  # A refused login is reported only through the error callback.
        return {name: len(topic.partitions) for name, topic in topics.items()}

    @_bounded
    def broker_count(self) -> int:
        return len(self._admin.list_topics(timeout=self._timeout).brokers)

    @_bounded
    def topic_ids(self, names: Iterable[str]) -> dict[str, str]:
        found = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=self._timeout)
        return {name: _spelled(future.result().topic_id) for name, future in found.items()}

    @_bounded
    def create_topic(self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]) -> None:
        topic = NewTopic(name, partitions, replicas, config=dict(settings))
        try:
            self._admin.create_topics([topic], request_timeout=self._timeout)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    @_bounded
    def topic_settings(self, name: str) -> dict[str, str]:
        resource = ConfigResource("topic", name)
        described = self._admin.describe_configs([resource], request_timeout=self._timeout)[resource]
        return {key: entry.value for key, entry in described.result().items()}

    def _find_leaders(self, places: Iterable[Place]) -> None:
        """After an election the library goes on asking in the old leader's name, until told to look again."""
        for topic in {place.topic for place in places}:
            self._admin.list_topics(topic, self._timeout)

    @_bounded
    def _offsets(self, places: list[Place], which: Any) -> dict[Place, int]:
        self._find_leaders(places)
        found = self._admin.list_offsets(
            {TopicPartition(*place): which for place in places},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._timeout,
        )
        return {Place(at.topic, at.partition): future.result().offset for at, future in found.items()}

    def first_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(list(places), OffsetSpec.earliest())

    def end_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(list(places), OffsetSpec.latest())

    @_bounded
    def group_offsets(self, group: str, places: Iterable[Place]) -> dict[Place, int]:
        # The admin client's call for this crashes the process if the group's coordinator is moving.
        with self._onlooker(group) as onlooker:
            listed = onlooker.committed([TopicPartition(*place) for place in places], self._timeout)
        for at in listed:
            if at.error:
                raise KafkaException(at.error)
        return {Place(at.topic, at.partition): at.offset for at in listed if at.offset >= 0}

    @_bounded
    def delete_before(self, place: Place, offset: int) -> None:
        self._find_leaders([place])
        deleted = self._admin.delete_records(_listed({place: offset}), request_timeout=self._timeout)
        for future in deleted.values():
            future.result()

    def close(self) -> None:
        _let_go(self._onlookers.clear)
        _let_go(lambda: delattr(self, "_admin"))
