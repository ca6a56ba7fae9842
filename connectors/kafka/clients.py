"""Chooses the client library, and places keys as Java's and kafka-python's producers do."""

from functools import lru_cache

from kafka.partitioner import murmur2

from connectors.kafka.interface import Client, Connection, RefusedError
from connectors.kafka.kafka_python import KafkaPythonClient


def connect(library: str, connection: Connection) -> Client:
    if library == "kafka-python":
        return KafkaPythonClient(connection)
    try:
        from connectors.kafka.confluent import ConfluentClient
    except ImportError:
        raise RefusedError("confluent-kafka is not installed; install the `confluent` extra") from None
    return ConfluentClient(connection)


@lru_cache(maxsize=1 << 17)
def key_hash(key: str) -> int:
    """A key's partition is this modulo the topic's partition count."""
    hashed: int = murmur2(key.encode())
    return hashed & 0x7FFFFFFF
