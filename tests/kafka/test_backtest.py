import random

import orjson
import pytest

from tests.kafka.shop import START, orders_for, visits


@pytest.mark.parametrize("library", ["kafka-python"])
def test_a_time_range_of_the_topics_is_backtested(new_site):
    site, luck = new_site(inputs=("orders", "triggers"), partitions=2), random.Random(1)
    triggers = [each | {"logged_action": luck.choice(["none", "email"])} for each in visits(1500)]
    buyers = [each for each in triggers if luck.random() < 0.2 + 0.5 * (each["logged_action"] == "email")]
    site.send(triggers, "triggers")
    site.send(orders_for(buyers), "orders")
    ended = site.command("backtest", "--start", str(START + 300), "--randomized", "--quick", "--json")
    assert ended.returncode == 0, ended.stderr
    results = orjson.loads(ended.stdout)
    assert results["effects"]["email"]["low"] < 5 < results["effects"]["email"]["high"] < 6
    # The last window's worth of decisions is still open.
    assert results["rows"] == pytest.approx(1500 - 300 - 100, abs=20)
