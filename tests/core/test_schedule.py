from engine.core.config import Refine
from engine.core.schedule import Progress, Schedule
from engine.core.settings import DAY

SETTINGS = Refine()


def test_a_job_is_due_after_ten_thousand_decisions_or_a_week():
    schedule = Schedule()
    assert schedule.due(SETTINGS, Progress(9_999, 0, 0), None) is None
    assert schedule.due(SETTINGS, Progress(10_000, DAY, 0), None) == "decisions"
    assert schedule.due(SETTINGS, Progress(50, 7 * DAY, 0), None) == "period"


def test_no_job_is_due_without_new_decisions():
    schedule = Schedule(learned=500, time=0)
    assert schedule.due(SETTINGS, Progress(500, 90 * DAY, 3), None) is None


def test_a_drift_starts_one_job():
    schedule, drifted = Schedule(), Progress(2_000, 0, 1)
    assert schedule.due(SETTINGS, drifted, None) == "drift"
    schedule.finished(drifted, seconds=9, failed=False, now=None)
    assert schedule.due(SETTINGS, Progress(4_000, 0, 1), None) is None


def test_under_heavy_live_traffic_jobs_take_a_quarter_of_the_time_at_most():
    schedule, now, busy = Schedule(), 0, 0
    while now < 8000:
        progress = Progress(50_000 * now, now, 0)
        if schedule.due(SETTINGS, progress, now):
            now, busy = now + 20, busy + 20
            schedule.finished(progress, seconds=20, failed=False, now=now)
        now += 1
    assert 0.2 < busy / now <= 0.251


def test_a_replay_of_ten_million_decisions_runs_few_jobs():
    schedule, starts = Schedule(), []
    for learned in range(0, 10_000_000, 1000):
        if schedule.due(SETTINGS, progress := Progress(learned, 0, 0), None):
            schedule.finished(progress, seconds=20, failed=False, now=None)
            starts.append(learned)
    assert starts[:3] == [10_000, 20_000, 30_000] and len(starts) < 20


def test_a_failed_live_job_is_tried_again_after_a_rest_that_doubles():
    schedule, progress = Schedule(), Progress(10_000, 0, 0)
    for rest in (60, 120, 240):
        schedule.finished(progress, seconds=1, failed=True, now=0)
        assert [schedule.due(SETTINGS, progress, now) for now in (rest - 1, rest)] == [None, "decisions"]
