"""`liftstream run`: decide on a stream of events, from files, standard input or Kafka."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from engine.cli.options import ConfigPath, StatePath
from engine.errors import LiftstreamError


def run(
    config_path: ConfigPath,
    inputs: Annotated[
        list[Path] | None,
        typer.Option("--input", help="JSON Lines file, or - for standard input. Several are merged by time."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="File that decisions are appended to. Standard output by default.")
    ] = None,
    state: StatePath = None,
    live: Annotated[
        bool | None,
        typer.Option(
            "--live/--replay",
            help="Live, stale triggers get none and jobs run alongside. A replay is the default.",
            show_default=False,
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="At the end of a file, wait for more.")] = False,
    no_refine: Annotated[bool, typer.Option("--no-refine", help="Start no refinement jobs.")] = False,
) -> None:
    """Decide on events and learn from outcomes. Run again, it resumes. With no --input, it reads Kafka."""
    from engine.runtime.config_file import read_config

    config = read_config(config_path)
    if not inputs and config.kafka is not None:
        # Ignoring --state would start afresh, without the opt-outs and caps that the folder holds.
        if state is not None or output is not None or follow or live is False:
            raise LiftstreamError(
                "--state, --output, --follow and --replay are for files: add --input, or drop them for Kafka"
            )
        from engine.runtime.kafka.worker import run_kafka

        run_kafka(config, refine=not no_refine)
        return
    if not inputs and (sys.stdin is None or sys.stdin.isatty()):
        raise LiftstreamError("no events to read: give --input FILE, pipe them in, or configure [kafka]")
    if state is None:
        raise LiftstreamError("give --state DIR, the folder that keeps what is learned and where to resume")
    if follow and live is None:
        raise LiftstreamError(
            "with --follow, give --live if decisions lead to real sends, or else --replay, "
            "in which a trigger of any age can get a contact"
        )
    from engine.runtime.folder.run import FileRun, run_files

    files = inputs or [Path("-")], output or Path("-")
    run_files(config, FileRun(*files, state, bool(live), follow, not no_refine))
