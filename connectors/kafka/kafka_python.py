"""The Kafka interface on kafka-python."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from traceback import walk_tb
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, OffsetSpec

from connectors.kafka.deadline import within
from connectors.kafka.interface import (
    EARLIEST,
    NO_TOPIC_ID,
    BrokerError,
    Connection,
    Fetched,
    Place,
    Record,
    RefusedError,
)

MEMBER_POLL_MS = 250
_KINDS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)
_REFUSALS = (
    errors.AuthorizationError,
    errors.KafkaConfigurationError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedCodecError,
    errors.UnsupportedSaslMechanismError,
)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise RefusedError(str(error)) from error
    except (errors.KafkaError, OSError) as error:
        raise BrokerError(str(error) or type(error).__name__) from error


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    """A failed first connection raises a bare timeout, and its cause goes only to the library's log."""
    logger, heard = logging.getLogger("kafka"), BufferingHandler(capacity=100_000)
    logger.addHandler(heard)
    logger.propagate = False
    try:
        yield
    except BrokerError:
        causes = [arg for record in heard.buffer for arg in record.args or () if isinstance(arg, Exception)]
        if refusal := next((cause for cause in causes if isinstance(cause, _REFUSALS)), None):
            raise RefusedError(str(refusal)) from refusal
        # A broker hangs up right after refusing a login, and the library may notice the hang-up first.
        frames = [frame for cause in causes for frame, _ in walk_tb(cause.__traceback__)]
        if any(frame.f_code.co_name == "_sasl_authenticate" for frame in frames):
            raise RefusedError("the broker closed the connection during authentication") from None
        if causes:
            raise BrokerError(str(causes[0])) from causes[0]
        raise
    finally:
        logger.propagate = True
        logger.removeHandler(heard)


class KafkaPythonReader:
    def __init__(self, consumer: Any, starts: Mapping[Place, int]) -> None:
        self._consumer = consumer
        consumer.assign([TopicPartition(*place) for place in starts])
        for place, offset in starts.items():
            if offset != EARLIEST:
                consumer.seek(TopicPartition(*place), offset)

    @_translated()
    def poll(self, timeout: float, limit: int) -> dict[Place, Fetched]:
        return {
            Place(*place): Fetched(
                [record.offset for record in records],
                [record.key for record in records],
                [record.value or b"" for record in records],
            )
            for place, records in self._consumer.poll(timeout * 1000, limit).items()
        }

    @_translated()
    def position(self, place: Place) -> int:
        return self._consumer.position(TopicPartition(*place), timeout_ms=0) or 0

    def known_end(self, place: Place) -> int | None:
        end: int | None = self._consumer.highwater(TopicPartition(*place))
        return end

    def set_paused(self, place: Place, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)(TopicPartition(*place))

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)


class KafkaPythonWriter:
    def __init__(self, producer: Any, timeout: float, group: str | None = None) -> None:
        self._producer, self._timeout, self._group = producer, timeout, group

    @_translated()
    def write(
        self, records: Mapping[Place, Sequence[Record]], offsets: Mapping[Place, int] | None = None
    ) -> None:
        if self._group is None:
            self._deliver(records)
        else:
            within(self._timeout, lambda: self._transact(records, offsets))

    def _transact(
        self, records: Mapping[Place, Sequence[Record]], offsets: Mapping[Place, int] | None
    ) -> None:
        self._producer.begin_transaction()
        # Deliveries are checked first. After a failed one the library may bump its epoch, which aborts
        # the transaction, and then report a commit that was already waiting as a success.
        self._deliver(records)
        if offsets:
            self._producer.send_offsets_to_transaction(
                {TopicPartition(*place): OffsetAndMetadata(at, "", -1) for place, at in offsets.items()},
                self._group,
            )
        self._producer.commit_transaction()

    def _deliver(self, records: Mapping[Place, Sequence[Record]]) -> None:
        send = self._producer.send
        try:
            deliveries = [
                send(topic, value, key, None, partition)
                for (topic, partition), run in records.items()
                for key, value in run
            ]
        except ValueError as error:  # The topic has gained a partition that this producer has not heard of.
            raise BrokerError(str(error)) from error
        self._producer.flush(self._timeout)
        for delivery in deliveries:
            if not delivery.succeeded():
                delivery.get(self._timeout)

    def close(self) -> None:
        try:
            self._producer.close(timeout=1)
        except errors.KafkaError:
            # `close` gives up when it cannot flush, and would leave the sender retrying for ever.
            self._producer._sender.force_close()
            self._producer._closed = True


class KafkaPythonMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """It polls in a thread, as the library throws away a join that ends between two polls and joins again."""

    def __init__(self, consumer: Any, topic: str) -> None:
        self._consumer = consumer
        self._partitions: frozenset[int] | None = None
        consumer.subscribe([topic], listener=self)
        self._thread, self._leaving = ThreadPoolExecutor(1, "member"), False
        self._polling = self._thread.submit(self._poll_until_assigned)

    def _poll_until_assigned(self) -> None:
        self._consumer.poll(MEMBER_POLL_MS)
        while self._partitions is None and not self._leaving:
            self._consumer.poll(MEMBER_POLL_MS)

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._consumer.pause(*assigned)
        self._partitions = frozenset(place.partition for place in assigned)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._partitions = None
        # A join begun for new metadata is forgotten if a poll ends during it, and the member is left unheard.
        self._consumer._coordinator.request_rejoin()

    on_partitions_lost = on_partitions_revoked

    @_translated()
    def poll(self) -> frozenset[int] | None:
        # Polls start from here, so that a worker whose loop hangs loses its seat.
        if (last := self._polling).done():
            self._polling = self._thread.submit(self._poll_until_assigned)
            last.result()
        return self._partitions

    def close(self) -> None:
        self._leaving = True
        self._thread.shutdown()
        self._consumer.close(timeout_ms=5000)


class KafkaPythonClient:
    def __init__(self, connection: Connection) -> None:
        for key in connection.settings:
            if not any(key in kind.DEFAULT_CONFIG for kind in _KINDS):
                raise RefusedError(f"kafka-python has no setting {key!r}")
        self._connection = connection
        self._timeout_ms = int(connection.timeout * 1000)
        with _naming_the_cause():
            self._admin = self._open(KafkaAdminClient)

    @_translated()
    def _open(self, kind: Any, **tuning: object) -> Any:
        settings = {
            "bootstrap_servers": self._connection.servers,
            "bootstrap_timeout_ms": self._timeout_ms,
            "request_timeout_ms": self._timeout_ms,
            "reconnect_backoff_max_ms": 2000,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            **tuning,
            **self._connection.settings,
        }
        try:
            return kind(**{key: value for key, value in settings.items() if key in kind.DEFAULT_CONFIG})
        except (ValueError, TypeError, RuntimeError, FileNotFoundError) as error:
            raise RefusedError(str(error)) from error

    def reader(self, starts: Mapping[Place, int]) -> KafkaPythonReader:
        consumer = self._open(
            KafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            max_partition_fetch_bytes=4 << 20,
        )
        return KafkaPythonReader(consumer, starts)

    def _producer(self, **tuning: object) -> Any:
        # Each write ends in a flush, so lingering only fills batches. The short back-off is for the
        # routine refusal of a transaction that starts while the previous one is being marked.
        return self._open(
            KafkaProducer,
            linger_ms=100,
            batch_size=1 << 19,
            retry_backoff_ms=5,
            max_block_ms=self._timeout_ms,
            **tuning,
        )

    def writer(self) -> KafkaPythonWriter:
        return KafkaPythonWriter(self._producer(), self._connection.timeout)

    @_translated()
    def transactional_writer(self, name: str, group: str) -> KafkaPythonWriter:
        producer = self._producer(transactional_id=name, transaction_timeout_ms=self._timeout_ms)
        writer = KafkaPythonWriter(producer, self._connection.timeout, group)
        try:
            producer.init_transactions()
        except errors.KafkaError:
            writer.close()
            raise
        return writer

    @_translated()
    def member(self, group: str, topic: str) -> KafkaPythonMember:
        session_ms = int(self._connection.session_timeout * 1000)
        consumer = self._open(
            KafkaConsumer,
            group_id=group,
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
        )
        # A leader that has no metadata yet assigns nothing to anyone.
        within(self._connection.timeout, lambda: consumer.partitions_for_topic(topic))
        return KafkaPythonMember(consumer, topic)

    @_translated()
    def partition_counts(self) -> dict[str, int]:
        return {topic["name"]: len(topic["partitions"]) for topic in self._admin.describe_topics()}

    @_translated()
    def broker_count(self) -> int:
        return len(self._admin.describe_cluster()["brokers"])

    @_translated()
    def topic_ids(self, names: Iterable[str]) -> dict[str, str]:
        topics = self._admin.describe_topics(list(names))
        for topic in topics:
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])(topic["name"])
        return {topic["name"]: str(topic.get("topic_id") or NO_TOPIC_ID) for topic in topics}

    @_translated()
    def create_topic(self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]) -> None:
        topic = {"num_partitions": partitions, "replication_factor": replicas, "configs": dict(settings)}
        try:
            self._admin.create_topics({name: topic})
        except errors.TopicAlreadyExistsError:
            return

    @_translated()
    def topic_settings(self, name: str) -> dict[str, str]:
        described = self._admin.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")
        if not described["topic"][name]:  # The library drops the broker's error code.
            raise BrokerError(f"topic {name} shows no settings: it is gone, or DescribeConfigs is denied")
        return {key: entry["value"] for key, entry in described["topic"][name].items()}

    @_translated()
    def _offsets(self, places: Iterable[Place], which: Any) -> dict[Place, int]:
        found = self._admin.list_partition_offsets({TopicPartition(*place): which for place in places})
        return {Place(*place): entry.offset for place, entry in found.items()}

    def first_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(places, OffsetSpec.EARLIEST)

    def end_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(places, OffsetSpec.LATEST)

    @_translated()
    def group_offsets(self, group: str, places: Iterable[Place]) -> dict[Place, int]:
        # The library would go on asking the first coordinator that it found, even after a move.
        self._admin._manager.cluster._coordinators.clear()
        found = self._admin.list_group_offsets({group: [TopicPartition(*place) for place in places]})[group]
        return {Place(*place): entry.offset for place, entry in found.items() if entry.offset >= 0}

    @_translated()
    def delete_before(self, place: Place, offset: int) -> None:
        self._admin.delete_records({TopicPartition(*place): offset})

    def close(self) -> None:
        self._admin.close()
