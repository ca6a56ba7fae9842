"""The one writer of a state folder: it commits steps, and carries out what operators have asked for.

The commit order, and what a crash at each point costs:

1. Decide, in memory. A crash loses nothing: the records are read again and decided the same.
2. Commit the journal step, the places in the inputs and the lines to emit, in one transaction.
3. Emit. After a crash the outbox writes whatever is missing, and nothing twice.

After any error the state in memory may be ahead of the folder's, so a worker that raised is never used again.
"""

import math
import time

from connectors.sinks import Sink
from engine.core.config import Config
from engine.core.events import Decoder
from engine.core.journal import pack_step
from engine.core.loop import advance
from engine.core.rows import unpack_rows
from engine.models.bundle import Bundle
from engine.runtime import logs
from engine.runtime.folder.erasure import Mentions
from engine.runtime.folder.inputs import Inputs, Lines
from engine.runtime.folder.outbox import DEAD_LETTERS, Outbox
from engine.runtime.folder.state import State
from engine.runtime.folder.store import Store
from engine.runtime.metrics import Monitor
from engine.runtime.records import dead_letter

# A scrub rewrites the whole database, so the erase events of this many seconds share one.
SCRUB_DELAY_SECONDS = 600.0
SCRUB_RETRY_SECONDS = 10.0
SECONDS_BETWEEN_WARNINGS = 60.0


class Worker:
    """The caller holds the worker's lock."""

    def __init__(
        self,
        store: Store,
        config: Config,
        monitor: Monitor,
        output: Sink | None = None,
        inputs: int | None = None,
    ) -> None:
        self._store, self._monitor = store, monitor
        self.state = State(store, config, inputs)
        self._decoder = Decoder(self.state.schema)
        self._outbox = Outbox(store, output)
        self._paused, self._scrub_at, self._warn_at = False, math.inf, 0.0
        self._seen_change: int | None = None
        self._coming: tuple[Bundle, bytes] | None = None
        self.events = self.decisions = self.dead_letters = self.duplicates = self.late = 0
        self.first_refusal = ""
        with store.writing():
            self.position: int = store.value("position") or 0
            if self.state.setting_changed:
                self.state.snapshot()

    def step(self, lines: Lines, inputs: Inputs, live: bool, started: float) -> None:
        """Decide on these records, commit, and emit. `started` is when reading them began."""
        state, parsed = self.state, lines.parsed
        sources = None if lines.inputs is None else [lines.inputs[origin] for origin in parsed.origins]
        batch = self._decoder.decode(parsed.events, inputs=sources, now=time.time() if live else None)
        step = advance(state.partition, state.learner, batch, paused=self._paused)
        refused = parsed.refused(batch.rejected)
        letters = [
            dead_letter(
                lines.records[at], why, input=inputs.members[lines.input_of(at)].name, line=lines.numbers[at]
            )
            for at, why in refused
        ]
        if step.erased:
            mentions = Mentions(step.erased)
            # Before the commit: after it, nothing would remember the ids to look for.
            self._outbox.forget(mentions)
            letters = list(map(mentions.redact_dead_letter, letters))
            self._scrub_at = min(self._scrub_at, time.monotonic() + SCRUB_DELAY_SECONDS)
        self.position += len(lines.records)
        with self._store.writing():
            state.record("step", pack_step(batch, step))
            inputs.save()
            self._store.put_value("position", self.position)
            self._outbox.stage(step.lines(), b"".join(letters), batch.now)
            if step.erased:
                self._store.add_request("scrub")
        self._outbox.deliver()

        self._monitor.record_step(batch, step, time.perf_counter() - started, len(parsed.rejected))
        self.events += len(parsed.events) - len(batch.rejected)
        self.decisions += len(step)
        self.duplicates += step.counts["duplicates"]
        self.late += step.counts["late"]
        self._count_dead_letters(refused)
        if state.snapshot_due:
            self._snapshot()

    def attend(self, live: bool) -> None:
        """Take up any new pause, pin, model or request. Cheap when there is none."""
        if (change := self._store.changed_by_others()) != self._seen_change:
            self.follow_orders(gradually=live and self._seen_change is not None)
            self._seen_change = change
        if self._coming and self.state.learner.approach(self._coming[0]):
            self._note_adoption(self._coming[1])
        if time.monotonic() >= self._scrub_at:
            self._scrub()

    def follow_orders(self, gradually: bool = False) -> None:
        """`gradually` leaves a new bundle for `attend` to take up between batches. A pin never waits."""
        with self._store.reading():
            self._paused = bool(self._store.value("paused"))
            requests, history = self._store.requests(), self._store.models()
            outdated = history.wanted != self.state.learner.model_version
            bundle = self._store.bundle(history.wanted) if outdated else b""
        self._monitor.paused.set(self._paused)
        for number, kind, data in requests:
            if kind == "erase":
                self._erase(number, data.decode())
            elif kind == "warm":
                self._warm(number, data)
            elif self._scrub_at == math.inf:
                self._scrub_at = 0.0
        self._coming = None
        if bundle and gradually and history.pinned is None:
            self._coming = Bundle.from_bytes(bundle), bundle
        elif outdated:
            self.state.serve(bundle)
            self._note_adoption(bundle)
        for record in history.records:
            if record.version == history.wanted:
                self._monitor.record_model(record.finished_at)

    def rest(self) -> None:
        """Call when there is nothing to read."""
        self._outbox.confirm()

    def finish(self) -> None:
        """Leave the folder with nothing to replay and nothing of anyone who was erased."""
        self._outbox.confirm()
        if self._scrub_at < math.inf:
            self._scrub()
        elif self.state.journal_bytes:
            self._snapshot()

    def _note_adoption(self, bundle: bytes) -> None:
        self._coming = None
        with self._store.writing():
            self.state.record("bundle", bundle)
        logs.info("model_adopted", version=self.state.learner.model_version, position=self.position)

    def _erase(self, request: int, customer_id: str) -> None:
        event = {
            "type": "erase",
            "id": f"@request {request}",
            "customer_id": customer_id,
            "time": time.time(),
        }
        batch = self._decoder.decode([event])
        step = advance(self.state.partition, self.state.learner, batch, paused=self._paused)
        self._outbox.forget(Mentions([customer_id]))
        with self._store.writing():
            self.state.record("step", pack_step(batch, step))
            self._store.add_request("scrub", replacing=request)
        self._scrub_at = 0.0

    def _warm(self, request: int, rows: bytes) -> None:
        self.state.learner.warm(unpack_rows(self.state.schema, rows))
        with self._store.writing():
            self.state.snapshot()
            self._store.drop_request(request)

    def _scrub(self) -> None:
        self._outbox.confirm()
        self._snapshot()
        if not self._store.scrub():
            logs.warning("scrub_postponed", cause="another process is reading the state")
            self._scrub_at = time.monotonic() + SCRUB_RETRY_SECONDS
            return
        with self._store.writing():
            for number, kind, _ in self._store.requests():
                if kind == "scrub":
                    self._store.drop_request(number)
        self._scrub_at = math.inf

    def _snapshot(self) -> None:
        with self._store.writing():
            self.state.snapshot()

    def _count_dead_letters(self, refused: list[tuple[int, str]]) -> None:
        if not refused:
            return
        self.dead_letters += len(refused)
        self.first_refusal = self.first_refusal or refused[0][1]
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + SECONDS_BETWEEN_WARNINGS
            logs.warning(
                "records_set_aside", so_far=self.dead_letters, see=str(self._store.folder / DEAD_LETTERS)
            )
