"""What the engine relies on, shown for both client libraries against Apache Kafka."""

from contextlib import closing, suppress

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from connectors.kafka.clients import connect
from connectors.kafka.interface import EARLIEST, BrokerError, Connection, Place, RefusedError
from engine.runtime.kafka.chunks import read_until
from engine.runtime.kafka.placement import homes
from tests.support.broker import PASSWORD, USER
from tests.support.waiting import wait_until


@pytest.fixture
def place(client, name):
    client.create_topic(name, 2, 1, {})
    wait_until(lambda: name in client.partition_counts())
    return Place(name, 1)


def values_in(client, place):
    end = client.end_offsets([place])[place]
    with closing(client.reader({place: EARLIEST})) as reader:
        return [value for run in read_until(reader, place, end, 20) for value in run.values]


def test_records_and_offsets_commit_together_and_a_fenced_writer_commits_nothing(client, place, name):
    with closing(client.transactional_writer(name, name)) as old:
        old.write({place: [(b"k", b"first"), (b"k", None)]}, {place: 7})
        with closing(client.transactional_writer(name, name)) as new:
            with pytest.raises(BrokerError):
                old.write({place: [(b"k", b"zombie")]}, {place: 99})
            assert client.group_offsets(name, [place, Place(name, 0)]) == {place: 7}
            new.write({place: [(b"k", b"second")]})
    assert values_in(client, place) == [b"first", b"", b"second"]


def test_a_new_writer_aborts_the_transaction_that_its_predecessor_left_open(broker, client, place, name):
    killed = Producer({"bootstrap.servers": broker.servers, "transactional.id": name})
    killed.init_transactions(20)
    killed.begin_transaction()
    killed.produce(place.topic, b"half done", partition=place.partition)
    killed.flush(20)
    assert client.end_offsets([place]) == {place: 1}
    with closing(client.transactional_writer(name, name)):
        assert values_in(client, place) == []


def test_reading_from_the_start_skips_deleted_records(client, place):
    with closing(client.writer()) as writer:
        writer.write({place: [(None, b"%d" % number) for number in range(5)]})
    client.delete_before(place, 3)
    assert client.first_offsets([place]) == {place: 3}
    assert values_in(client, place) == [b"3", b"4"]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compressed_records_are_read(broker, client, place, codec):
    producer = Producer({"bootstrap.servers": broker.servers, "compression.type": codec})
    producer.produce(place.topic, b"compressible " * 100, partition=place.partition)
    producer.flush(20)
    assert values_in(client, place) == [b"compressible " * 100]


def test_a_record_over_its_topics_limit_fails_its_transaction(client, name):
    client.create_topic(name, 1, 1, {"max.message.bytes": "1000"})
    wait_until(lambda: name in client.partition_counts())
    with closing(client.transactional_writer(name, name)) as writer, pytest.raises(BrokerError):
        writer.write({Place(name, 0): [(None, bytes(2000))]}, {Place(name, 0): 1})


def test_a_partition_newer_than_its_writer_costs_at_most_a_new_writer(broker, client, place, name):
    admin, added = AdminClient({"bootstrap.servers": broker.servers}), Place(name, 2)
    with closing(client.writer()) as writer:
        writer.write({place: [(None, b"old")]})
        admin.create_partitions([NewPartitions(name, 3)])[name].result()
        wait_until(lambda: client.partition_counts()[name] == 3)
        with suppress(BrokerError):
            writer.write({added: [(None, b"new")]})
    with closing(client.writer()) as writer:
        writer.write({added: [(None, b"again")]})
    assert values_in(client, added)[-1] == b"again"


def test_the_settings_of_an_unknown_topic_are_an_error(client, name):
    with pytest.raises(BrokerError):
        client.topic_settings(name)


@pytest.mark.parametrize("library", ["kafka-python"])
def test_a_change_of_library_is_not_taken_for_a_change_of_topic(broker, client, place, name):
    with closing(connect("confluent-kafka", Connection(broker.servers))) as other:
        assert other.topic_ids([name]) == client.topic_ids([name])


def test_members_share_the_partitions_and_a_leaver_hands_its_own_over(client, place, name):
    with closing(client.member(name, name)) as stays:
        with closing(client.member(name, name)) as leaves:
            wait_until(lambda: {stays.poll(), leaves.poll()} == {frozenset({0}), frozenset({1})})
        wait_until(lambda: stays.poll() == {0, 1})


def secure_connection(broker, library, password, timeout=20):
    common = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}
    if library == "kafka-python":
        settings = {key.replace(".", "_"): value for key, value in common.items()}
        settings |= {"sasl_plain_username": USER, "sasl_plain_password": password}
        settings["ssl_cafile"] = str(broker.certificate)
    else:
        settings = common | {"sasl.username": USER, "sasl.password": password}
        settings["ssl.ca.location"] = str(broker.certificate)
    return Connection(broker.secure_servers, settings, timeout)


def test_tls_and_sasl_settings_reach_every_kind_of_connection(broker, library, place, name):
    with closing(connect(library, secure_connection(broker, library, PASSWORD))) as secure:
        with closing(secure.transactional_writer(name, name)) as writer:
            writer.write({place: [(None, b"private")]})
        assert values_in(secure, place) == [b"private"]


def test_a_wrong_password_is_refused_and_never_logged(broker, library, caplog):
    connection = secure_connection(broker, library, "not-the-password", timeout=3)
    with pytest.raises(RefusedError, match=r"(?i)authentication") as refusal:
        connect(library, connection).partition_counts()
    assert "not-the-password" not in f"{refusal.value} {connection} {caplog.text}"


def test_an_unknown_setting_is_refused_by_name(broker, library):
    with pytest.raises(RefusedError, match="colour"):
        connect(library, Connection(broker.servers, {"colour": "red"}))


def test_keys_are_placed_as_a_java_compatible_producer_places_them(broker, name):
    with closing(connect("kafka-python", Connection(broker.servers))) as client:
        client.create_topic(name, 7, 1, {})
    producer = Producer({"bootstrap.servers": broker.servers, "partitioner": "murmur2_random"})
    placed = {}

    def note(error, message):
        placed[message.key().decode()] = message.partition()

    keys = ["Zoë", "顧客", *(f"c{number}" + "é" * (number % 11) for number in range(200))]
    for key in keys:
        producer.produce(name, b"", key, on_delivery=note)
    producer.flush(20)
    assert placed == dict(zip(keys, homes(keys, 7), strict=True))
