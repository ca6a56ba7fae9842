"""What operators and refinement jobs tell every worker: the pause, the pin, and the models."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import orjson

from engine.core.schedule import Schedule
from engine.errors import LiftstreamError
from engine.runtime.control import ModelHistory
from engine.runtime.jobs import ModelRecord
from engine.runtime.kafka.board import Board


class Control:
    """The control topic's names and formats. It shows the board as last read."""

    def __init__(self, board: Board) -> None:
        self.board = board

    @property
    def paused(self) -> bool:
        return bool(self._read("paused"))

    def set_paused(self, paused: bool) -> None:
        self.board.post({"paused": orjson.dumps(paused)})

    @property
    def schedule(self) -> Schedule:
        return Schedule(**self._read("schedule") or {})

    def set_schedule(self, schedule: Schedule) -> None:
        self.board.post({"schedule": orjson.dumps(asdict(schedule))})
        self.board.catch_up()

    def history(self) -> ModelHistory:
        values = self.board.values
        records = [ModelRecord(**orjson.loads(values[name])) for name in values if name.startswith("model/")]
        return ModelHistory(sorted(records, key=lambda record: record.version), self._read("pinned"))

    def bundle(self, version: int) -> bytes:
        """No bytes for version 0, which is the online learner on its own."""
        return self.board.values[f"bundle/{version}"] if version else b""

    def pin(self, version: int | None) -> None:
        self.board.post({"pinned": orjson.dumps(version)})

    def publish(self, record: ModelRecord) -> None:
        """Record a refinement, and forget the oldest ones. Catch up with the board first."""
        history = self.history()
        if record.version < history.next_version:
            raise LiftstreamError(f"another refinement published version {record.version} first")
        # Written in this order, a record never names a bundle that is not there.
        values: Mapping[str, bytes] = {
            **({f"bundle/{record.version}": record.bundle} if record.bundle else {}),
            f"model/{record.version}": orjson.dumps(record.summary()),
        }
        forgotten = [f"{kind}/{version}" for version in history.outdated for kind in ("model", "bundle")]
        self.board.post(values, forgotten)

    def _read(self, name: str) -> Any:
        return orjson.loads(self.board.values.get(name, b"null"))
