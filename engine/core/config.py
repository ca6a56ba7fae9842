"""The configuration: its tables, their defaults, and errors that name the key and the fix."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, model_validator

from engine.core.deployment import Kafka, Metrics
from engine.core.mapping import EventMapping
from engine.core.settings import (
    DAY,
    ClockTime,
    Duration,
    Money,
    Name,
    PositiveDuration,
    Section,
    Share,
    ZoneName,
)
from engine.errors import ConfigError
from engine.models.estimators import DEFAULT_ESTIMATOR, check_estimator

NONE = "none"
MAX_ACTIONS = 63
MAX_FEATURES = 1000


class Condition(Section):
    """Holds when the feature has a value and the value passes every test given."""

    feature: str
    min: float | None = None
    max: float | None = None
    one_of: list[str | float | bool] | None = None
    none_of: list[str | float | bool] | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nobody qualifies; swap them")
        return self


class Action(Section):
    cost: Money = 0.0
    cost_per_order: Money = 0.0
    discount: Share = 0.0
    channel: Name | None = None
    requires_consent: bool = False
    only_if: list[Condition] = Field([])
    retired: bool = False
    renamed_from: Name | None = None


class Feature(Section):
    type: Literal["number", "category"]
    renamed_from: Name | None = None


def _short_feature(value: object) -> object:
    return {"type": value.strip().lower()} if isinstance(value, str) else value


class Outcomes(Section):
    window: PositiveDuration = 7 * DAY
    lateness: Duration | None = None
    attribution: Literal["window", "named"] = "window"
    margin: float = Field(1.0, gt=0, le=1)
    unsubscribe_penalty: Money = 0.0
    id_horizon: PositiveDuration | None = None


class Holdout(Section):
    share: Share = 0.05
    segment_by: Name | None = None


class Rollout(Section):
    ramp: Share = 1.0
    shadow: bool = False
    max_trigger_age: PositiveDuration = DAY / 4


class Cap(Section):
    actions: list[str] | None = Field(None, min_length=1)
    limit: int | None = Field(None, ge=0, le=1000)
    per: PositiveDuration | None = None
    min_spacing: PositiveDuration | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.limit is None) != (self.per is None) or (self.limit is None and self.min_spacing is None):
            raise ValueError("give `limit` with `per`, or `min_spacing`, or all three")
        return self


class QuietHours(Section):
    actions: list[str] | None = Field(None, min_length=1)
    start: ClockTime
    end: ClockTime

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == self.end:
            raise ValueError("`start` and `end` must differ")
        return self


class Budget(Section):
    actions: list[str] | None = Field(None, min_length=1)
    daily: Money
    pacing: bool = True


class Customers(Section):
    idle_expiry: PositiveDuration = 180 * DAY
    other_channels: list[Name] = Field([])
    salt: str = Field("", repr=False)


class Experience(Section):
    retention: PositiveDuration = 365 * DAY
    max_rows: int = Field(300_000, ge=1000)


class Learning(Section):
    policy: Literal["combined", "online", "forest", "dqn"] = "combined"
    estimator: str = DEFAULT_ESTIMATOR
    ipw_strength: Share = 0.2
    ipw_clip: float = Field(20.0, ge=1)
    half_life: PositiveDuration = 365 * DAY
    detect_drift: bool = True


class Exploration(Section):
    method: Literal["uncertainty", "epsilon_greedy"] = "uncertainty"
    epsilon: float = Field(1.0, gt=0, le=1)
    floor: float = Field(0.005, gt=0, le=1)
    half_life_decisions: int = Field(1000, ge=1)


class Refine(Section):
    every_decisions: int = Field(10_000, ge=1)
    every: PositiveDuration = 7 * DAY
    sample_rows: int = Field(250_000, ge=1000)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    discount_half_life: PositiveDuration = 90 * DAY
    long_term_weight: float = Field(1.0, ge=0, le=2)
    forest: bool = True
    dynamics: bool = True
    adaptive_reward: bool = True
    dqn: bool = True
    double: bool = True
    dueling: bool = True
    prioritised: bool = True
    noisy: bool = False


class Config(Section):
    """Build one with `load_config`. Durations are held in seconds."""

    seed: int = Field(0, ge=0, lt=2**63)
    timezone: ZoneName = "UTC"
    actions: dict[Name, Action] = Field(min_length=1, max_length=MAX_ACTIONS)
    features: dict[Name, Annotated[Feature, BeforeValidator(_short_feature)]] = Field(
        {}, max_length=MAX_FEATURES
    )
    outcomes: Outcomes = Outcomes()
    holdout: Holdout = Holdout()
    rollout: Rollout = Rollout()
    caps: list[Cap] = Field([])
    quiet_hours: list[QuietHours] = Field([])
    budgets: list[Budget] = Field([])
    customers: Customers = Customers()
    experience: Experience = Experience()
    learning: Learning = Learning()
    exploration: Exploration = Exploration()
    refine: Refine = Refine()
    mapping: EventMapping | None = None
    kafka: Kafka | None = None
    metrics: Metrics = Metrics()

    _source: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def source(self) -> dict[str, Any]:
        """The mapping that this was loaded from; `load_config` gives the same config from it again."""
        return self._source

    @property
    def action_names(self) -> list[str]:
        """Every action, in the order of all per-action columns. `none` is first."""
        return [NONE, *(name for name in self.actions if name != NONE)]

    @property
    def categories(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.type == "category"]

    @property
    def lateness(self) -> float:
        given = self.outcomes.lateness
        return self.outcomes.window / 50 if given is None else given

    @property
    def id_horizon(self) -> float:
        return self.outcomes.id_horizon or max(7 * DAY, 2 * (self.outcomes.window + self.lateness))

    def covered(self, actions: list[str] | None) -> list[bool]:
        """Which actions a rule applies to. A rule that names no actions covers every contact."""
        return [name != NONE and (actions is None or name in actions) for name in self.action_names]


def load_config(source: Config | Mapping[str, Any]) -> Config:
    """Validate a mapping shaped like the TOML file."""
    if isinstance(source, Config):
        return source
    try:
        config = Config.model_validate(source)
    except ValidationError as error:
        raise ConfigError("; ".join(_describe(problem) for problem in error.errors()[:5])) from None
    if problems := list(_contradictions(config)):
        raise ConfigError("; ".join(problems[:5]))
    check_estimator(config.learning.estimator)
    config._source = dict(source)
    return config


def _contradictions(config: Config) -> Iterator[str]:
    contacts = config.action_names[1:]
    if not contacts:
        yield "actions: add one besides `none`, such as [actions.email]"
    if config.actions.get(NONE, Action()) != Action():
        yield "actions.none: `none` always exists and is free; remove its settings"
    for table in ("caps", "quiet_hours", "budgets"):
        for place, rule in enumerate(getattr(config, table)):
            for name in rule.actions or ():
                if name not in contacts:
                    yield f"{table}[{place}].actions names {name!r}: use one of {', '.join(contacts)}"
    for place, budget in enumerate(config.budgets):
        if not any(config.actions[name].cost for name in contacts if name in (budget.actions or contacts)):
            yield f"budgets[{place}]: a budget counts the fixed `cost`, and none of its actions has one"
    for name, action in config.actions.items():
        for place, condition in enumerate(action.only_if):
            key, feature = f"actions.{name}.only_if[{place}]", config.features.get(condition.feature)
            listed = [*(condition.one_of or ()), *(condition.none_of or ())]
            if feature is None:
                yield f"{key}.feature = {condition.feature!r}: declare it under [features]"
            elif feature.type == "category" and (condition.min, condition.max) != (None, None):
                yield f"{key}: {condition.feature!r} is a category; use `one_of` or `none_of`"
            elif feature.type == "number" and any(isinstance(value, str) for value in listed):
                yield f"{key}: {condition.feature!r} is a number; list numbers without quotes"
    for table in ("actions", "features"):
        former = [item.renamed_from or name for name, item in getattr(config, table).items()]
        for name in {name for name in former if former.count(name) > 1}:
            yield f"{table}: {name!r} is claimed twice, by a name or `renamed_from`; keep one"
    if any(action.renamed_from == NONE for action in config.actions.values()):
        yield "actions: nothing can be `renamed_from` none"
    if (segment := config.holdout.segment_by) and segment not in config.categories:
        yield f'holdout.segment_by = {segment!r}: name a feature that is declared as a "category"'
    if config.id_horizon < config.outcomes.window + config.lateness:
        yield "outcomes.id_horizon: make it longer than the window plus lateness"


def _describe(problem: Mapping[str, Any]) -> str:
    path = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if problem["type"] == "extra_forbidden":
        known = _keys_at(path[:-1])
        close = difflib.get_close_matches(str(path[-1]).lower(), known, n=1)
        return f"{key}: unknown key; " + (
            f"did you mean `{close[0]}`?" if close else f"use {', '.join(known)}"
        )
    if problem["type"] == "missing":
        return f"{key}: missing; add it"
    advice = problem["msg"].removeprefix("Value error, ")
    # A whole table may hold secrets, so only single values are echoed, and never the salt.
    value = (
        ""
        if isinstance(problem["input"], dict) or key == "customers.salt"
        else f" = {problem['input']!r:.60}"
    )
    return f"{key or 'config'}{value}: {advice[0].lower()}{advice[1:]}"


def _keys_at(path: tuple[str | int, ...]) -> list[str]:
    section: type[Section] = Config
    parts = iter(path)
    for part in parts:
        if isinstance(part, str) and part in section.model_fields:
            annotation = section.model_fields[part].annotation
            section = _section_in(annotation) or section
            if getattr(annotation, "__origin__", None) is dict:
                next(parts, None)
    return list(section.model_fields)


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
