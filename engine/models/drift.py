"""Notices when customers stop responding as the model predicts, and says since when."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.models.arrays import Array

if TYPE_CHECKING:
    from river.drift import PageHinkley

ORDERS_A_READING = 40
MOST_READINGS = 400
# In standard deviations of a reading. The slack is about 7% of the orders: a policy that leads customers into
# new histories misfits by nearly that much, and the next refit mends it with no alarm.
SLACK, THRESHOLD = 0.45, 15.0


@dataclass
class DriftWatch:
    """Residuals are summed into readings that are standard normal while the model holds.

    One signal is the plain residual, and the other is the residual along the predicted uplift.
    """

    readings: list[list[float]] = field(default_factory=list)  # first time, then each signal
    partial: Array = field(default_factory=lambda: np.zeros(6))  # first time, orders, sums, squares

    def __post_init__(self) -> None:
        self._detectors: list[PageHinkley] = []

    def observe(self, time: Array, expected: Array, residual: Array, uplift: Array) -> float | None:
        """Take settled rows in order. Returns the event time at which a change began, if one shows."""
        signals = np.stack([residual, residual * uplift]).astype(float)
        terms = np.concatenate([np.abs(expected)[None], signals, signals**2])
        reading = (self.partial[1] + np.cumsum(terms[0], dtype=float)) // ORDERS_A_READING
        starts = [0, *(np.flatnonzero(np.diff(reading)) + 1)]
        for start, sums in zip(starts, np.add.reduceat(terms, starts, axis=1).T, strict=True):
            if self.partial[1] == 0:
                self.partial[0] = time[start]
            self.partial[1:] += sums
            if self.partial[1] >= ORDERS_A_READING and self._read():
                return self._restart()
        return None

    def to_tree(self) -> dict[str, Any]:
        return {"readings": self.readings, "partial": self.partial}

    def _read(self) -> bool:
        began, _, *sums = self.partial.tolist()
        self.partial[:] = 0
        if len(self.readings) >= MOST_READINGS:
            self.readings, self._detectors = self.readings[MOST_READINGS // 2 :], []
        self.readings.append([began, *(sums[i] / (sums[i + 2] ** 0.5 or 1) for i in range(2))])
        unread = self.readings[-1:]
        if not self._detectors:
            from river.drift import PageHinkley

            self._detectors = [PageHinkley(5, SLACK, THRESHOLD) for _ in range(2)]
            unread = self.readings
        for _, *signals in unread:
            for detector, signal in zip(self._detectors, signals, strict=True):
                detector.update(signal)
        return any(detector.drift_detected for detector in self._detectors)

    def _restart(self) -> float:
        """The likeliest start of the change: where the mean of the readings from there on stands out most."""
        readings = np.array(self.readings)[::-1]
        strength = (readings[:, 1:].cumsum(0) ** 2).sum(1) / np.arange(1, len(readings) + 1)
        self.readings, self._detectors = [], []
        return float(readings[strength.argmax(), 0])
