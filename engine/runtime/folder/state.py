"""The engine's state as a folder keeps it: a snapshot, and a journal of the steps and bundles since."""

from dataclasses import dataclass
from typing import Any

import orjson

from engine.core.config import Config
from engine.core.inspection import describe
from engine.core.journal import replay
from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.core.schema import Schema
from engine.errors import StateError
from engine.models.bundle import Bundle
from engine.runtime.config_file import load_with_salt, storable_source
from engine.runtime.folder.store import EntryKind, Store

# A snapshot is due when the journal outweighs the last one, so a restart takes time in step with the state.
LEAST_BYTES_BETWEEN_SNAPSHOTS = 128 << 20
# However small a step is, replaying it costs about as much as a step of this many bytes.
LEAST_ENTRY_BYTES = 32 << 10


@dataclass(frozen=True)
class _Saved:
    setting: dict[str, Any]
    partition: bytes
    learner: bytes
    journal: list[tuple[EntryKind, bytes]]


class State:
    """What was last committed, carried over to `config`. Methods that store need `store.writing()`."""

    def __init__(self, store: Store, config: Config, inputs: int | None = None) -> None:
        """`inputs` is how many files or pipes will be read; None keeps the number of the last run."""
        self._store, self.schema = store, Schema(config)
        with store.reading():
            snapshot = store.blob("partition"), store.blob("learner")
            saved = _Saved(store.value("setting"), *snapshot, list(store.journal()))
        count = inputs or (saved.setting["inputs"] if saved.setting else 1)
        self._setting = orjson.loads(orjson.dumps({"config": storable_source(config), "inputs": count}))
        # Compared as text, because the order of actions and features matters to the journal.
        self.setting_changed = orjson.dumps(self._setting) != orjson.dumps(saved.setting)
        self._snapshot_bytes = len(saved.partition) + len(saved.learner)
        self.journal_bytes = sum(_weight(data) for _, data in saved.journal)
        if not saved.setting and not saved.partition:
            self.partition, self.learner = Partition(self.schema, inputs=count), Learner(self.schema)
            return
        if not saved.setting:
            raise store.damaged("its config is missing")
        try:
            self._restore(saved, count)
        except StateError as error:
            raise StateError(f"state folder {store.folder}: {error}") from None

    @property
    def snapshot_due(self) -> bool:
        return self.journal_bytes > max(2 * self._snapshot_bytes, LEAST_BYTES_BETWEEN_SNAPSHOTS)

    def serve(self, bundle: bytes) -> None:
        """Adopt a bundle, in memory only. No bytes means the online learner on its own."""
        self.learner.adopt(Bundle.from_bytes(bundle) if bundle else None)

    def record(self, kind: EntryKind, data: bytes) -> None:
        """Journal a change that has been made in memory."""
        self._store.append(kind, data)
        self.journal_bytes += _weight(data)
        self._store_figures()

    def snapshot(self) -> None:
        self._store.clear_journal()
        self.journal_bytes = 0
        self._snapshot_bytes = self._put("partition", self.partition) + self._put("learner", self.learner)
        self._store.put_value("setting", self._setting)
        self._store_figures()

    def _put(self, name: str, part: Partition | Learner) -> int:
        """Store a part, and give its size. Its bytes are freed before the next part's are made."""
        data = part.to_bytes()
        self._store.put_blob(name, data)
        return len(data)

    def _restore(self, saved: _Saved, inputs: int) -> None:
        former = self.schema
        if self.setting_changed:
            former = Schema(load_with_salt(saved.setting["config"], self.schema.config.customers.salt))
        self.partition = Partition.from_bytes(former, saved.partition)
        self.learner = Learner.from_bytes(former, saved.learner)
        for kind, data in saved.journal:
            if kind == "step":
                replay(self.partition, self.learner, data)
            else:
                self.serve(data)
        if self.setting_changed:
            self.partition = Partition.from_bytes(self.schema, self.partition.to_bytes(), inputs=inputs)
            self.learner = Learner.from_bytes(self.schema, self.learner.to_bytes())

    def _store_figures(self) -> None:
        """For `status`, which then needs to restore nothing."""
        self._store.put_value("figures", describe([self.partition], self.learner))


def _weight(entry: bytes) -> int:
    return max(len(entry), LEAST_ENTRY_BYTES)
