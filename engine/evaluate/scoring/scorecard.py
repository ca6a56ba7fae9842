"""Scores every policy on the same rows of a log, one piece at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.evaluate.errors import LogError
from engine.evaluate.interval import entry_of
from engine.evaluate.scoring import ranking
from engine.evaluate.scoring.estimators import Evidence, Method, one_hot, usual_outcome
from engine.evaluate.scoring.log import NOT_SCORED, Log
from engine.evaluate.scoring.overlap import SMALLEST_PROPENSITY, Overlap, offers_contrast
from engine.evaluate.scoring.policies import ALWAYS, Forecast, StaticModels, rival_policies
from engine.evaluate.scoring.policy_sums import MAX_UNSUPPORTED, PolicySums
from engine.models.arrays import Array

PERIODS = 10
RANKED_ACTIONS = 8
FEW_EFFECTIVE_ROWS = 100

# Told the stage that a long run is in, and the share of it that is done.
Progress = Callable[[str, float], None]


def quietly(stage: str, done: float) -> None:
    """Shows no progress."""


def score_log(
    log: Log, method: Method = Method.DOUBLY_ROBUST, with_forest: bool = True, progress: Progress = quietly
) -> dict[str, Any]:
    """Every figure of a backtest, as `liftstream backtest --json` prints them."""
    progress("Fitting the rival models", 0)
    overlap = Overlap(log)
    models = StaticModels(log, overlap.sample, with_forest)
    card = _Scorecard(log, overlap, method)
    for every, sampled in log.pieces():
        if (kept := offers_contrast(every)).any():
            rows = every[kept]
            card.add(rows, models.forecast(rows), sampled[kept])
        progress("Scoring the policies", card.scored / overlap.rows)
    return card.results()


class _Scorecard:
    def __init__(self, log: Log, overlap: Overlap, method: Method) -> None:
        self._log, self._overlap, self._method = log, overlap, method
        self.scored = 0

        def sums(margin: float) -> defaultdict[Any, PolicySums]:
            usual = margin * usual_outcome(overlap.sample["outcome"])
            return defaultdict(lambda: PolicySums(overlap.has_full_probabilities, usual))

        self._effects = sums(margin=1)
        self._policies, self._periods, self._segments = (sums(log.prices.margin) for _ in range(3))
        self._period_starts: dict[int, float] = {}
        self._sample: list[Evidence] = []
        self._sample_profits: list[Evidence] = []
        self._sample_scores: defaultdict[str, list[Array]] = defaultdict(list)
        self._sample_possible: list[Array] = []

    def add(self, rows: Array, forecast: Forecast, sampled: Array) -> None:
        actions, possible = len(self._log.actions), self._overlap.possible(rows)
        outcomes, profits = self._evidence(rows, forecast)

        def add(sums: PolicySums, evidence: Evidence, policy: Array, where: Array) -> None:
            if where.all():
                sums.add(evidence, policy, possible, forecast.cost)
            elif where.any():
                sums.add(evidence[where], policy[where], possible[where], forecast.cost[where])

        for column in range(actions):
            always = one_hot(np.full(len(rows), column), actions)
            add(self._effects[column], outcomes, always, possible[:, column])
        engine = rows["engine"].astype(float)
        self._policies["engine"].add(profits, engine, possible, forecast.cost)
        for name in self._log.picks:
            if (scored := rows[name] != NOT_SCORED).any():
                add(self._policies[name], profits, rows[name][:, None] == np.arange(actions), scored)
        for name, policy in rival_policies(self._log, forecast, possible).items():
            self._policies[name].add(profits, policy, possible, forecast.cost)
        self._policies["logged"].add(profits, None, possible, forecast.cost)

        period = (self.scored + np.arange(len(rows))) * PERIODS // self._overlap.rows
        for number, first in zip(*np.unique(period, return_index=True), strict=True):
            self._period_starts.setdefault(number, float(rows["time"][first]))
            add(self._periods[number], profits, engine, period == number)
        for place, name in enumerate(self._log.segments):
            add(self._segments[name], profits, engine, rows["segment"] == place)
        self.scored += len(rows)

        self._sample.append(outcomes[sampled])
        self._sample_profits.append(profits[sampled])
        self._sample_possible.append(possible[sampled])
        for name, score in {"engine": rows["uplift"], **forecast.scores}.items():
            self._sample_scores[name].append(score[sampled])

    def results(self) -> dict[str, Any]:
        log, method = self._log, self._method
        if gap := self._effects[0].weight_gap:
            lacking = f"no overlap: about {-gap:.0%} of rows have no control rows like them, or "
            raise LogError(
                f"{lacking if gap < 0 else ''}the propensities are wrong: the control's weights average "
                f"{1 + gap:.2f}, not 1. Log more controls, or check that the log gives the chance of each "
                "row's own action, which for a control row is that of no contact"
            )
        order = ["engine", *log.picks]
        policies = {
            name: self._policies[name] for name in [*order, *self._policies] if name in self._policies
        }
        singles = {
            name: gain.value
            for name, sums in policies.items()
            if (name == "never" or name.startswith(ALWAYS)) and (gain := sums.gain(method))
        }
        return {
            "source": log.source,
            "rows": log.rows,
            "design": log.design,
            "outcome": log.outcome,
            "control": log.actions[0],
            "estimator": method.value,
            "effects": {name: self._effects[at].entry(method) for at, name in enumerate(log.actions) if at},
            "policies": {name: sums.entry(method) for name, sums in policies.items()},
            "best_single_action": max(singles, key=singles.__getitem__, default=None),
            "engine_minus": {
                name: self._lead_over(sums) for name, sums in policies.items() if name != "engine"
            },
            "details": {name: sums.details(method) for name, sums in policies.items()},
            "refinements": log.refinements,
            "overlap": self._overlap.summary(),
            **self._rankings(),
            "over_time": [
                {"start": self._period_starts[number] if log.timed else None, **self._slice(sums)}
                for number, sums in self._periods.items()
            ],
            "segment_by": log.segment_by,
            "segments": {name: self._slice(sums) for name, sums in self._segments.items() if sums.sums.rows},
            "warnings": [*log.warnings, *self._overlap.warnings(), *self._warnings()],
        }

    def _evidence(self, rows: Array, forecast: Forecast) -> tuple[Evidence, Evidence]:
        """The rows twice: rewarded by their outcome, and by their profit."""
        prices, action, outcome = self._log.prices, rows["action"].astype(np.intp), rows["outcome"]
        propensity = np.maximum(rows["propensity"], SMALLEST_PROPENSITY)
        paid = prices.cost(outcome[:, None], rows["orders"][:, None])[np.arange(len(rows)), action]
        profit, expected = prices.margin * outcome - paid, prices.margin * forecast.outcome - forecast.cost
        return (
            Evidence(action, propensity, outcome, forecast.outcome, rows["customer"]),
            Evidence(action, propensity, profit, expected, rows["customer"]),
        )

    def _lead_over(self, rival: PolicySums) -> dict[str, Any]:
        engine = self._policies["engine"]
        ours, theirs = engine.gain(self._method), rival.gain(self._method)
        same_rows = engine.sums.rows == rival.sums.rows
        return entry_of((ours - theirs).interval() if ours and theirs and same_rows else None)

    def _slice(self, sums: PolicySums) -> dict[str, Any]:
        details = sums.details(self._method)
        return {
            "rows": details["rows"],
            "contact_rate": details["contact_rate"],
            "gain": sums.entry(self._method),
        }

    def _rankings(self) -> dict[str, Any]:
        sample, possible = Evidence.joined(self._sample), np.concatenate(self._sample_possible)
        scores = {name: np.concatenate(parts) for name, parts in self._sample_scores.items()}
        scores = {name: score for name, score in scores.items() if not np.isnan(score).any()}
        profits = Evidence.joined(self._sample_profits)
        quality, calibration = {}, {}
        for column in sorted(1 + np.argsort(-self._overlap.counts[1:], kind="stable")[:RANKED_ACTIONS]):
            name, where = self._log.actions[column], possible[:, column]
            evidence = sample[where]
            if self._effects[column].gain(self._method) and np.isin((0, column), evidence.action).all():
                own = {model: score[where, column] for model, score in scores.items()}
                quality[name] = {model: ranking.rank_quality(evidence, column, own[model]) for model in own}
                if "engine" in own:
                    calibration[name] = ranking.calibration(profits[where], column, own["engine"])
        return {"ranking": quality, "calibration": calibration}

    def _warnings(self) -> list[str]:
        warnings = []
        for column, name in enumerate(self._log.actions):
            if not self._effects[column].sums.rows:
                warnings.append(f"The log never took {name!r}, so its effect is unknown.")
            elif gap := self._effects[column].weight_gap:
                warnings.append(
                    f"The propensities of {name!r} do not fit how often it was taken: its weights average "
                    f"{1 + gap:.2f}, not 1. They are wrong, or some rows could never get it."
                )
        for name, policy in self._policies.items():
            effective = f"its effective sample size is {policy.sums.effective_rows:,.0f}"
            if name not in ("engine", "rule"):
                continue
            if policy.unsupported > MAX_UNSUPPORTED:
                warnings.append(
                    f"{policy.unsupported:.0%} of the {name}'s choices are unsupported: the log could not "
                    f"have made them. No gain is given for it; {effective}."
                )
            elif policy.weight_gap:
                warnings.append(
                    f"The {name} agrees with the logged action more often than the propensities allow, so it "
                    "draws on something recorded after the action. No gain is given for it."
                )
            elif policy.sums.effective_rows < FEW_EFFECTIVE_ROWS:
                warnings.append(f"The log seldom did what the {name} would: {effective}.")
        return warnings
