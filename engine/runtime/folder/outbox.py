"""Commit, then emit: lines are stored with the step that made them, and only then written out.

A crash before the commit costs nothing, as the events are read again. After it, the next run compares the
output file with the stored lines and writes what is missing. Where that cannot be told (a pipe, or a file
that has since been moved), the lines go to `unconfirmed.jsonl`: a doubled send is worse than a missed one.
So do live decisions that have waited too long, as a stale send is worse too.
"""

import os
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from connectors.sinks import Ending, Sink, rewrite_lines
from engine.errors import LiftstreamError
from engine.runtime import logs
from engine.runtime.folder.erasure import Mentions
from engine.runtime.folder.store import Store

DEAD_LETTERS = "dead-letters.jsonl"
UNCONFIRMED = "unconfirmed.jsonl"
REMEMBERED_OUTPUTS = 100
# Enough for a restart. Any later, quiet hours may have begun or the customer may have opted out.
LONGEST_LIVE_DELAY_SECONDS = 300.0


@dataclass
class _Note:
    """Stored beside the staged lines, so that the next run can tell what became of them."""

    output: str | None = None  # the bytes of the output file's path, in hex; None for a pipe
    after: Ending = (0, "")  # how that file ended before the decisions
    dead_letters_after: Ending = (0, "")
    unsent: bool = False  # a pipe broke before any of the decisions entered it
    decided_at: float | None = None
    endings: dict[str, Ending] = field(default_factory=dict)  # how each recent output file was left


class Outbox:
    def __init__(self, store: Store, output: Sink | None) -> None:
        """Finish what the last run left undone. With no `output`, decisions never sent stay here."""
        self._store, self._output = store, output
        with store.reading():
            self._note = _Note(**store.value("outbox") or {})
            self._decisions, self._dead_letters = store.blob("decisions"), store.blob("dead letters")
            paused, decided_at = store.value("paused"), self._note.decided_at
        self._stale = decided_at is not None and (
            paused or time.time() > decided_at + LONGEST_LIVE_DELAY_SECONDS
        )
        self._recover()

    def stage(self, decisions: bytes, dead_letters: bytes, decided_at: float | None) -> None:
        """Call inside the step's transaction, and `deliver` after it. In a replay, `decided_at` is None."""
        self._note.decided_at = decided_at
        if self._output is not None:
            self._note.output, self._note.unsent = None, False
            if not self._output.is_stream:
                self._note.output = os.fsencode(self._output.path.resolve()).hex()
                self._note.after = self._output.ending()
        if dead_letters:
            with closing(Sink(self._store.folder / DEAD_LETTERS)) as sink:
                self._note.dead_letters_after = sink.ending()
        self._decisions, self._dead_letters = decisions, dead_letters
        self._save()

    def deliver(self) -> None:
        self._keep(DEAD_LETTERS, self._dead_letters)
        self._dead_letters = b""
        if self._output is None:
            return
        try:
            self._output.append(self._decisions)
        except OSError:
            if self._output.is_stream:
                self._hold_back_unsent(self._output.written)
            raise
        if self._output.is_stream:
            self.confirm()
        else:
            self._remember(self._output)

    def confirm(self) -> None:
        """Record that all was delivered. The next `stage` does so too, so a busy run need not."""
        if self._decisions and not self._note.unsent:
            self._decisions = b""
        elif not self._unconfirmed:
            return
        with self._store.writing():
            self._save()

    def forget(self, mentions: Mentions) -> None:
        """Remove people from the dead letters and from the decisions that are kept in the folder."""
        rewrite_lines(self._store.folder / DEAD_LETTERS, mentions.redact_dead_letter)
        rewrite_lines(self._store.folder / UNCONFIRMED, mentions.drop_decision)
        if self._note.unsent:
            lines = self._decisions.splitlines(keepends=True)
            self._decisions = b"".join(map(mentions.drop_decision, lines))
            with self._store.writing():
                self._save()

    def _recover(self) -> None:
        if self._dead_letters:
            with closing(Sink(self._store.folder / DEAD_LETTERS)) as sink:
                present = sink.progress_of(self._dead_letters, self._note.dead_letters_after)
                sink.append(self._dead_letters[present or 0 :])
            self._dead_letters = b""
        unsent = self._note.unsent
        in_doubt = bool(self._decisions) and not unsent and not self._finish_append()
        self._refuse_foreign_output()
        if in_doubt or (unsent and self._stale):
            self._set_aside(self._decisions)
        if self._stale or not unsent:
            self._decisions = b""
        with self._store.writing():
            self.stage(self._decisions, b"", self._note.decided_at)
        self.deliver()

    def _finish_append(self) -> bool:
        """Complete the interrupted write, in this run's output or else in the file that it was meant for."""
        if self._note.output is None:
            return False
        former = Path(os.fsdecode(bytes.fromhex(self._note.output)))
        if self._output is not None and not self._output.is_stream:
            if former == self._output.path.resolve():
                return self._finish_in(self._output)
            if self._output.ending()[0] and self._finish_in(self._output):
                return True
        if not former.is_file():
            return False
        with closing(Sink(former)) as sink:
            return self._finish_in(sink)

    def _finish_in(self, sink: Sink) -> bool:
        present = sink.progress_of(self._decisions, self._note.after)
        if present is None:
            return False
        end = len(self._decisions)
        if self._stale:
            # A line that was begun is finished, as it would otherwise garble the next.
            end = self._decisions.index(b"\n", present - 1) + 1 if present else 0
        sink.append(self._decisions[present:end])
        self._remember(sink)
        self._set_aside(self._decisions[end:])
        return True

    def _refuse_foreign_output(self) -> None:
        """Lines that this state does not know of mean that it is new or older than the output."""
        if self._output is None or self._output.is_stream:
            return
        ending = self._output.ending()
        if ending[0] and ending not in map(tuple, self._note.endings.values()):
            raise LiftstreamError(
                f"{self._output.path} does not end as the state in {self._store.folder} left it, so going on "
                "could repeat or garble decisions; use the matching --state, or name a new --output"
            )

    def _remember(self, sink: Sink) -> None:
        endings, name = self._note.endings, logs.printable(sink.path.resolve())
        endings.pop(name, None)
        self._note.endings = dict([*endings.items(), (name, sink.ending())][-REMEMBERED_OUTPUTS:])

    def _hold_back_unsent(self, written: int) -> None:
        """The pipe broke. Lines that never entered it can be sent next time; others may have been read."""
        whole = self._decisions.rfind(b"\n", 0, written) + 1
        self._set_aside(self._decisions[:whole])
        self._decisions, self._note.unsent = self._decisions[whole:], True
        with self._store.writing():
            self._save()

    def _set_aside(self, decisions: bytes) -> None:
        if decisions:
            self._keep(UNCONFIRMED, decisions)
            logs.warning(
                "decisions_unconfirmed",
                count=decisions.count(b"\n"),
                kept_in=str(self._store.folder / UNCONFIRMED),
            )

    def _keep(self, name: str, lines: bytes) -> None:
        if lines:
            with closing(Sink(self._store.folder / name)) as sink:
                sink.append(lines)

    def _save(self) -> None:
        self._store.put_value("outbox", self._note)
        self._store.put_blob("decisions", self._decisions)
        self._store.put_blob("dead letters", self._dead_letters)
        self._unconfirmed = bool(self._dead_letters)
