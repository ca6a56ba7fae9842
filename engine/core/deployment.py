"""Configuration of where the engine runs. The loop itself reads none of it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from engine.core.settings import PositiveDuration, Section

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$")]
# Exactly-once rests on these client settings, given here without their dots or underscores.
_RESERVED_SETTINGS = {
    "acks",
    "autooffsetreset",
    "bootstrapservers",
    "enableautocommit",
    "enableidempotence",
    "enablepartitioneof",
    "groupid",
    "isolationlevel",
    "metadatabrokerlist",
    "partitionassignmentstrategy",
    "transactionalid",
}


def _dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `sasl.username` as nested tables."""
    for key, value in table.items():
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _client_settings(table: object) -> object:
    if not isinstance(table, dict):
        return table
    settings = dict(_dotted(table))
    for key in settings:
        if key.replace(".", "").replace("_", "") in _RESERVED_SETTINGS:
            raise ValueError(f"the engine sets {key!r} itself; remove it")
    return settings


def _joined(servers: object) -> object:
    return ",".join(map(str, servers)) if isinstance(servers, list) else servers


class Kafka(Section):
    bootstrap_servers: Annotated[str, BeforeValidator(_joined)] = Field("127.0.0.1:9092", min_length=1)
    group: TopicName = "liftstream"
    input_topics: list[TopicName] = Field(["events"], min_length=1, max_length=32)
    decisions_topic: TopicName = "decisions"
    dead_letter_topic: TopicName | None = None
    partitions: int | None = Field(None, ge=1, le=1024)
    client: Literal["kafka-python", "confluent-kafka"] = "kafka-python"
    settings: Annotated[dict[str, Any], BeforeValidator(_client_settings)] = Field({}, repr=False)
    timeout: PositiveDuration = Field(30.0, ge=2, le=300)
    session_timeout: PositiveDuration = Field(20.0, ge=1, le=1800)
    quiet_after: PositiveDuration = 30.0

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_topic or f"{self.group}.dead-letters"

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        names = [*self.input_topics, self.decisions_topic, self.dead_letters]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the topic {name!r} is named twice; give each role its own")
        return self


class Metrics(Section):
    port: int | None = Field(None, ge=0, le=65535)
    host: str = "127.0.0.1"
