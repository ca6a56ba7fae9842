from engine.evaluate.live.lift import lift_report
from tests.core.streams import HOUR, Loop, outcome, trigger
from tests.evaluate.helpers import holds


def test_customers_driven_away_in_one_phase_still_count_against_the_engine_in_the_next():
    loop = Loop(holdout={"share": 0.2}, rollout={"ramp": 0.9})
    first = loop.feed([trigger(f"c{number}", 0) for number in range(4000)])
    lost = {each["customer_id"] for each in first[::10] if each["group"] == "engine"}
    staying = [each["customer_id"] for each in first if each["customer_id"] not in lost]
    loop.restart(rollout={"ramp": 1.0})
    loop.feed([trigger(who, HOUR) for who in staying] + [outcome(who, 2 * HOUR, 100) for who in staying])
    report = lift_report(loop.partition.tally)
    total = report["lift"]["holdout"]["total"]
    assert total["high"] < 0 and holds(total, -100 * len(lost) - report["groups"]["engine"]["cost"])
