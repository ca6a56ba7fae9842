"""A stream of past events, replayed with its real delays into a log."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from engine.core.config import Config
from engine.core.schema import Schema
from engine.evaluate.errors import LogError
from engine.evaluate.logs.replay import PICKED, Replay
from engine.evaluate.logs.settled_log import SettledLog
from engine.evaluate.scoring.log import DOUBTFUL, Log
from engine.evaluate.scoring.overlap import Overlap
from engine.evaluate.scoring.scorecard import Progress
from engine.evaluate.tables import audit
from engine.evaluate.tables.events import BATCH_ROWS

# Gives the events from their start, in batches, each time that it is called.
Reader = Callable[[], Iterable[Sequence[Any]]]
MAX_REJECTED_SHARE = 0.05


class Stream:
    """Surveys the events, and refuses them if no trigger says what was done, and by what chance."""

    def __init__(self, read: Reader, name: str, randomized: bool) -> None:
        self._read, self.name, self._randomized = read, name, randomized
        self._logged: Counter[str] = Counter()
        self.unusable = 0
        for event in filter(_is_trigger, chain.from_iterable(read())):
            if self._is_usable(event):
                self._logged[str(event["logged_action"])] += 1
            else:
                self.unusable += 1
        self.triggers = self._logged.total()
        self.design = "randomized" if randomized else "logged"
        if not self.triggers + self.unusable:
            raise LogError(f"{name} holds no trigger; check the time range, and try `liftstream check` on it")
        if not self.triggers:
            raise LogError(
                f"no declared design: no trigger of {name} says what was done and by what chance. Give "
                "triggers a `logged_action` with `logged_probabilities` or `logged_propensity` (or add "
                "--randomized), or give the engine's --decisions"
            )

    def batches(self) -> Iterator[list[Any]]:
        """Without unusable triggers: the engine would take its own choice for what led to their outcomes."""
        shares = {
            "logged_probabilities": {name: count / self.triggers for name, count in self._logged.items()}
        }
        events = (
            event | shares if self._randomized and _is_trigger(event) else event
            for event in chain.from_iterable(self._read())
            if not _is_trigger(event) or self._is_usable(event)
        )
        # Small batches let a short stream have a frozen engine too.
        size = min(BATCH_ROWS, 1 + self.triggers // 20)
        return iter(lambda: list(islice(events, size)), [])

    def _is_usable(self, trigger: dict[str, Any]) -> bool:
        chances = trigger.get("logged_probabilities"), trigger.get("logged_propensity")
        return trigger.get("logged_action") is not None and (self._randomized or chances != (None, None))


def stream_log(
    stream: Stream, config: Config, segment: str | None, refine: bool, folder: Path, progress: Progress
) -> Log:
    replay = Replay(config, stream.triggers, refine)
    settled = SettledLog(replay.engine.schema, folder, stream.name, stream.design, segment)
    waiting: dict[int, tuple[int, ...]] = {}
    read, rejected, late, first_reason = 0, 0, 0, ""
    for events in stream.batches():
        progress("Replaying the events", replay.done)
        step, picks = replay.feed(events)
        waiting.update(zip(step.rows["position"].tolist(), picks.tolist(), strict=True))
        settled.append(
            step.settled, np.array(list(map(waiting.pop, step.settled["position"].tolist())), PICKED)
        )
        read, rejected, late = (
            read + len(events),
            rejected + len(step.batch.rejected),
            late + step.counts["late"],
        )
        first_reason = first_reason or next((reason for _, reason in step.batch.rejected), "")
    log = settled.finish(replay.engine.partition.labels)
    bad = f"{rejected:,} of {read:,} events were rejected; the first: {first_reason}"
    if rejected > MAX_REJECTED_SHARE * read:
        raise LogError(bad)
    if not log.rows:
        raise LogError(
            "no outcome window closes before the events end; add later events, shorten outcomes.window, or, "
            "if all outcomes are in, end with two heartbeats past the last window"
        )
    unfinished = len(replay.engine.partition.ledger)
    counted = {
        f"{bad}.": rejected,
        f"{stream.unusable:,} triggers with no logged action or chance were left out.": stream.unusable,
        f"{unfinished:,} decisions were left out, as their windows were still open at the end.": unfinished,
        f"{late:,} events came late, so outcomes may be missing. Sort the events by time.": late,
    }
    log.warnings += [warning for warning, count in counted.items() if count]
    if stream.design == "randomized":
        _audit_design(log, replay.engine.schema)
    replay.sign_off(log)
    return log


def _audit_design(log: Log, schema: Schema) -> None:
    rows = Overlap(log).sample
    names = [*schema.features, *schema.layout.x[len(schema.features) :], "time"]
    x = np.column_stack([rows["x"], rows["time"]])
    if places := audit.unbalanced(x, log.categorical, rows["action"], rows["propensity"]):
        log.design = DOUBTFUL
        log.warnings.append(
            f"The assignment is predicted by {audit.listed([names[place] for place in places])}, which "
            "should not be so if every action was drawn afresh. Log each trigger's own probabilities."
        )


def _is_trigger(event: object) -> bool:
    return isinstance(event, dict) and str(event.get("type")).strip().lower() == "trigger"
