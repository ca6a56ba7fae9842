"""A bad config names the key, the value and the fix, and the manual lists every key."""

import random
import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest

from engine.core.config import Config, load_config
from engine.core.mapping import EventMapping
from engine.core.settings import Section, parse_duration
from engine.errors import ConfigError
from tests.core.streams import BASE, DAY


def only_if(**condition):
    return {"actions": {"email": {"only_if": [condition]}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"holdot": {}}, "holdot: unknown key; did you mean `holdout`?"),
        ({"actions": {"email": {"Cost": 1}}}, "actions.email.Cost: unknown key; did you mean `cost`?"),
        ({"caps": [{"zzz": 1}]}, "caps[0].zzz: unknown key; use actions, limit, per, min_spacing"),
        ({"actions": {"email": {"cost": -1}}}, "actions.email.cost = -1: input should be greater"),
        ({"actions": {"email": {"cost": float("inf")}}}, "actions.email.cost = inf"),
        ({"actions": {"none": {}}}, "add one besides `none`"),
        ({"actions": {"none": {"cost": 1}, "email": {}}}, "`none` always exists and is free"),
        ({"actions": {"a": {"renamed_from": "b"}, "b": {}}}, "'b' is claimed twice"),
        ({"actions": {"a": {"renamed_from": "none"}}}, "nothing can be `renamed_from` none"),
        ({"actions": {f"a{n}": {} for n in range(64)}}, "at most 63"),
        ({"features": {f"f{n}": "number" for n in range(1001)}}, "at most 1000"),
        ({"features": {"age": "int"}}, "'number' or 'category'"),
        ({"outcomes": {"window": 2}}, "outcomes.window = 2: write a number and a unit"),
        ({"outcomes": {"window": "0s"}}, "outcomes.window = '0s'"),
        ({"outcomes": {"window": "9999d"}}, "longest duration"),
        ({"outcomes": {"window": "2d", "id_horizon": "1d"}}, "longer than the window"),
        ({"holdout": {"share": 5}}, "holdout.share = 5: input should be less than or equal to 1"),
        ({"holdout": {"segment_by": "age"}}, 'declared as a "category"'),
        ({"timezone": "CEST"}, "timezone = 'CEST': use an IANA"),
        ({"caps": [{"limit": 2}]}, "caps[0]: give `limit` with `per`"),
        ({"caps": [{"actions": ["fax"], "min_spacing": "1d"}]}, "names 'fax': use one of email, sms"),
        (
            {"quiet_hours": [{"start": "9pm", "end": "08:00"}]},
            "quiet_hours[0].start = '9pm': write a 24-hour",
        ),
        ({"quiet_hours": [{"start": "8:00", "end": "08:00"}]}, "must differ"),
        ({"budgets": [{}]}, "budgets[0].daily: missing"),
        ({"actions": {"coupon": {"discount": 0.1}}, "budgets": [{"daily": 5}]}, "counts the fixed `cost`"),
        (only_if(feature="height", min=1), "declare it under [features]"),
        (only_if(feature="tier", min=1), "is a category"),
        (only_if(feature="age", one_of=["1"]), "without quotes"),
        (only_if(feature="age", min=2, max=1), "`min` is above `max`"),
        ({"exploration": {"floor": 0}}, "exploration.floor = 0"),
        ({"learning": {"estimator": "adaptive_random_forest"}}, "cannot take sample weights"),
        ({"kafka": {"settings": {"enable": {"auto": {"commit": True}}}}}, "the engine sets"),
        ({"kafka": {"decisions_topic": "events"}}, "named twice"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_config_names_its_key_and_the_fix(change, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_config(BASE | change)


@pytest.mark.parametrize(
    "change",
    [{"customers": {"salt": 987654321}}, {"kafka": {"settings": {"password": "987654321", "acks": 1}}}],
)
def test_an_error_echoes_no_secret(change):
    with pytest.raises(ConfigError) as raised:
        load_config(BASE | change)
    assert "987654321" not in str(raised.value)


def test_one_action_is_a_whole_config_with_a_holdout_and_no_rules():
    config = load_config({"actions": {"email": {}}})
    assert (config.holdout.share, config.caps, config.quiet_hours, config.budgets) == (0.05, [], [], [])
    assert (config.outcomes.window, config.lateness) == (7 * DAY, 7 * DAY / 50)


def test_durations_may_have_fractions_spaces_and_capitals():
    assert list(map(parse_duration, ["90s", "15m", " 1.5 H ", "7D"])) == [90, 900, 5400, 7 * DAY]


def test_any_text_is_a_duration_within_the_limit_or_is_refused():
    draw, seconds = random.Random(0), []
    pieces = [*"0179.smhdD -+e_\0\u0663", "9" * 400, "inf", "nan", "ms"]
    for _ in range(5000):
        try:
            seconds.append(parse_duration("".join(draw.choices(pieces, k=draw.randrange(7)))))
        except ValueError as error:
            assert "unit" in str(error) or "longest" in str(error)
    assert len(seconds) > 20 and all(0 <= each <= 3650 * DAY for each in seconds)


def sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        if annotation is not EventMapping:
            yield annotation
            for field in annotation.model_fields.values():
                yield from sections(field.annotation)
    else:
        for part in get_args(annotation):
            yield from sections(part)


def test_no_value_of_any_key_ends_in_another_kind_of_error():
    draw, values = (
        random.Random(0),
        [None, True, -1, 1e99, "", "\0", "1d", "a/b", [], [None], [{}], {}, {1: 1}],
    )
    keys = sorted({key for section in sections(Config) for key in section.model_fields})
    loaded = 0
    for _ in range(3000):
        inner = {draw.choice(keys): draw.choice(values)}
        table = draw.choice([draw.choice(values), inner, [inner], {"email": inner}])
        with suppress(ConfigError):
            loaded += bool(load_config(BASE | {draw.choice(list(Config.model_fields)): table}))
    assert 0 < loaded < 3000


def test_the_manual_has_a_table_of_exactly_the_keys_of_each_section():
    page = (Path(__file__).parents[2] / "docs" / "config.md").read_text(encoding="utf-8")
    tables = [set(re.findall(r"^\| `(\w+)`", block, re.MULTILINE)) for block in page.split("\n\n")]
    wanted = [set(section.model_fields) for section in sections(Config)]
    assert sorted(map(sorted, filter(None, tables))) == sorted(map(sorted, wanted))
