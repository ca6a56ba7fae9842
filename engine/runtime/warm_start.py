"""Turns a past campaign table into settled rows, by playing it through the loop as logged decisions."""

import time
from typing import TYPE_CHECKING

from engine.api import Engine
from engine.core.config import Config
from engine.evaluate.tables.campaign import Campaign
from engine.evaluate.tables.cells import label
from engine.evaluate.tables.events import UNTIMED_STEP_SECONDS, overridden, table_events
from engine.models.layout import CLOCK
from engine.runtime import logs

if TYPE_CHECKING:
    from engine.runtime.control import Rows


def settled_rows(campaign: Campaign, config: Config) -> "Rows":
    """The table's rows, as far as `experience.max_rows` allows. Rows with no time are dated today."""
    columns = {label(name) for name in campaign.columns}
    if absent := [name for name in config.features if label(name) not in columns]:
        logs.warning("features_not_in_table", features=", ".join(absent))
    engine = Engine(_as_played(config))
    start = time.time() - UNTIMED_STEP_SECONDS * campaign.table.rows
    for _, events in table_events(campaign, engine.schema.config, start):
        engine.process(events)
    engine.close_windows()
    rows = engine.learner.experience.rows()
    if not campaign.table.timed:
        # The clock only put the rows in order. Models must find nothing to learn in it.
        clock = [engine.schema.layout.x.index(name) for name in CLOCK]
        rows["x"][:, clock] = rows["x"][:1, clock]
    return rows


def _as_played(config: Config) -> dict[str, object]:
    """Today's rules and groups did not bind that campaign, and each row states its own outcome."""
    free = {"requires_consent": False, "only_if": [], "retired": False}
    actions = {name: {**action, **free} for name, action in config.source["actions"].items()}
    source = {**config.source, "actions": actions, "mapping": None, "rollout": {}}
    source |= {"caps": [], "quiet_hours": [], "budgets": []}
    return overridden(source, {"outcomes": {"attribution": "named"}, "holdout": {"share": 0}})
