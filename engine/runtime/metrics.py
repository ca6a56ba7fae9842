"""Every Prometheus metric, defined once. Labels come from the config or a fixed list, never from events.

A worker calls `record_step` after each commit, `record_state` every few seconds, and `health.beat()` always.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import TYPE_CHECKING, Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from engine.core.config import NONE, Config
from engine.core.inspection import describe
from engine.core.schema import GROUPS
from engine.core.step import CHOICE_REASONS, MASK_REASONS, Step
from engine.core.tally import MOMENTS, Tally, merge_tallies
from engine.evaluate.live.lift import holdout_lift
from engine.runtime.health import Health, serve
from engine.runtime.jobs import ModelRecord, Result

if TYPE_CHECKING:
    from engine.core.events import EventBatch
    from engine.core.learner import Learner
    from engine.core.partition import Partition

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Monitor:
    """One worker's metrics and health."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.health = Health()
        # Prometheus would store each counter's `_created` time as one more series.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge = self._counter, self._gauge

        self.decisions = counter("decisions", "Decisions committed.", "action", "reason")
        self.explored = counter("explored_decisions", "Decisions that were not the best-scoring action.")
        self.blocked = counter("blocked_actions", "Actions that a rule masked.", "action", "reason")
        self.outcomes = counter("outcomes", "Outcome events accepted.")
        self.settled = counter("settled_decisions", "Decisions whose windows closed.")
        self.late = counter("late_events", "Events that came after their windows had closed.")
        self.bad = counter("bad_events", "Records set aside as dead letters.")
        self.duplicates = counter("duplicate_events", "Events dropped for a repeated id.")
        self.feature_problems = counter("feature_problems", "Feature values not as declared.", "problem")
        self.spend = counter("spend", "Fixed cost of the contacts decided, in your currency.", "action")
        self.refinements = counter("refinements", "Refinement jobs ended.", "result")
        self.drifts = counter("drifts", "Changes in customers' response detected.")
        self.rebalances = counter("rebalances", "Changes to this worker's Kafka partitions.")
        self.rerouted = counter("rerouted_events", "Kafka events sent on to their customer's partition.")
        self.partition_failures = counter("partition_failures", "Kafka partitions restored after an error.")
        self.latency = Histogram(
            "liftstream_batch_latency_seconds",
            "Time from reading a batch of events to committing its decisions.",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )

        self.consumer_lag = gauge("consumer_lag_records", "Kafka records not yet read.", "topic", "partition")
        self.file_lag = gauge("input_lag_bytes", "Bytes of an input file not yet read.", "input")
        self.watermark_delay = gauge("watermark_delay_seconds", "How far the slowest input is behind.")
        self.open_decisions = gauge("open_decisions", "Decisions whose windows are still open.")
        self.customers = gauge("customers", "Customers held in state.")
        self.paused = gauge("paused", "1 while an operator has paused contacts.")
        self.budget_limit = gauge("budget_limit", "A daily budget, in your currency.", "budget")
        self.budget_spent = gauge("budget_spent", "What this worker has spent of a budget today.", "budget")
        self.lift = gauge("holdout_lift", "Profit per customer over the holdout, with 95% bounds.", "bound")
        self.group_customers = gauge("group_customers", "Customers counted for the lift.", "group")
        self.holdout_share = gauge("holdout_target_ratio", "The configured share of held-out customers.")
        self.model_version = gauge("model_version", "The bundle being served; 0 before the first.")
        self.model_made = gauge("model_timestamp_seconds", "When that bundle was made, or else start-up.")
        self.refining = gauge("refinement_running", "1 while this worker runs a refinement job.")
        self.refinement_seconds = gauge("refinement_duration_seconds", "How long the last job took.")

        self._drifts_seen: int | None = None
        self.model_made.set_to_current_time()
        self.holdout_share.set(config.holdout.share)
        self._start_from_zero(config.action_names)

    def serving(self) -> AbstractContextManager[int | None]:
        """Serve the endpoints for the length of a `with` block, if [metrics] names a port."""
        return serve(self._config.metrics, self.registry, self.health)

    def record_step(self, batch: "EventBatch", step: Step, seconds: float, unreadable: int = 0) -> None:
        """Count a committed step. `unreadable` is the records set aside before they became events."""
        self.latency.observe(seconds)
        self.bad.inc(unreadable + len(batch.rejected))
        summary = step.summary()
        for labels, count in summary.decisions.items():
            self.decisions.labels(*labels).inc(count)
        for labels, count in summary.blocked.items():
            self.blocked.labels(*labels).inc(count)
        for action, money in summary.spend.items():
            self.spend.labels(action).inc(money)
        for problem, count in batch.counts.items():
            self.feature_problems.labels(problem).inc(count)
        self.explored.inc(summary.explored)
        self.outcomes.inc(step.counts["outcomes"])
        self.late.inc(step.counts["late"])
        self.duplicates.inc(step.counts["duplicates"])
        self.settled.inc(len(step.settled))

    def record_state(self, partitions: "Sequence[Partition]", learner: "Learner", now: float | None) -> None:
        """Set the gauges that describe state. `now` is the wall clock, or None in a replay."""
        self.model_version.set(learner.model_version)
        # Drifts from before this process started are not news.
        if self._drifts_seen is not None:
            self.drifts.inc(max(0, learner.drifts - self._drifts_seen))
        self._drifts_seen = learner.drifts
        self.watermark_delay.set(max((watermark_delay(each, now) for each in partitions), default=0.0))
        # Each gauge goes straight to its new value, as a scrape may come between any two lines.
        self._record_holdings(describe(partitions, learner))
        self._record_lift(merge_tallies([partition.tally for partition in partitions]))

    def record_model(self, made_at: float) -> None:
        """Note when the bundle now served was made."""
        self.model_made.set(made_at)

    def record_refinement(self, record: ModelRecord) -> None:
        self.refinements.labels(record.result).inc()
        self.refinement_seconds.set(record.seconds)

    def _start_from_zero(self, actions: list[str]) -> None:
        """`increase` would miss the first counts of a series that appeared only with them."""
        for action, reason in [
            *product(actions, CHOICE_REASONS),
            *product([NONE], ("shadow", *MASK_REASONS)),
        ]:
            self.decisions.labels(action, reason)
        for action, reason in product(actions[1:], MASK_REASONS):
            self.blocked.labels(action, reason)
            self.spend.labels(action)
        for problem in ("missing", "invalid", "undeclared"):
            self.feature_problems.labels(problem)
        for result in get_args(Result):
            self.refinements.labels(result)

    def _record_holdings(self, figures: dict[str, Any]) -> None:
        self.open_decisions.set(figures["open_decisions"])
        self.customers.set(figures["customers"])
        for budget in figures["budgets"]:
            self.budget_limit.labels(budget["name"]).set(budget["limit"])
            self.budget_spent.labels(budget["name"]).set(budget["spent"])

    def _record_lift(self, tally: Tally) -> None:
        for place, group in enumerate(GROUPS):
            # The last phase only, as the lift and the holdout's target share are the current phase's.
            self.group_customers.labels(group).set(
                tally.sums[-1:, place, :, MOMENTS.index("customers")].sum()
            )
        if (lift := holdout_lift(tally)) is None:
            self.lift.clear()
        else:
            for bound in ("estimate", "low", "high"):
                self.lift.labels(bound).set(getattr(lift, bound))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"liftstream_{name}_total", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"liftstream_{name}", meaning, labels, registry=self.registry)


def watermark_delay(partition: "Partition", now: float | None) -> float:
    """Seconds by which the slowest input trails the wall clock, or in a replay the fastest input."""
    reached, first_close = partition.watermark, partition.ledger.next_close
    if not math.isfinite(reached) and first_close is not None:
        # An input has been silent from the start, so count from the first decision.
        reached = first_close - partition.schema.config.outcomes.window
    delay = (max(partition.input_times) if now is None else now) - reached
    return max(delay, 0.0) if math.isfinite(delay) else 0.0
