"""`liftstream init` and `check`: from sample events to a config that fits them."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from engine.cli.options import ConfigPath
from engine.errors import LiftstreamError
from engine.runtime.logs import printable

if TYPE_CHECKING:
    from engine.core.config import Config
    from engine.runtime.samples import Findings

SHOWN = 10


def init(
    samples: Annotated[list[Path], typer.Argument(metavar="SAMPLE...", help="Files of your own events.")],
    triggers: Annotated[
        list[str] | None, typer.Option("--trigger", help="Name of an event to decide on. May be repeated.")
    ] = None,
    time_unit: Annotated[
        Literal["ns", "us", "ms", "s", "m", "h", "d"] | None, typer.Option(help="Unit of numeric times.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="A new file to write. Standard output by default.")
    ] = None,
) -> None:
    """Draft a commented config from sample events, with their features and a mapping."""
    from engine.runtime.records import parse_records
    from engine.runtime.samples import read_sample
    from engine.runtime.starter import draft_config

    parsed = parse_records([line for path in samples for line in read_sample(path).records], None, str)
    records = [record for record in parsed.events if isinstance(record, dict)]
    if not records:
        cause = f" ({parsed.rejected[0][1]})" if parsed.rejected else ""
        raise LiftstreamError(f"the sample holds no events{cause}; give JSON objects, one a line")
    draft = draft_config(records, triggers or [], time_unit)
    if output is None:
        print(draft, end="")
        return
    with output.open("x", encoding="utf-8") as file:
        file.write(draft)
    print(f"Wrote {printable(output)}. Confirm the lines marked CHECK, then run `liftstream check`.")


def check(
    config_path: ConfigPath,
    samples: Annotated[
        list[Path] | None, typer.Argument(metavar="[SAMPLE]...", help="Events to try the config on.")
    ] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option("--input", help="A sample, named as for `run`.")
    ] = None,
) -> None:
    """Validate a config, and show what it makes of sample events. Writes nothing; fails if any is refused."""
    from engine.runtime.config_file import read_config
    from engine.runtime.samples import examine, read_sample

    config = read_config(config_path)
    read = [read_sample(path) for path in [*(samples or ()), *(inputs or ())]]
    findings = examine(config, read)
    lines = [f"The config is valid. Actions: {', '.join(config.action_names)}."]
    if not config.customers.salt:
        lines.append("Note: LIFTSTREAM_SALT is not set, and a salt cannot be added after the first run.")
    lines += [
        f"Note: {sample.path} is indented JSON. `run` needs one record a line, as `jq -c` writes."
        for sample in read
        if sample.is_document
    ]
    print("\n".join(map(printable, [*lines, *(_account(config, findings) if read else ())])))
    if findings.refused:
        place, reason = findings.refused[0]
        raise LiftstreamError(f"{len(findings.refused):,} refused; the first is {place}: {reason}")
    if read and not findings.events:
        cause = "name them under [mapping.events]" if findings.records else "it is empty"
        raise LiftstreamError(f"the sample gave no events; {cause}")


def _account(config: "Config", findings: "Findings") -> Iterator[str]:
    yield f"Records read: {findings.records:,}"
    yield from (f"  {kind:12} {count:,}" for kind, count in sorted(findings.events.items()))
    if findings.ignored:
        yield f"  {'ignored':12} {findings.ignored:,}"
    if findings.repeated_ids:
        yield f"Events that repeat an earlier one's id, and would be dropped: {findings.repeated_ids:,}"
    if not findings.events["trigger"]:
        yield "Note: the sample has no trigger, so it would lead to no decision."
    if unseen := [name for name in config.features if name not in findings.features]:
        yield f"Declared features that no event has: {_some(unseen)}"
    if unused := [name for name, _ in findings.features.most_common() if name not in config.features]:
        yield f"Features that are not declared, and are ignored: {_some(unused)}"
    if findings.foreign_channels:
        yield f"Channels that the config does not name: {_some(sorted(findings.foreign_channels))}"
        yield "  An opt-out from one blocks every action. Mend the spelling, or see customers.other_channels."
    if findings.invalid_values:
        yield f"Feature values of the wrong type, read as missing: {findings.invalid_values:,}"
    yield from (f"Refused, {place}: {reason}" for place, reason in findings.refused[:SHOWN])


def _some(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return ", ".join(name[:60] for name in names[:SHOWN]) + more
