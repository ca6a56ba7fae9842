import math

import orjson
import pytest

from engine.core.mapping import EventMapping
from engine.runtime.records import MAX_RECORD_BYTES, dead_letter, parse_records


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"a": "\xff"}', "not UTF-8"),
        (b'{"a": ', "not valid JSON"),
        (b'{"a": "\\ud800"}', "not valid JSON"),
        (b"[" * 5000 + b"]" * 5000, "not valid JSON"),
        (b'{"a": "' + b"x" * MAX_RECORD_BYTES + b'"}', "longer than the limit"),
    ],
    ids=["bytes", "cut", "surrogate", "deep", "long"],
)
def test_a_bad_record_is_set_aside_and_its_neighbours_go_on(record, reason):
    parsed = parse_records([b"{}", b"\r\n", record, b'{"b": 1}'], None, str)
    assert (parsed.events, parsed.origins) == ([{}, {"b": 1}], [0, 3])
    ((index, given),) = parsed.rejected
    assert index == 2 and reason in given
    assert orjson.loads(dead_letter(record, given, line=3))["line"] == 3


def test_nan_as_python_writes_it_does_not_cost_the_event():
    (event,) = parse_records([b'{"age": NaN, "spend": Infinity}'], None, str).events
    assert math.isnan(event["age"]) and math.isinf(event["spend"])


def test_one_bad_member_of_a_batch_does_not_cost_an_opt_out_beside_it():
    batch = {"batch": [{"event": "Order Completed", "userId": "a"}, {"event": "Unsubscribed", "userId": "b"}]}
    parsed = parse_records([orjson.dumps(batch)], EventMapping(preset="segment"), str)
    assert [event["type"] for event in parsed.events] == ["unsubscribe"]
    assert len(parsed.rejected) == 1
