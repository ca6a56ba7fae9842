"""`liftstream run` on files and pipes: read, step, refine, until the inputs end or a signal asks to stop."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from connectors.files import STANDARD_STREAM
from connectors.sinks import Sink
from engine.core.config import Config
from engine.errors import LiftstreamError
from engine.runtime import logs
from engine.runtime.folder.inputs import Input, Inputs
from engine.runtime.folder.locks import claim_folder
from engine.runtime.folder.outbox import DEAD_LETTERS
from engine.runtime.folder.refiner import Refiner, next_check
from engine.runtime.folder.store import Store
from engine.runtime.folder.worker import Worker
from engine.runtime.metrics import Monitor, watermark_delay
from engine.runtime.stopping import StopRequest, stop_on_signals
from engine.runtime.tuning import tuned_for_batches

BATCH_RECORDS = 8192
IDLE_SECONDS = 0.05
SECONDS_BETWEEN_REVIEWS = 1.0


@dataclass(frozen=True)
class FileRun:
    inputs: list[Path]
    output: Path
    state: Path
    live: bool = False
    follow: bool = False
    refine: bool = True


def run_files(config: Config, run: FileRun) -> None:
    _refuse_overlap(run)
    monitor = Monitor(config)
    with ExitStack() as stack:
        # Inputs first, so that a mistyped name leaves no state folder behind.
        members = [stack.enter_context(closing(Input(path))) for path in run.inputs]
        stack.enter_context(claim_folder(run.state))
        stack.enter_context(monitor.serving())
        store = stack.enter_context(closing(Store(run.state)))
        output = stack.enter_context(closing(Sink(run.output)))
        stack.enter_context(tuned_for_batches())
        worker = Worker(store, config, monitor, output, len(members))
        inputs = Inputs(members, store, config.mapping, run.live)
        refiner = stack.enter_context(closing(Refiner(store, run.live)))
        _Loop(run, worker, inputs, refiner, monitor, stack.enter_context(stop_on_signals())).run()


@dataclass
class _Loop:
    options: FileRun
    worker: Worker
    inputs: Inputs
    refiner: Refiner
    monitor: Monitor
    stop: StopRequest
    review_at: float = 0.0
    held_open: bool = False

    def run(self) -> None:
        worker, live = self.worker, self.options.live
        waits_for_jobs = self.options.refine and not live
        # The last run may have been killed at a check, before its job had ended.
        check_at = next_check(max(worker.position - 1, 0))
        is_first_run = worker.position == 0
        self.monitor.health.ready = True
        while not self.stop:
            self._attend()
            if waits_for_jobs and worker.position == check_at:
                self._refine_and_wait()
                check_at = next_check(worker.position)
                continue
            room = check_at - worker.position if waits_for_jobs else BATCH_RECORDS
            started = time.perf_counter()
            lines = self.inputs.take(min(room, BATCH_RECORDS))
            if lines.records:
                worker.step(lines, self.inputs, live, started)
            elif self.inputs.ended(self.options.follow):
                self._wait_for_job()
                break
            else:
                worker.rest()
                self.inputs.wait(IDLE_SECONDS)
        self.monitor.health.ready = False
        worker.finish()
        self._report()
        if is_first_run and worker.dead_letters and not worker.events:
            raise LiftstreamError(
                f"not one record could be used (the first: {worker.first_refusal}). "
                "Try the file with `liftstream check`, then start again with a new --state"
            )

    def _attend(self) -> None:
        """All that must go on between batches, and also while idle or waiting for a job."""
        self.monitor.health.beat()
        self.worker.attend(self.options.live)
        if time.monotonic() < self.review_at:
            return
        self.review_at = time.monotonic() + SECONDS_BETWEEN_REVIEWS
        state, live = self.worker.state, self.options.live
        self.monitor.record_state([state.partition], state.learner, time.time() if live else None)
        for number, member in enumerate(self.inputs.members):
            self.monitor.file_lag.labels(number).set(member.reader.unread_bytes())
        self._watch_windows()
        if live and self.refiner.job:
            self._collect(wait_seconds=0.0)
        elif live and self.options.refine:
            self._start_if_due()

    def _watch_windows(self) -> None:
        partition = self.worker.state.partition
        delay = watermark_delay(partition, None)
        warned, self.held_open = self.held_open, delay > partition.schema.config.outcomes.window
        if self.held_open and not warned:
            logs.warning("windows_held_open", slowest_input_behind_seconds=round(delay))

    def _refine_and_wait(self) -> None:
        self.worker.rest()
        # A job started by hand goes first.
        while not self._start_if_due() and not self.stop:
            time.sleep(IDLE_SECONDS)
            self._attend()
        self._wait_for_job()

    def _start_if_due(self) -> bool:
        """False if a job is due and must wait for another process's."""
        cause = self.refiner.due(self.worker.state)
        if cause is None:
            return True
        if not self.refiner.claim():
            return False
        self.worker.follow_orders()
        self.refiner.start(self.worker.state, cause)
        self.monitor.refining.set(1)
        return True

    def _wait_for_job(self) -> None:
        while self.refiner.job and not self.stop:
            self._collect(IDLE_SECONDS)
            self._attend()

    def _collect(self, wait_seconds: float) -> None:
        if self.refiner.job and (record := self.refiner.job.poll(wait_seconds)):
            self.refiner.publish(record)
            self.monitor.refining.set(0)
            self.monitor.record_refinement(record)
            self.worker.follow_orders(gradually=self.options.live)

    def _report(self) -> None:
        self._watch_windows()
        for member in self.inputs.members:
            if member.reader.at_end and member.reader.holds_half_a_line:
                line = member.reader.bookmark.lines + 1
                logs.warning("unfinished_line_left_for_next_run", input=member.name, line=line)
        learner = self.worker.state.learner
        logs.info(
            "stopped" if self.stop else "finished",
            events=self.worker.events,
            decisions=self.worker.decisions,
            dead_letters=self.worker.dead_letters,
            duplicates=self.worker.duplicates,
            late=self.worker.late,
            learned_decisions=learner.learned,
            model_version=learner.model_version,
        )


def _refuse_overlap(run: FileRun) -> None:
    places = [path.resolve() for path in run.inputs]
    if len(set(places)) < len(places):
        raise LiftstreamError("the same --input is given twice")
    if (dead_letters := run.state / DEAD_LETTERS).resolve() in (*places, run.output.resolve()):
        raise LiftstreamError(
            f"the engine itself writes {dead_letters}; to retry a record, append it to your input, corrected"
        )
    if run.output != STANDARD_STREAM and run.output.is_file() and run.output.resolve() in places:
        raise LiftstreamError(f"{run.output} is both an --input and the --output; name another output")
