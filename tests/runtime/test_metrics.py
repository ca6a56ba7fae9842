import subprocess

from prometheus_client import generate_latest

from engine.runtime.metrics import Monitor
from tests.core.streams import Loop, shop_stream
from tests.support.services import missing, require


def samples(monitor):
    found = (sample for family in monitor.registry.collect() for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in found}


def busy_monitor():
    loop = Loop(holdout={"share": 0.3}, caps=[{"limit": 1, "per": "1d"}], budgets=[{"daily": 5}])
    monitor, step = Monitor(loop.schema.config), loop.step(shop_stream(400))
    monitor.record_step(step.batch, step, seconds=0.1)
    monitor.record_state([loop.partition], loop.learner, now=None)
    return loop, monitor


def test_promtool_accepts_the_metrics():
    require("Prometheus", missing("promtool"))
    subprocess.run(
        ["promtool", "check", "metrics"], input=generate_latest(busy_monitor()[1].registry), check=True
    )


def test_every_counter_is_there_before_its_first_count():
    loop, monitor = busy_monitor()
    counters = {key for key in samples(monitor) if key[0].endswith("_total")}
    assert counters <= set(samples(Monitor(loop.schema.config)))


def test_a_worker_that_lost_its_partitions_no_longer_reports_their_state():
    loop, monitor = busy_monitor()
    held = ("open_decisions", "customers", "budget_spent", "group_customers", "holdout_lift")

    def reported():
        return {key[0].removeprefix("liftstream_") for key, value in samples(monitor).items() if value} & set(
            held
        )

    assert reported() == set(held)
    monitor.record_state([], loop.learner, now=None)
    assert not reported()
