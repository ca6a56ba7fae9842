"""Chooses the client library."""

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
