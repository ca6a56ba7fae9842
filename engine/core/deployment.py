"""Configuration of where the engine runs. The loop itself reads none of it."""

from pydantic import Field

from engine.core.settings import Section


class Kafka(Section):
    bootstrap_servers: str = "127.0.0.1:9092"
    group: str = "liftstream"
    input_topics: list[str] = Field(["events"], min_length=1)
    decisions_topic: str = "decisions"


class Metrics(Section):
    port: int | None = Field(None, ge=0, le=65535)
    host: str = "127.0.0.1"
