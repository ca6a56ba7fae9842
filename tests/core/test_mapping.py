import random

import pytest

from engine.core.config import load_config
from engine.errors import ConfigError


def mapping(**table):
    return load_config({"actions": {"email": {}}, "mapping": table}).mapping


def accepted(table, record, position=0):
    events, reasons = table.events_in(record, position)
    assert not reasons
    return events


def refusal(table, record):
    events, (reason,) = table.events_in(record, 0)
    assert not events
    return reason


CAFE = {
    "name": "what",
    "time_unit": "h",
    "time_origin": "2026-01-01",
    "unnamed": {"type": "profile", "defaults": {"time": 0}, "features": {"age": "age"}},
    "fields": {"customer_id": ["who.card", "card"], "time": "hour"},
    "missing": {"age": 999},
    "events": {
        "Coupon Due": {"type": "trigger", "features": {"coupon": ["data.coupon id", "data.coupon_id"]}},
        "paid": {"type": "outcome", "fields": {"value": "data.cents"}, "value_scale": 0.01},
        "noise": "ignore",
    },
}
NEW_YEAR = 1767225600.0


def test_paths_names_and_time_units_give_our_event():
    record = {"what": "Coupon Due", "who": {"card": 7}, "hour": "1.5", "data": {"coupon_id": "a"}}
    assert accepted(mapping(**CAFE), record, "f:3") == [
        {
            "type": "trigger",
            "id": "@f:3",
            "customer_id": 7,
            "time": NEW_YEAR + 5400,
            "features": {"coupon": "a"},
        }
    ]


def test_event_names_match_whatever_their_case_and_spacing():
    assert accepted(mapping(**CAFE), {"what": " coupon DUE ", "card": 1, "hour": 0})[0]["type"] == "trigger"


def test_money_is_scaled():
    (event,) = accepted(mapping(**CAFE), {"what": "paid", "card": 1, "hour": 0, "data": {"cents": "450"}})
    assert event["value"] == pytest.approx(4.5)


def test_an_order_whose_amount_is_missing_is_refused_and_not_counted_as_one():
    assert "no value at data.cents" in refusal(mapping(**CAFE), {"what": "paid", "card": 1, "hour": 0})


@pytest.mark.parametrize(("age", "kept"), [(999, None), ("999", None), (40, 40)])
def test_a_record_with_no_name_follows_its_own_rule_and_markers_become_missing(age, kept):
    (event,) = accepted(mapping(**CAFE), {"card": 1, "age": age})
    assert (event["type"], event["time"], event["features"]) == ("profile", NEW_YEAR, {"age": kept})


def test_unlisted_events_are_refused_unless_ignored():
    assert accepted(mapping(**CAFE), {"what": "noise"}) == []
    assert accepted(mapping(**CAFE, unlisted="ignore"), {"what": "opted out"}) == []
    assert "'opted out' is not under" in refusal(mapping(**CAFE), {"what": "opted out"})


def test_one_record_can_be_two_events_with_different_ids():
    record = {"type": "order", "id": "o1", "customer_id": "c", "time": 5, "value": 3}
    events = accepted(mapping(events={"order": ["outcome", "trigger"]}), record)
    assert [(event["type"], event["id"]) for event in events] == [("outcome", "o1"), ("trigger", "o1/1")]


def test_our_own_event_types_pass_through_a_mapping():
    erase = {"type": "erase", "id": "e", "customer_id": "c", "time": 5}
    assert accepted(mapping(preset="segment"), erase) == [erase]


def test_segment_batches_give_profiles_triggers_orders_and_refunds():
    common = {"userId": "u", "timestamp": "2026-03-01T09:00:00Z", "type": "track", "channel": "web"}
    members = [
        {"type": "identify", "traits": {"plan": "pro"}},
        {"event": "Cart Viewed", "properties": {"items": 2}, "context": {"timezone": "Asia/Tokyo"}},
        {"event": "Order Completed", "properties": {"total": 30, "revenue": 25}},
        {"event": "Order Refunded", "properties": {"total": 10}},
        {"event": "Video Played"},
        {"event": "Unsubscribed"},
    ]
    batch = {"batch": [{**common, "messageId": f"m{n}", **member} for n, member in enumerate(members)]}
    profile, trigger, order, refund, opt_out = accepted(
        mapping(preset="segment", events={"Cart Viewed": "trigger"}), batch
    )
    assert profile["features"] == {"plan": "pro"}
    assert (trigger["id"], trigger["features"], trigger["timezone"]) == ("m1", {"items": 2}, "Asia/Tokyo")
    assert (order["value"], refund["value"]) == (25, -10)
    assert opt_out["type"] == "unsubscribe" and "channel" not in opt_out


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({"fields": {"customer": "a"}}, "customer_id"),
        ({"events": {"a": "triger"}}, "trigger"),
        ({"time_origin": "2026-01-01"}, "time_unit"),
        ({"preset": "snowplow"}, "segment"),
    ],
)
def test_a_wrong_mapping_names_the_fix(table, named):
    with pytest.raises(ConfigError, match=named):
        mapping(**table)


def test_any_json_gives_events_or_a_reason():
    rng = random.Random(1)
    keys = [
        "what",
        "who",
        "card",
        "hour",
        "data",
        "cents",
        "age",
        "batch",
        "event",
        "type",
        "properties",
        "id",
    ]
    leaves = [
        None,
        True,
        0,
        -1,
        1e308,
        10**400,
        float("nan"),
        "",
        "paid",
        "Coupon Due",
        "identify",
        "1e999",
        "é",
    ]

    def value(depth):
        shape = rng.random() if depth else 1
        if shape < 0.4:
            return {key: value(depth - 1) for key in rng.sample(keys, rng.randrange(8))}
        return [value(depth - 1) for _ in range(rng.randrange(3))] if shape < 0.5 else rng.choice(leaves)

    mapped = refused = 0
    for table in (mapping(**CAFE), mapping(preset="segment")):
        for position in range(4000):
            events, reasons = table.events_in(value(3), position)
            mapped, refused = mapped + len(events), refused + len(reasons)
    assert mapped > 100 and refused > 100
