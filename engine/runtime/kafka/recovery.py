"""What a snapshot holds, and how a partition is rebuilt from one and the steps after it."""

from typing import Any

import orjson

from engine.core.config import Config
from engine.core.journal import replay
from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.core.schema import Schema
from engine.errors import ConfigError
from engine.runtime.config_file import load_with_salt, storable_source
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.journal import Saved


def snapshot_header(cluster: Cluster, config: Config) -> dict[str, Any]:
    """Steps can be replayed only under the config, and the order of inputs, that they were made with."""
    return {"config": storable_source(config), "inputs": cluster.settings.input_topics}


def snapshot_parts(partition: Partition, learner: Learner) -> list[bytes]:
    return [partition.to_bytes(), learner.hand_over(partition.index)]


def is_current(saved: Saved, cluster: Cluster, config: Config) -> bool:
    """Compared as text, because the order of actions and features matters to the journal."""
    header = snapshot_header(cluster, config)
    return orjson.dumps(header) == orjson.dumps({key: saved.snapshot.header[key] for key in header})


def stored_config(saved: Saved, config: Config) -> Config:
    """The config that wrote this state, with the salt that it leaves out."""
    return load_with_salt(saved.snapshot.header["config"], config.customers.salt)


def rebuild(cluster: Cluster, index: int, saved: Saved | None, schema: Schema, learner: Learner) -> Partition:
    """The partition as last committed, carried over to `schema`. Its experience goes to the learner."""
    inputs = len(cluster.settings.input_topics)
    if saved is None:
        return Partition(schema, index=index, count=cluster.count, inputs=inputs)
    if is_current(saved, cluster, schema.config):
        return replayed(saved, schema, learner)
    _check_inputs(saved.snapshot.header["inputs"], cluster.settings.input_topics)
    former_schema = Schema(stored_config(saved, schema.config))
    former_learner = Learner(former_schema)
    former = replayed(saved, former_schema, former_learner)
    learner.take_over(former_learner.hand_over(index))
    return Partition.from_bytes(schema, former.to_bytes(), inputs=inputs)


def _check_inputs(former: list[str], topics: list[str]) -> None:
    """Event time is kept by position, so a topic that moved would take another's."""
    for place, topic in enumerate(topics):
        if topic in former and former.index(topic) != place:
            raise ConfigError(f"kafka.input_topics was {former}; keep that order, and add topics at the end")


def replayed(saved: Saved, schema: Schema, learner: Learner) -> Partition:
    state, experience = saved.snapshot.parts
    partition = Partition.from_bytes(schema, state)
    learner.take_over(experience)
    for step in saved.steps:
        replay(partition, learner, step.parts[0])
    return partition
