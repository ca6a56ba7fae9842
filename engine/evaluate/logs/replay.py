"""Runs past events through the production loop, and notes what the engine and its parts would have done."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.api import Engine
from engine.core.config import Config, load_config
from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.loop import advance
from engine.core.schedule import Progress, Schedule
from engine.core.schema import Schema
from engine.core.step import Step
from engine.evaluate.scoring.log import NOT_SCORED, Log
from engine.evaluate.scoring.policies import best_of
from engine.evaluate.tables.events import overridden
from engine.models.arrays import Array
from engine.models.scorer import Scores

FROZEN_AFTER = 0.8
FROZEN = "engine_frozen"
PARTS = {"online_only": "online", "forest_only": "forest", "dqn_only": "dqn"}
PICKED = np.dtype([(name, "i2") for name in (FROZEN, *PARTS)])
_EVERYONE = {"holdout": {"share": 0}, "rollout": {"ramp": 1, "shadow": False}}


class _WatchedLearner(Learner):
    """Also scores each trigger by every part, at the moment of its decision.

    Learning follows the logged action, so one replay serves them all.
    """

    def __init__(self, schema: Schema, parts: dict[str, str]) -> None:
        super().__init__(schema)
        self.parts: dict[str, list[Array]] = {name: [] for name in parts}
        self.untaught = 0

    def score_features(self, x: Array, customer: Array, policy: str | None = None) -> Scores:
        self.untaught += 0 if self.learned else len(x)
        for name, scores in self.parts.items():
            scores.append(super().score_features(x, customer, PARTS[name]).total)
        return super().score_features(x, customer, policy)


class Replay:
    """The engine under `config`, with no holdout, ramp or shadow. `triggers` is how many will come."""

    def __init__(self, config: Config, triggers: int, refine: bool) -> None:
        self.engine = Engine(load_config(overridden(config.source, _EVERYONE)))
        self.engine.learner = self._learner = _WatchedLearner(self.engine.schema, PARTS if refine else {})
        self._decoder, self._schedule = Decoder(self.engine.schema), Schedule() if refine else None
        self._triggers, self._decided, self._refinements = triggers, 0, 0
        self._frozen: Learner | None = None

    @property
    def done(self) -> float:
        return self._decided / self._triggers

    def feed(self, events: Sequence[Any]) -> tuple[Step, Array]:
        """The step, and the picks of the frozen engine and the parts for each of its decisions."""
        self._refine_if_due()
        step = advance(self.engine.partition, self._learner, self._decoder.decode(events))
        picks, allowed = np.full(len(step), NOT_SCORED, PICKED), step.rows["blocked"] == 0
        if len(step):
            for name, scores in self._learner.parts.items():
                picks[name] = best_of(np.concatenate(scores), allowed)
                scores.clear()
            if self._frozen:
                picks[FROZEN] = best_of(self._frozen.score(step.rows).total, allowed)
        self._decided += len(step)
        if self._frozen is None and self.done >= FROZEN_AFTER:
            self._frozen = Learner.from_bytes(self.engine.schema, self._learner.to_bytes())
        return step, picks

    def sign_off(self, log: Log) -> None:
        """Tell the log how learning went."""
        bundle = self._learner.bundle
        log.refinements = {"run": self._refinements, "model_version": self._learner.model_version}
        log.picks += [FROZEN, *(PARTS if bundle else ())]
        if (blind := self._learner.untaught / max(1, self._decided)) > 0.5:
            log.warnings.append(
                f"The engine made {blind:.0%} of its decisions before any outcome window had closed, so it "
                "had little to learn from. Shorten outcomes.window, or give a table without --time."
            )

    def _refine_if_due(self) -> None:
        learner, settings = self._learner, self.engine.schema.config.refine
        progress = Progress(learner.learned, self.engine.partition.watermark, learner.drifts)
        if self._schedule and self._schedule.due(settings, progress, now=None):
            self.engine.refine()
            self._refinements += 1
            self._schedule.finished(progress, seconds=0, failed=False, now=None)
