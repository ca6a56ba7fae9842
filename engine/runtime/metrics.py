"""Every Prometheus metric, defined once. Labels come from the config or a fixed list, never from events.

A worker calls `record_step` after each commit, `record_state` every few seconds, and `health.beat()` always.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from engine.core.config import Config
from engine.runtime.health import Health, serve
from engine.runtime.jobs import ModelRecord, Result

if TYPE_CHECKING:
    from engine.core.events import EventBatch
    from engine.core.learner import Learner
    from engine.core.loop import Step
    from engine.core.partition import Partition

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Monitor:
    """One worker's metrics and health."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.health = Health()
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
        self.model_age = gauge("model_age_seconds", "Time since that bundle was made, or since start-up.")
        self.refining = gauge("refinement_running", "1 while this worker runs a refinement job.")
        self.refinement_seconds = gauge("refinement_duration_seconds", "How long the last job took.")

        self.holdout_share.set(config.holdout.share)
        for result in get_args(Result):
            self.refinements.labels(result)

    def serving(self) -> AbstractContextManager[int | None]:
        """Serve the endpoints for the length of a `with` block, if [metrics] names a port."""
        return serve(self._config.metrics, self.registry, self.health)

    def record_step(self, batch: "EventBatch", step: "Step", seconds: float, unreadable: int = 0) -> None:
        """Count a committed step. `unreadable` is the records set aside before they became events."""
        self.latency.observe(seconds)
        self.bad.inc(unreadable + len(batch.rejected))

    def record_state(self, partitions: "Sequence[Partition]", learner: "Learner", now: float | None) -> None:
        """Set the gauges that describe state. `now` is the wall clock, or None in a replay."""
        self.model_version.set(learner.model_version)

    def record_model(self, made_at: float) -> None:
        """Note when the bundle now served was made."""
        self._model_made_at = made_at

    def record_refinement(self, record: ModelRecord) -> None:
        self.refinements.labels(record.result).inc()
        self.refinement_seconds.set(record.seconds)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"liftstream_{name}_total", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"liftstream_{name}", meaning, labels, registry=self.registry)
