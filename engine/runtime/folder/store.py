"""The state folder's SQLite database: a snapshot, the journal since it, models, and small named values.

Everything is stored with a checksum. Readers see the last commit while the worker goes on writing.
"""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import orjson
from xxhash import xxh3_64_digest

from connectors.sinks import sync_folder
from engine.errors import StateError
from engine.runtime.control import ModelHistory
from engine.runtime.jobs import ModelRecord

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"Lift")
DATABASE = "state.sqlite"
# Written once the database exists, so that losing the database cannot pass for a first run.
MARKER = "LIFTSTREAM.txt"
# SQLite copies each value twice. The buffers for small pieces are reused, where large ones are mapped anew.
PIECE_BYTES = 1 << 20
KEPT_LOG_BYTES = 64 << 20
BUSY_SECONDS = 120.0

EntryKind = Literal["step", "bundle"]
# Work for whoever holds the worker's lock. An erasure becomes a scrub once the person is forgotten.
RequestKind = Literal["erase", "warm", "scrub"]

_TABLES = f"""
PRAGMA page_size = 32768;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE blobs (name TEXT, piece INTEGER, checksum BLOB, data BLOB, PRIMARY KEY (name, piece));
CREATE TABLE journal (id INTEGER PRIMARY KEY, kind TEXT, checksum BLOB, data BLOB);
CREATE TABLE models (version INTEGER PRIMARY KEY, checksum BLOB, data BLOB);
CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, checksum BLOB, data BLOB);
PRAGMA journal_mode = WAL;
"""
_ADVICE = {
    "SQLITE_FULL": "the disk is full; free some space and run again",
    "SQLITE_IOERR": "the disk is full or failing; mend that and run again",
    "SQLITE_READONLY": "it is read-only; allow writing to it",
    "SQLITE_CANTOPEN": "it cannot be opened for writing; check its permissions",
    "SQLITE_BUSY": "another process is keeping it busy; try again",
}
_DAMAGED = "it is damaged; restore the folder from a backup"


class Store:
    """Use the other methods inside `reading()` or `writing()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / DATABASE).exists():
            if self.exists_in(folder):
                raise self.damaged(f"{DATABASE} is missing")
            raise StateError(f"{folder} holds no state; `liftstream run` or `refine --table` creates it")
        with _explained(self.folder):
            self._db = sqlite3.connect(folder / DATABASE, timeout=BUSY_SECONDS, isolation_level=None)
            if self._pragma("application_id") != APPLICATION_ID:
                raise self.damaged(f"{DATABASE} is not Liftstream's, or was emptied")
            if (version := self._pragma("user_version")) > FORMAT_VERSION:
                raise StateError(
                    f"state folder {folder} has format {version}, newer than this release's "
                    f"{FORMAT_VERSION}; upgrade Liftstream"
                )
            # `scrub` removes deleted data when it matters, for less than zeroing every freed page would cost.
            for setting in (
                "synchronous = FULL",
                "secure_delete = OFF",
                f"journal_size_limit = {KEPT_LOG_BYTES}",
            ):
                self._pragma(setting)

    @staticmethod
    def exists_in(folder: Path) -> bool:
        return (folder / MARKER).exists()

    @staticmethod
    def create_if_new(folder: Path) -> None:
        """Make an empty database, whole or not at all. The caller holds the worker's lock."""
        if Store.exists_in(folder):
            return
        if not (folder / DATABASE).exists():
            draft = folder / f"{DATABASE}.new"
            draft.unlink(missing_ok=True)
            with _explained(folder), closing(sqlite3.connect(draft)) as database:
                database.executescript(_TABLES)
            draft.replace(folder / DATABASE)
            sync_folder(folder)
        (folder / MARKER).write_text("A Liftstream state folder. Copy, move or delete it only as a whole.\n")

    @contextmanager
    def reading(self) -> Iterator[None]:
        with _explained(self.folder), self._db:
            self._db.execute("BEGIN")
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction: on the disk when the block ends, or without any effect."""
        with _explained(self.folder), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def blob(self, name: str) -> bytes:
        """Empty if there is none."""
        pieces = self._db.execute("SELECT checksum, data FROM blobs WHERE name = ? ORDER BY piece", (name,))
        # `join` would hold every piece beside the whole.
        whole = io.BytesIO()
        whole.writelines(self._verified(*piece) for piece in pieces)
        return whole.getvalue()

    def put_blob(self, name: str, data: bytes) -> None:
        self._db.execute("DELETE FROM blobs WHERE name = ?", (name,))
        for piece, start in enumerate(range(0, len(data), PIECE_BYTES)):
            part = memoryview(data)[start : start + PIECE_BYTES]
            self._db.execute("INSERT INTO blobs VALUES (?, ?, ?, ?)", (name, piece, *_sealed(part)))

    def value(self, name: str) -> Any:
        """None if there is none."""
        return orjson.loads(self.blob(name) or b"null")

    def put_value(self, name: str, value: object) -> None:
        self.put_blob(name, orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY))

    def values(self, prefix: str) -> list[Any]:
        """Every value whose name starts with `prefix`, in order of name."""
        names = self._db.execute(
            "SELECT DISTINCT name FROM blobs WHERE name GLOB ? ORDER BY name", (f"{prefix}*",)
        )
        return [self.value(name) for (name,) in names.fetchall()]

    def journal(self) -> Iterator[tuple[EntryKind, bytes]]:
        for kind, *sealed in self._db.execute("SELECT kind, checksum, data FROM journal ORDER BY id"):
            yield kind, self._verified(*sealed)

    def append(self, kind: EntryKind, data: bytes) -> None:
        self._db.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", (kind, *_sealed(data)))

    def clear_journal(self) -> None:
        self._db.execute("DELETE FROM journal")

    def models(self) -> ModelHistory:
        rows = self._db.execute("SELECT checksum, data FROM models ORDER BY version")
        return ModelHistory(
            [ModelRecord(**orjson.loads(self._verified(*row))) for row in rows], self.value("pinned")
        )

    def add_model(self, record: ModelRecord) -> None:
        summary = orjson.dumps(record.summary())
        self._db.execute("INSERT INTO models VALUES (?, ?, ?)", (record.version, *_sealed(summary)))
        self.put_blob(f"bundle {record.version}", record.bundle)
        for version in self.models().outdated:
            self._db.execute("DELETE FROM models WHERE version = ?", (version,))
            self.put_blob(f"bundle {version}", b"")

    def bundle(self, version: int) -> bytes:
        """No bytes for version 0, which is the online learner on its own."""
        data = self.blob(f"bundle {version}")
        if version and not data:
            raise self.damaged(f"bundle {version} is missing")
        return data

    def requests(self) -> list[tuple[int, RequestKind, bytes]]:
        rows = self._db.execute("SELECT id, kind, checksum, data FROM requests ORDER BY id")
        return [(number, kind, self._verified(*sealed)) for number, kind, *sealed in rows]

    def add_request(self, kind: RequestKind, data: bytes = b"", replacing: int | None = None) -> int:
        added = self._db.execute(
            "REPLACE INTO requests VALUES (?, ?, ?, ?)", (replacing, kind, *_sealed(data))
        )
        return added.lastrowid or 0

    def drop_request(self, number: int) -> None:
        self._db.execute("DELETE FROM requests WHERE id = ?", (number,))

    def changed_by_others(self) -> int:
        """A number that changes whenever another process commits. Needs no transaction."""
        with _explained(self.folder):
            return self._pragma("data_version")

    def scrub(self) -> bool:
        """Rebuild the files so that no deleted byte is left. False if a reader kept the old log open."""
        with _explained(self.folder):
            self._db.execute("VACUUM")
            return not self._pragma("wal_checkpoint(TRUNCATE)")

    def damaged(self, finding: str) -> StateError:
        return StateError(f"state folder {self.folder}: {_DAMAGED} ({finding})")

    def close(self) -> None:
        self._db.close()

    def _pragma(self, statement: str) -> int:
        row = self._db.execute(f"PRAGMA {statement}").fetchone()
        return int(row[0]) if row else 0

    def _verified(self, checksum: object, data: object) -> bytes:
        if not isinstance(data, bytes) or xxh3_64_digest(data) != checksum:
            raise self.damaged("a checksum does not match")
        return data


def _sealed(data: bytes | memoryview) -> tuple[bytes, bytes | memoryview]:
    return xxh3_64_digest(data), data


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        family = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        raise StateError(f"state folder {folder}: {_ADVICE.get(family, _DAMAGED)} ({error})") from None
