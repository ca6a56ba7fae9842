"""The operator's commands on a Kafka deployment. They read its topics, so they need no running worker."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.core.config import Config
from engine.core.inspection import describe, knows
from engine.core.learner import Learner
from engine.core.schema import Schema
from engine.errors import LiftstreamError
from engine.models.bundle import Bundle
from engine.runtime.control import ModelHistory, Restored
from engine.runtime.jobs import Job, ModelRecord, job_request
from engine.runtime.kafka.board import Board
from engine.runtime.kafka.cluster import explained, open_cluster
from engine.runtime.kafka.control import Control
from engine.runtime.kafka.erasure import erase
from engine.runtime.kafka.journal import read_saved
from engine.runtime.kafka.placement import home
from engine.runtime.kafka.recovery import rebuild

if TYPE_CHECKING:
    from engine.runtime.control import Rows


class KafkaDeployment:
    def __init__(self, config: Config) -> None:
        self.config = config
        with ExitStack() as parts:
            self._cluster = parts.enter_context(open_cluster(config))
            if missing := self._cluster.inspect():
                raise LiftstreamError(
                    f"the topic {missing[0].name} does not exist; check [kafka], or run `liftstream topics`"
                )
            self._control = Control(parts.enter_context(closing(Board(self._cluster, self._cluster.control))))
            self._parts = parts.pop_all()

    def status(self) -> dict[str, Any]:
        restored = self.restore()
        return describe(restored.partitions, restored.learner) | {"paused": self._control.paused}

    def restore(self) -> Restored:
        with self._current() as control:
            data = control.bundle(control.history().wanted)
            return self._restore(Bundle.from_bytes(data) if data else None, range(self._cluster.count))

    def knows(self, customer_id: str) -> bool:
        with explained(self._cluster.settings):
            restored = self._restore(None, [home(customer_id, self._cluster.count)])
        return knows(restored.partitions[0], restored.learner, customer_id)

    def erase(self, customer_id: str) -> None:
        with explained(self._cluster.settings):
            erase(self._cluster, self.config, customer_id)

    def set_paused(self, paused: bool) -> None:
        with explained(self._cluster.settings):
            self._control.set_paused(paused)

    def models(self) -> ModelHistory:
        with self._current() as control:
            return control.history()

    def pin(self, version: int | None) -> None:
        with explained(self._cluster.settings):
            self._control.pin(version)

    def refine(self, past: "Rows | None" = None, cause: str = "manual") -> ModelRecord:
        version, learner = self.models().next_version, self.restore().learner
        if past is not None:
            learner.warm(past)
            cause = "table"
        rows = learner.experience.rows()
        rows = rows[np.argsort(rows["time"], kind="stable")]
        job = Job(job_request(self.config, learner, version, rows), cause)
        del learner, rows
        record = job.wait()
        with self._current() as control:
            control.publish(record)
        return record

    def close(self) -> None:
        self._parts.close()

    @contextmanager
    def _current(self) -> Iterator[Control]:
        with explained(self._cluster.settings):
            self._control.board.catch_up()
            yield self._control

    def _restore(self, bundle: Bundle | None, indexes: Iterable[int]) -> Restored:
        cluster, config = self._cluster, self.config
        # Experience is a ring, in which the last partitions must not push out the first. Unused room is free.
        roomy = config.experience.model_copy(update={"max_rows": config.experience.max_rows * cluster.count})
        on_cpu = config.refine.model_copy(update={"device": "cpu"})
        schema = Schema(config.model_copy(update={"experience": roomy, "refine": on_cpu}))
        learner = Learner(schema)
        learner.adopt(bundle)
        partitions = [
            rebuild(cluster, index, read_saved(cluster, index), schema, learner) for index in indexes
        ]
        return Restored(partitions, learner)
