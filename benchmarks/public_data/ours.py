"""The engine as an uplift model: taught a table under its default settings, then asked about new rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from engine import Engine
from engine.evaluate.tables.campaign import open_campaign
from engine.evaluate.tables.cells import labels
from engine.evaluate.tables.events import table_config, table_events

MODELS = ("Liftstream", "Liftstream, before any refinement")


def engine_scores(task, table, fold):
    """Out-of-fold scores for each of `MODELS`."""
    refined, online = np.empty((2, len(table)))
    for held in (fold == number for number in np.unique(fold)):
        engine = _taught(table.filter(~held), replace(task.spec, ignore=()))
        online[held] = _uplift(engine, task, table.filter(held), "before")
        engine.refine()
        refined[held] = _uplift(engine, task, table.filter(held), "after")
    return dict(zip(MODELS, (refined, online), strict=True))


def _taught(table, spec):
    with open_campaign(table, spec) as campaign:
        engine = Engine(table_config(campaign, {"holdout": {"share": 0}}, {}))
        for _, events in table_events(campaign, engine.schema.config):
            engine.process(events)
    engine.close_windows()
    return engine


def _uplift(engine, task, table, prefix):
    """All triggers come at one moment, so no window closes and nothing is learned from them."""
    features = table.select(list(engine.schema.config.features))
    features = features.with_columns(labels(column) for column in features if column.dtype == pl.String)
    trigger = {"type": "trigger", "time": engine.partition.watermark}
    decisions = engine.process(
        trigger | {"id": f"{prefix}{place}", "customer_id": f"{prefix}{place}", "features": row}
        for place, row in enumerate(features.to_dicts())
    )
    return [decision["uplift"][task.action] for decision in decisions]
