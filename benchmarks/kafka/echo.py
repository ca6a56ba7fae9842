"""The floor for latency: copies records to the decisions topic in transactions, and does nothing else."""

import sys
from pathlib import Path

from connectors.kafka.interface import Place
from engine.runtime.config_file import read_config
from engine.runtime.kafka.cluster import open_cluster


def main(config_path: str) -> None:
    with open_cluster(read_config(Path(config_path))) as cluster:
        cluster.inspect()
        client, settings = cluster.client, cluster.settings
        reader = client.reader({Place(settings.input_topics[0], index): 0 for index in range(cluster.count)})
        writer = client.transactional_writer(settings.group, settings.group)
        while True:
            if runs := reader.poll(0.1, 10_000):
                copies = {
                    Place(settings.decisions_topic, place.partition): [
                        *zip(run.keys, run.values, strict=True)
                    ]
                    for place, run in runs.items()
                }
                writer.write(copies, {place: run.offsets[-1] + 1 for place, run in runs.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
