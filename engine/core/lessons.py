"""From settled rows to what the models learn, for the online learner and the batch job alike."""

from collections.abc import Iterator

import numpy as np

from engine.core.rows import informative, propensity, selected
from engine.core.schema import Schema
from engine.core.settings import DAY
from engine.models.arrays import Array
from engine.models.bundle import Model, Rhythm
from engine.models.columns import build_basis, derive_inputs, expand
from engine.models.dictionary import plain_terms, spread_sample
from engine.models.history import EXPOSURE_HALF_LIVES, NEVER
from engine.models.noise import Noise
from engine.models.posterior import Posterior
from engine.models.statistics import Lesson, Statistics

PLAIN_COLUMNS = 112
ROWS_A_LESSON = 4096
NOISE_ROWS = 32_768
OUTLIER_MULTIPLE = 5.0  # of the 99th percentile of order values
MOST_SURVIVAL = 0.98  # bounds the planning horizon at 50 decisions


def training_weights(schema: Schema, rows: Array) -> Array:
    """Inverse propensities, clipped and tempered, and scaled to average 1 for each customer.

    A row that could have had no other action gets 0. The logged probabilities are never changed.
    """
    settings, chances = schema.config.learning, rows["probabilities"]
    floor, usable = np.float32(1 / settings.ipw_clip), informative(rows)
    mean = (chances * np.maximum(chances, floor) ** -settings.ipw_strength).sum(1)
    weights: Array = usable * np.maximum(propensity(rows), floor) ** -settings.ipw_strength / (mean + ~usable)
    return weights


def count_targets(rows: Array) -> Array:
    return np.stack([rows["step_orders"], rows["orders"] - rows["step_orders"], rows["unsubscribed"]])


def order_values(model: Model, rows: Array) -> Array:
    values: Array = rows["revenue"] / np.maximum(rows["orders"], 1)
    return values.clip(-model.value_limit, model.value_limit)


def lesson_from(schema: Schema, model: Model, rows: Array, inputs: Array) -> Lesson:
    counts, value = count_targets(rows), order_values(model, rows)
    action, weight = rows["action"].astype(np.int64), training_weights(schema, rows)
    return Lesson(
        expand(model.basis, inputs), action, weight, counts, value, rows["time"], model.precisions(inputs)
    )


def inputs_of(schema: Schema, model: Model, rows: Array) -> Array:
    return model.inputs(schema.layout, rows["x"], rows["customer"])


def lessons_in(schema: Schema, model: Model, rows: Array, inputs: Array | None = None) -> Iterator[Lesson]:
    """`inputs` are those of the rows, if the caller has them already."""
    for start in range(0, len(rows), ROWS_A_LESSON):
        part = slice(start, start + ROWS_A_LESSON)
        own = inputs_of(schema, model, rows[part]) if inputs is None else inputs[:, part]
        yield lesson_from(schema, model, rows[part], own)


def statistics_of(
    schema: Schema, model: Model, rows: Array, changed_at: float, inputs: Array | None = None
) -> Statistics:
    statistics = Statistics.empty(len(schema.actions), len(model.basis))
    for lesson in lessons_in(schema, model, rows, inputs):
        statistics.learn(lesson, changed_at, schema.config.learning.half_life)
    return statistics


def plain_model(schema: Schema, rows: Array) -> Model:
    """The model that serves until a refinement brings a better one: single inputs, placed by these rows."""
    inputs = derive_inputs(schema.layout, selected(rows, spread_sample(len(rows)))["x"])
    basis = build_basis(plain_terms(schema.layout, inputs, PLAIN_COLUMNS), inputs)
    return Model(basis, value_limit(rows), rhythm_of(schema, rows))


def noise_of(schema: Schema, model: Model, posterior: Posterior, rows: Array) -> Noise:
    """It reads no action, so that it weighs all actions alike, and no estimate, so that it outlives them."""
    rows = selected(rows, np.flatnonzero(informative(rows))[-NOISE_ROWS:])
    shares = np.bincount(rows["action"], minlength=len(schema.actions)) / max(len(rows), 1)
    means = np.stack([shares @ (posterior.step.mean + posterior.tail.mean), shares @ posterior.value.mean])
    means *= ~model.basis.reads(schema.layout.estimates).any(0)
    targets = np.stack([rows["orders"], order_values(model, rows)])
    counted = np.stack([np.ones(len(rows), bool), rows["orders"] > 0])
    return Noise.fit(model.basis, means, derive_inputs(schema.layout, rows["x"]), targets, counted)


def value_limit(rows: Array) -> float:
    """One mistyped order must not make every contact look worth its cost."""
    bought = rows["orders"] > 0
    sizes = np.abs(rows["revenue"][bought] / rows["orders"][bought])
    return OUTLIER_MULTIPLE * float(np.quantile(sizes, 0.99, method="lower")) if len(sizes) >= 20 else np.inf


def gaps_in_days(schema: Schema, rows: Array) -> Array:
    """The time since each row's previous decision; `NEVER` for a first one."""
    return rows["x"][:, schema.layout.x.index("days_since_decision_1")]


def rhythm_of(schema: Schema, rows: Array) -> Rhythm:
    """Lately, as many customers are taken to come back as have been seen before, and as soon."""
    gaps = gaps_in_days(schema, rows[len(rows) * 2 // 3 :]).astype(float)
    if not len(gaps):
        return Rhythm()
    discount = 0.5 ** (gaps * DAY / schema.config.refine.discount_half_life)
    survival = (gaps < NEVER) * np.minimum(discount, MOST_SURVIVAL)
    decay = tuple(float((survival * 0.5 ** (gaps / days)).mean()) for days in EXPOSURE_HALF_LIVES)
    return Rhythm(float(survival.mean()), decay)
