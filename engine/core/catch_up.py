"""Learns past experience on a new model's basis, a slice at a time, so that decisions need not wait."""

from collections.abc import Mapping

import numpy as np

from engine.core.experience import Experience
from engine.core.lessons import ROWS_A_LESSON, lessons_in
from engine.core.rows import selected
from engine.core.schema import Schema
from engine.models.arrays import Array
from engine.models.bundle import Model
from engine.models.statistics import Statistics


class CatchUp:
    """`cut` gives, by partition, the event time up to which the model's bundle has the rows already."""

    def __init__(self, schema: Schema, model: Model, cut: Mapping[str, float], changed_at: float) -> None:
        self.model, self.statistics = model, dict[int, Statistics]()
        self._schema, self._cut, self._changed_at = schema, cut, changed_at
        self._read = self._written = 0

    def advance(self, experience: Experience) -> bool:
        """Learn a slice, and as many rows again as have settled since the last call. True once level."""
        room = ROWS_A_LESSON + experience.written - (self._written or experience.written)
        self._written = experience.written
        while room > 0 and self._read < experience.written:
            rows, self._read = experience.following(self._read, ROWS_A_LESSON)
            room -= self.learn(rows)
        return self._read == experience.written

    def learn(self, rows: Array) -> int:
        """Returns how many of the rows were new to the model."""
        count = 0
        for index in np.unique(rows["partition"]).tolist():
            after = self._cut.get(str(index), -np.inf)
            unseen = selected(rows, (rows["partition"] == index) & (rows["time"] > after))
            for lesson in lessons_in(self._schema, self.model, unseen):
                self.of(index).learn(lesson, self._changed_at, self._schema.config.learning.half_life)
            count += len(unseen)
        return count

    def of(self, index: int) -> Statistics:
        if index not in self.statistics:
            self.statistics[index] = Statistics.empty(len(self._schema.actions), len(self.model.basis))
        return self.statistics[index]
