"""`liftstream topics`: create or check the Kafka topics that a deployment needs."""

from typing import Annotated

import typer

from engine.cli.options import ConfigPath
from engine.errors import LiftstreamError


def topics(
    config_path: ConfigPath,
    check: Annotated[bool, typer.Option("--check", help="Create nothing; fail if any is missing.")] = False,
) -> None:
    """Create the Kafka topics that are missing, and check those that exist."""
    from engine.runtime.config_file import read_config
    from engine.runtime.kafka.cluster import open_cluster

    with open_cluster(read_config(config_path)) as cluster:
        missing = cluster.inspect() if check else cluster.prepare()
    width = max(len(topic.name) for topic in cluster.topics())
    for topic in cluster.topics():
        state = "ok" if topic not in missing else "missing" if check else "created"
        partitions = cluster.existing.get(topic.name, topic.partitions or cluster.count)
        settings = "".join(f" {key}={value}" for key, value in topic.settings.items())
        print(f"{topic.name:{width}}  {state:7}  {topic.holds:25}  partitions={partitions}{settings}")
    if check and missing:
        raise LiftstreamError(f"{len(missing)} topics are missing; run again without --check to create them")
