"""The online learner of one worker: a model, the statistics learned on it, and their posterior.

The statistics are the bundle's, plus those of each partition held here, plus those that other workers share.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from engine.core.catch_up import CatchUp
from engine.core.experience import Experience
from engine.core.exploration import Explorer, explorer_for
from engine.core.lessons import lessons_in, noise_of, plain_model, statistics_of
from engine.core.rows import carried_over, copied, selected
from engine.core.schema import Schema
from engine.models.arrays import Array
from engine.models.bundle import Bundle, Model
from engine.models.columns import expand, project
from engine.models.drift import DriftWatch
from engine.models.estimators import DEFAULT_ESTIMATOR
from engine.models.posterior import Posterior, fit_posterior
from engine.models.q_scorer import resolve_device
from engine.models.river_learner import RiverTLearner
from engine.models.scorer import Scorer, Scores
from engine.models.statistics import PRESENT, STEP, Lesson, Statistics
from engine.models.storage import pack, unpack

FIRST_BASIS_ROWS = 16
REFIT_GROWTH = 0.07  # the posterior is refitted when the present's rows have grown by this share
LEAST_REFIT_ROWS, MOST_REFIT_ROWS = 4, 50_000
ORDERS_BEFORE_WATCHING = 300
WARM_START = -1  # the partition of rows that came from a table


class Learner:
    def __init__(self, schema: Schema, stored: dict[str, Any] | None = None) -> None:
        self.schema, self._half_life = schema, schema.config.learning.half_life
        self._device = resolve_device(schema.config.refine.device)
        self.experience = Experience(schema, stored and stored["experience"])
        self.bundle: Bundle | None = None
        self.drifts, self.changed_at = 0, -np.inf
        self._learned: dict[int, int] = {}  # by partition, wherever it is held
        self._watch, self._unfitted = DriftWatch(), 0.0
        self._own: dict[int, Statistics] = {}
        self._others: dict[int, Statistics] = {}
        self._river: RiverTLearner | None = None
        self._frozen: Scorer | None = None
        self._coming: tuple[Bundle, CatchUp] | None = None
        if stored is None:
            self.adopt(None)
        else:
            self._restore(stored)

    @property
    def model_version(self) -> int:
        return self.bundle.version if self.bundle else 0

    @property
    def learned(self) -> int:
        return sum(self._learned.values())

    def score_features(self, x: Array, customer: Array, policy: str | None = None) -> Scores:
        return self.score_inputs(self.model.inputs(self.schema.layout, x, customer), policy)

    def score_inputs(self, inputs: Array, policy: str | None = None) -> Scores:
        policy = policy or self.schema.config.learning.policy
        if policy == "dqn":
            return self._bundled_scorer().score(inputs, policy)
        expected = self._river.orders(expand(self.model.basis, inputs)) if self._river else None
        return self.scorer.score(inputs, policy, expected)

    def score(self, rows: Array, policy: str | None = None) -> Scores:
        """Changes nothing."""
        return self.score_features(rows["x"], rows["customer"], policy)

    def learn(self, index: int, rows: Array) -> None:
        """Learn a partition's newly settled rows."""
        self.experience.add(rows)
        self.experience.expire(float(rows["time"].max()))
        self._learned[index] = self._learned.get(index, 0) + len(rows)
        if self.bundle is None and self.learned >= max(FIRST_BASIS_ROWS, 2 * self._basis_id[0]):
            self.adopt(None)
            return
        if index not in self._own:
            self._own[index] = self._empty()
        own, change = self._own[index], None
        for lesson in lessons_in(self.schema, self.model, rows):
            change = change or self._watch_for_change(lesson)
            own.learn(lesson, self.changed_at, self._half_life)
            # A partition that lags behind a change adds only to the past, which calls for no refit.
            self._unfitted += float(lesson.weight[lesson.time >= self.changed_at].sum())
            if self._river:
                self._river.learn(lesson)
        if change is not None and change > self.changed_at:
            self._change(change, self.drifts + 1)
        self._refit_if_due()

    def warm(self, rows: Array) -> None:
        """Start from the settled rows of a past campaign."""
        rows = copied(rows)
        rows["partition"] = WARM_START
        self.experience.add(rows)
        self._learned[WARM_START] = self._learned.get(WARM_START, 0) + len(rows)
        self.adopt(self.bundle)

    def adopt(self, bundle: Bundle | None) -> None:
        """Serve a bundle, or with None a plain model, and learn on it the experience that it has not seen."""
        while not self.approach(bundle):
            pass

    def approach(self, bundle: Bundle | None) -> bool:
        """Do some milliseconds of the work of `adopt`, while the old model serves on. True once done."""
        if bundle is None:
            rows = self.experience.rows()
            noise = noise_of(self.schema, self.model, self.posterior, rows) if len(rows) else None
            basis_id = [self.learned, int(rows["trigger"].sum() >> np.uint64(1))]
            self._adopt_plain(replace(plain_model(self.schema, rows), noise=noise), basis_id)
            return True
        if self._coming is None or self._coming[0] is not bundle:
            self._coming = bundle, self._catch_up(bundle.model(self.schema.layout), bundle)
        if not self._coming[1].advance(self.experience):
            return False
        self._switch(*self._coming, basis_id=[-bundle.version, 0])
        return True

    def share(self, index: int) -> bytes:
        """A held partition's statistics, for other workers to `absorb`."""
        return pack("share", self._share_tree(index))

    def absorb(self, data: bytes) -> None:
        tree = unpack("share", data)
        if tree["index"] not in self._own and (statistics := self._on_common_basis(tree)):
            before = self._others.get(tree["index"], self._empty())
            self._unfitted += abs(float((statistics.rows - before.rows)[PRESENT].sum()))
            self._others[tree["index"]] = statistics
            self._refit_if_due()

    def hand_over(self, index: int) -> bytes:
        """What the partition's next owner needs in order to `take_over`."""
        rows = self.experience.rows()
        return pack(
            "handover", {**self._share_tree(index), "rows": selected(rows, rows["partition"] == index)}
        )

    def take_over(self, data: bytes) -> None:
        tree = unpack("handover", data)
        index, rows = tree["index"], carried_over(self.schema, tree["stamp"], tree["rows"])
        self.release(index)
        statistics = self._on_common_basis(tree)
        self._learned[index] = tree["learned"]
        self.experience.add(rows)
        self._others.pop(index, None)
        if statistics is None:
            catch_up = self._catch_up(self.model, self.bundle)
            catch_up.learn(rows)
            statistics = catch_up.of(index)
        self._own[index] = statistics
        self._refit(self.posterior.chains)

    def release(self, index: int) -> None:
        """Stop holding a partition. What it taught stays, until its next owner shares more."""
        self.experience.drop_partition(index)
        self._coming = None
        if index in self._own:
            self._others[index] = self._own.pop(index)

    def to_bytes(self) -> bytes:
        tree = {
            **self._identity(),
            "experience": self.experience.to_tree(),
            "bundle": self.bundle and vars(self.bundle),
            "base": self._base.to_tree(),
            "own": [(index, part.to_tree()) for index, part in self._own.items()],
            "learned": list(self._learned.items()),
            "posterior": self.posterior.to_tree(),
            "watch": self._watch.to_tree(),
            "fitted": [self._unfitted, self._fitted_rows, self._fitted_orders, *self.explorer],
            "exploration": self.schema.config.exploration.model_dump(),
        }
        return pack("learner", tree)

    @classmethod
    def from_bytes(cls, schema: Schema, data: bytes) -> Self:
        """Actions and features are matched by name."""
        return cls(schema, unpack("learner", data))

    def _restore(self, tree: dict[str, Any]) -> None:
        layout, sources = self.schema.layout, self.schema.layout.action_sources(tree["stamp"]["actions"])
        self.bundle = tree["bundle"] and Bundle(**tree["bundle"])
        self.model = self.bundle.model(layout) if self.bundle else Model.from_tree(layout, tree["model"])
        self._basis_id, self.drifts, self.changed_at = tree["basis_id"], tree["drifts"], tree["changed_at"]
        self._base = Statistics.from_tree(tree["base"], sources)
        self._own = {index: Statistics.from_tree(part, sources) for index, part in tree["own"]}
        self._learned, self._watch = dict(tree["learned"]), DriftWatch(**tree["watch"])
        if not self.schema.unchanged(tree["stamp"]):
            self._refit(None)
        else:
            self._serve(Posterior.from_tree(tree["posterior"]), self._total())
            self._unfitted, self._fitted_rows, self._fitted_orders, *explorer = tree["fitted"]
            if tree["exploration"] == self.schema.config.exploration.model_dump():
                self.explorer = Explorer(*explorer)
        self._retrain_river()

    def _identity(self) -> dict[str, Any]:
        model = None if self.bundle else self.model.to_tree(self.schema.layout)
        marks = {"basis_id": self._basis_id, "changed_at": self.changed_at, "drifts": self.drifts}
        return {"stamp": self.schema.stamp(), "model": model, **marks}

    def _share_tree(self, index: int) -> dict[str, Any]:
        statistics = self._own.get(index, self._empty()).to_tree()
        return {
            **self._identity(),
            "index": index,
            "learned": self._learned.get(index, 0),
            "statistics": statistics,
        }

    def _on_common_basis(self, tree: dict[str, Any]) -> Statistics | None:
        """Another worker's statistics, if they add to ours. All follow the newest plain model and change."""
        layout = self.schema.layout
        self.schema.check(tree["stamp"])
        self._learned[tree["index"]] = max(tree["learned"], self._learned.get(tree["index"], 0))
        if self.bundle is None and tree["model"] and tree["basis_id"] > self._basis_id:
            self._adopt_plain(Model.from_tree(layout, tree["model"]), tree["basis_id"])
        if tree["changed_at"] > self.changed_at:
            self._change(tree["changed_at"], max(tree["drifts"], self.drifts + 1))
        if (tree["basis_id"], tree["changed_at"]) != (self._basis_id, self.changed_at):
            return None
        return Statistics.from_tree(tree["statistics"], layout.action_sources(tree["stamp"]["actions"]))

    def _empty(self) -> Statistics:
        return Statistics.empty(len(self.schema.actions), len(self.model.basis))

    def _catch_up(self, model: Model, bundle: Bundle | None) -> CatchUp:
        if bundle is None:
            return CatchUp(self.schema, model, {}, self.changed_at)
        return CatchUp(self.schema, model, bundle.cut, max(self.changed_at, bundle.changed_at))

    def _adopt_plain(self, model: Model, basis_id: list[int]) -> None:
        catch_up = self._catch_up(model, None)
        while not catch_up.advance(self.experience):
            pass
        self._switch(None, catch_up, basis_id)

    def _switch(self, bundle: Bundle | None, catch_up: CatchUp, basis_id: list[int]) -> None:
        """`basis_id` tells workers whether their statistics add up. Among plain models, the larger wins."""
        self.bundle, self.model, self._basis_id = bundle, catch_up.model, basis_id
        self._coming = self._frozen = None
        self._own = {index: catch_up.of(index) for index in sorted({*self._own, *catch_up.statistics})}
        self._others, self._base = {}, bundle.statistics(self.schema.layout) if bundle else self._empty()
        if bundle and self.changed_at > bundle.changed_at:
            self._base.close_period()
        elif bundle:
            self.changed_at = bundle.changed_at
        self._refit(bundle.chains if bundle else None)
        self._retrain_river()

    def _retrain_river(self) -> None:
        if (name := self.schema.config.learning.estimator) != DEFAULT_ESTIMATOR:
            self._river = RiverTLearner(name, len(self.schema.actions))
            for lesson in lessons_in(self.schema, self.model, self.experience.rows()):
                self._river.learn(lesson)

    def _watch_for_change(self, lesson: Lesson) -> float | None:
        used = np.flatnonzero(lesson.weight)
        watching = self.schema.config.learning.detect_drift and self._fitted_orders >= ORDERS_BEFORE_WATCHING
        if not watching or not len(used):
            return None
        # Windows may overlap, which would make their residuals move together. Steps never do.
        orders = project(self.posterior.step.mean.astype(np.float32), lesson.columns)
        expected = orders[lesson.action[used], used]
        residual = lesson.counts[STEP, used] - expected
        return self._watch.observe(lesson.time[used], expected, residual, expected - orders[0, used])

    def _change(self, time: float, drifts: int) -> None:
        """Rows from `time` on are the present. The fit then finds which effects still hold."""
        self.changed_at, self.drifts, self._watch, self._coming = time, drifts, DriftWatch(), None
        rows = self.experience.rows(np.nextafter(time, -np.inf))
        for index, own in self._own.items():
            recent = statistics_of(self.schema, self.model, selected(rows, rows["partition"] == index), time)
            own.close_period(recent, self._half_life)
        for statistics in (self._base, *self._others.values()):
            statistics.close_period()
        self._refit(None)

    def _refit_if_due(self) -> None:
        if self._unfitted >= min(max(LEAST_REFIT_ROWS, REFIT_GROWTH * self._fitted_rows), MOST_REFIT_ROWS):
            self._refit(self.posterior.chains)

    def _total(self) -> Statistics:
        total = self._empty()
        for part in (self._base, *(part for _, part in sorted((self._others | self._own).items()))):
            total.add(part, self._half_life)
        return total

    def _refit(self, chains: list[Array] | None) -> None:
        total, seed = self._total(), [self.schema.config.seed, self.learned]
        self._serve(fit_posterior(self.schema.layout, self.model.basis, total, chains, seed), total)

    def _serve(self, posterior: Posterior, total: Statistics) -> None:
        self.posterior, self.scorer = posterior, self._scorer(posterior)
        trending = posterior.step.trends(self.schema.layout, self.model.basis)
        self.explorer = explorer_for(self.schema.config.exploration, total, trending)
        self._unfitted = 0.0
        self._fitted_rows, self._fitted_orders = (
            float(total.rows[PRESENT].sum()),
            float(total.orders[PRESENT].sum()),
        )

    def _scorer(self, posterior: Posterior) -> Scorer:
        schema, weight = self.schema, self.schema.config.refine.long_term_weight
        return Scorer(schema.layout, schema.prices, self.model, posterior, weight, self._device)

    def _bundled_scorer(self) -> Scorer:
        """The Q-function as the refinement left it, with nothing learned since."""
        if self.bundle is None:
            return self.scorer
        if self._frozen is None:
            layout, seed = self.schema.layout, [self.schema.config.seed]
            statistics = self.bundle.statistics(layout)
            self._frozen = self._scorer(
                fit_posterior(layout, self.model.basis, statistics, self.bundle.chains, seed)
            )
        return self._frozen
