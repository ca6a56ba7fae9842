"""Options that several commands share, and the deployment that they name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import LiftstreamError

if TYPE_CHECKING:
    from engine.runtime.control import Deployment

ConfigPath = Annotated[Path, typer.Option("--config", help="The TOML config.", show_default=False)]
OptionalConfigPath = Annotated[
    Path | None, typer.Option("--config", help="The TOML config. With --state, the last run's by default.")
]
StatePath = Annotated[Path | None, typer.Option("--state", help="The state folder. Leave out on Kafka.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@contextmanager
def open_deployment(config_path: Path | None, state: Path | None) -> Iterator["Deployment"]:
    """The state folder if one is named, or else the config's Kafka deployment."""
    from engine.runtime.config_file import read_config

    config = read_config(config_path) if config_path else None
    deployment: Deployment
    if state is not None:
        from engine.runtime.folder.deployment import FolderDeployment

        deployment = FolderDeployment(state, config)
    elif config is not None and config.kafka is not None:
        from engine.runtime.kafka.deployment import KafkaDeployment

        deployment = KafkaDeployment(config)
    else:
        raise LiftstreamError("name a deployment: give --state DIR, or a --config that has a [kafka] table")
    with closing(deployment):
        yield deployment
