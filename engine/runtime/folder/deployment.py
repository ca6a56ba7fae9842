"""Operator commands on a state folder. What only the worker may do is left for it as a request."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.core.config import Config
from engine.errors import LiftstreamError, StateError
from engine.runtime.config_file import load_with_salt
from engine.runtime.control import ModelHistory, Restored
from engine.runtime.folder.locks import RETRY_SECONDS, claim_folder, is_locked, take_lock
from engine.runtime.folder.store import Store
from engine.runtime.jobs import ModelRecord

if TYPE_CHECKING:
    from engine.runtime.control import Rows
    from engine.runtime.folder.state import State

LONGEST_WAIT_SECONDS = 600.0


class FolderDeployment:
    """A `Deployment`. With no `config`, it has the last run's, and the salt from the environment."""

    def __init__(self, folder: Path, config: Config | None) -> None:
        self._store = Store(folder)
        with self._store.reading():
            setting = self._store.value("setting")
        if setting is None:
            self._store.close()
            raise StateError(f"{folder} holds no state yet; `liftstream run` or `refine --table` makes it")
        self._last_config = load_with_salt(setting["config"], config.customers.salt if config else None)
        self.config = config or self._last_config

    def status(self) -> dict[str, Any]:
        with self._store.reading():
            figures, paused = self._store.value("figures"), self._store.value("paused")
            # A worker that is not yet serving the wanted bundle is about to.
            version = self._store.models().wanted
        running = is_locked(self._store.folder, "worker")
        return {"running": running, "paused": bool(paused), **figures, "model_version": version}

    def restore(self) -> Restored:
        state = self._state()
        return Restored([state.partition], state.learner)

    def knows(self, customer_id: str) -> bool:
        from engine.core.inspection import knows
        from engine.runtime.folder.state import State

        state = State(self._store, self._last_config)
        return knows(state.partition, state.learner, customer_id)

    def erase(self, customer_id: str) -> None:
        with self._store.writing():
            request = self._store.add_request("erase", customer_id.encode())
        self._see_through(request)

    def set_paused(self, paused: bool) -> None:
        with self._store.writing():
            self._store.put_value("paused", paused)

    def models(self) -> ModelHistory:
        with self._store.reading():
            return self._store.models()

    def pin(self, version: int | None) -> None:
        with self._store.writing():
            self._store.put_value("pinned", version)

    def refine(self, past: "Rows | None" = None) -> ModelRecord:
        from engine.core.rows import pack_rows
        from engine.runtime.folder.refiner import Refiner

        with closing(Refiner(self._store, live=False)) as refiner:
            if not refiner.claim():
                raise LiftstreamError("a refinement is already running on this state; try again when it ends")
            state = self._state()
            if past is not None:
                state.learner.warm(past)
            record = refiner.start(state, "manual" if past is None else "table").wait()
            kept = b"" if past is None or record.result == "failed" else pack_rows(state.schema, past)
            request = refiner.publish(record, kept)
        if request is not None:
            self._see_through(request)
        return record

    def close(self) -> None:
        self._store.close()

    def _state(self) -> "State":
        from engine.runtime.folder.state import State

        state = State(self._store, self.config)
        with self._store.reading():
            wanted = self._store.models().wanted
            bundle = self._store.bundle(wanted)
        if wanted != state.learner.model_version:
            state.serve(bundle)
        return state

    def _see_through(self, request: int) -> None:
        """Wait for the running worker to carry out a request, or with none running, stand in for it."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while self._is_waiting(request):
            if time.monotonic() > deadline:
                raise LiftstreamError(
                    "the engine has not answered yet; the request is stored, and will be done"
                )
            if lock := take_lock(self._store.folder, "worker"):
                try:
                    with lock:
                        _work_once(self._store, self._last_config)
                except StateError as error:
                    raise StateError(
                        f"{error}. The request is stored, for the next run to carry out"
                    ) from None
            else:
                time.sleep(RETRY_SECONDS)

    def _is_waiting(self, request: int) -> bool:
        with self._store.reading():
            return any(number == request for number, _, _ in self._store.requests())


def start_folder(folder: Path, config: Config) -> None:
    """Make an empty state for a warm start, unless the folder has one."""
    if not Store.exists_in(folder):
        with claim_folder(folder), closing(Store(folder)) as store:
            _work_once(store, config)


def _work_once(store: Store, config: Config) -> None:
    from engine.runtime.folder.worker import Worker
    from engine.runtime.metrics import Monitor

    worker = Worker(store, config, Monitor(config))
    worker.follow_orders()
    worker.finish()
