"""The engine's settled decisions, from a replay or a deployment, as a log."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from engine.core.rows import propensity
from engine.core.schema import Schema
from engine.evaluate.errors import LogError
from engine.evaluate.scoring.log import MAX_LEVELS, MAX_SEGMENTS, OTHER_SEGMENT, Log, Prices, blank_rows
from engine.models.arrays import Array


class SettledLog:
    """Builds `log`. Results are split by the category `segment`, by default that of the lift report."""

    def __init__(self, schema: Schema, folder: Path, source: str, design: str, segment: str | None) -> None:
        config = schema.config
        if segment and segment not in config.categories:
            raise LogError(
                f"--segment {segment!r}: name a category feature of the config: {list(config.categories)}"
            )
        segment = segment or config.holdout.segment_by or next(iter(config.categories), None)
        self._levels: dict[int, dict[float, int]] = {
            schema.features.index(name): {} for name in config.categories
        }
        self._segment = schema.features.index(segment) if segment else None
        self.log = Log(
            folder=folder,
            source=source,
            design=design,
            outcome="revenue",
            actions=schema.actions,
            prices=Prices.of(config),
            categorical=list(self._levels),
            timed=True,
            seed=config.seed,
            segment_by=segment,
        )

    def append(self, settled: Array, picks: Array | None = None) -> None:
        rows = blank_rows(len(settled), len(self.log.actions), settled["x"].shape[1])
        for name in ("time", "customer", "action", "orders", "x", "uplift"):
            rows[name] = settled[name]
        rows["outcome"], rows["engine"] = settled["revenue"], settled["offered"]
        # A trigger that came after its own window may lack outcomes, so it is given no contrast.
        rows["propensity"] = np.where(settled["partial"], 1, propensity(settled))
        guessed = settled["filled"][:, None] & (settled["probabilities"] > 0)
        rows["probabilities"] = np.where(guessed, np.nan, settled["probabilities"])
        for column, levels in self._levels.items():
            rows["x"][:, column] = _numbered(rows["x"][:, column], levels)
        if self._segment is not None:
            rows["segment"] = np.fmin(rows["x"][:, self._segment], MAX_SEGMENTS)
        if picks is not None:
            rows[list(picks.dtype.names or ())] = picks
        self.log.append(rows)

    def finish(self, labels: Mapping[float, str]) -> Log:
        """`labels` spell the category codes."""
        if self._segment is not None:
            names = [
                labels.get(code, OTHER_SEGMENT) for code in list(self._levels[self._segment])[:MAX_SEGMENTS]
            ]
            self.log.segments = names + [OTHER_SEGMENT] * (MAX_SEGMENTS + 1 - len(names))
        return self.log


def _numbered(codes: Array, levels: dict[float, int]) -> Array:
    """Hashed codes as small numbers, the commonest of the first rows first. Past the limit, missing."""
    values, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    for code in values[np.argsort(-counts, kind="stable")].tolist():
        if code == code and len(levels) < MAX_LEVELS:
            levels.setdefault(code, len(levels))
    return np.array([levels.get(code, np.nan) for code in values.tolist()], np.float32)[places]
