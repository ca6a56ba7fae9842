"""A campaign table as the events that the engine would have seen, and a config that fits them."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from engine.core.config import NONE, Config, load_config
from engine.evaluate.errors import LogError
from engine.evaluate.tables.campaign import Campaign, Piece
from engine.evaluate.tables.cells import label

Event = dict[str, Any]

BATCH_ROWS = 4096
# Rows without a time are played in growing blocks, each learned before the next is decided. Blocks are
# this far apart, so that day and hour barely move and nothing is forgotten.
UNTIMED_STEP_SECONDS = 0.01
FIRST_BLOCK_ROWS, BLOCK_GROWTH = 32, 1 / 32
UNTIMED_START = 1_700_006_400.0
_UNTIMED_SETTINGS: dict[str, dict[str, Any]] = {
    "outcomes": {"window": "0.005s", "lateness": "0s", "id_horizon": "0.05s"},
    "customers": {"idle_expiry": "0.05s"},  # nobody returns, so a few blocks are enough to keep
    "learning": {"detect_drift": False},
}


def overridden(source: Mapping[str, Any], tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A config mapping with some keys of some tables replaced."""
    return {**source, **{name: {**source.get(name, {}), **keys} for name, keys in tables.items()}}


def table_config(campaign: Campaign, base: Mapping[str, Any], costs: Mapping[str, float]) -> Config:
    """`base` with the table's actions, in the table's order, and its features. `costs` are by action."""
    table = campaign.table
    priced = {label(name): cost for name, cost in costs.items()}
    if unknown := [name for name in costs if label(name) not in map(label, table.actions[1:])]:
        raise LogError(
            f"--cost names {unknown[0]!r}; the actions besides the control are {table.actions[1:]}"
        )
    known = {label(name): (name, action) for name, action in base.get("actions", {}).items()}
    actions = {}
    for spelling in table.actions[1:]:
        if known and label(spelling) not in known.keys() | priced.keys():
            raise LogError(
                f"the config has no price for the table's action {spelling!r}; add it under [actions], "
                f"or give --cost '{spelling}=X'"
            )
        name, action = known.get(label(spelling), (_engine_name(spelling), {}))
        cost = priced.get(label(spelling), action.get("cost", 0.0))
        # A table holds no consents, and anyone in it could have been contacted.
        actions[name] = {**action, "cost": cost, "requires_consent": False}
    declared = {label(name): name for name in base.get("features", {})}
    features = {
        declared.get(label(name), _engine_name(name)): table.features[name] for name in campaign.columns
    }
    source = {"seed": table.spec.seed, **base, "actions": actions, "features": features, "mapping": None}
    # Each row states its own outcome, so an overlapping window must not be credited with it too.
    source = overridden(source, {"outcomes": {"attribution": "named"}})
    if not table.timed:
        source = overridden(source, _UNTIMED_SETTINGS) | {"quiet_hours": [], "budgets": []}
    return load_config(source)


def table_events(
    campaign: Campaign, config: Config, start: float = UNTIMED_START
) -> Iterator[tuple[Piece, list[Event]]]:
    """Batches of rows with their events. Each row is one trigger, which carries its logged action.

    Actions and features are matched to the config's by name, in any letter case. A timed row's outcome
    arrives at the end of its window, in that batch or a later one; those due after the last row are
    sent with it. Rows without a time are played from `start`, each as a customer of its own.
    """
    table = campaign.table
    names = _action_names(table.actions, config)
    declared = {label(name): name for name in config.features}
    features = {
        column: declared[key]
        for name, column in campaign.columns.items()
        if (key := label(_engine_name(name))) in declared
    }
    delay = 0.999 * config.outcomes.window if table.timed else 0.0
    pending: deque[Event] = deque()
    played = 0
    for number, piece in enumerate(_blocks(campaign)):
        frame = piece.frame
        if not table.timed:
            frame = frame.with_columns(time=start + UNTIMED_STEP_SECONDS * number)
        played += len(frame)
        events = []
        for trigger, value in zip(
            _triggers(frame, piece, names, features, table.timed),
            frame["outcome"],
            strict=True,
        ):
            while pending and pending[0]["time"] < trigger["time"]:
                events.append(pending.popleft())
            events.append(trigger)
            if value:
                pending.append(_outcome(trigger, value, delay))
        yield piece, events + (list(pending) if played == table.rows else [])


def _triggers(
    frame: pl.DataFrame, piece: Piece, names: list[str], features: dict[str, str], timed: bool
) -> list[Event]:
    row = pl.format("data row {}", "row")
    fields = {
        "type": pl.lit("trigger"),
        "id": row,
        # Shuffled rows have no order, so a customer's other rows must not pass for their history.
        "customer_id": pl.col("customer") if timed and "customer" in frame.columns else row,
        "time": pl.col("time"),
        "logged_action": pl.col("action").replace_strict(dict(enumerate(names))),
    }
    if features:
        fields["features"] = pl.struct(pl.col(column).alias(name) for column, name in features.items())
    triggers = frame.select(**fields).to_dicts()
    if piece.probabilities is None:
        for trigger, propensity in zip(triggers, piece.propensity.tolist(), strict=True):
            trigger["logged_propensity"] = propensity
        return triggers
    # A row whose action was all but impossible for its customer is played as forced: no contrast.
    for trigger, chances, propensity in zip(
        triggers, piece.probabilities.tolist(), piece.propensity, strict=True
    ):
        if propensity:
            trigger["logged_probabilities"] = dict(zip(names, chances, strict=True))
        else:
            trigger["logged_propensity"] = 1.0
        if 0 in chances:
            trigger["eligible"] = [name for name, chance in zip(names, chances, strict=True) if chance]
    return triggers


def _outcome(trigger: Event, value: float, delay: float) -> Event:
    return {
        "type": "outcome",
        "id": f"outcome of {trigger['id']}",
        "customer_id": trigger["customer_id"],
        "time": trigger["time"] + delay,
        "value": value,
        "trigger_id": trigger["id"],
    }


def _blocks(campaign: Campaign) -> Iterator[Piece]:
    played = 0
    for piece in campaign.pieces():
        start, order = 0, piece.frame["order"].to_numpy()
        while start < len(piece.frame):
            size = min(BATCH_ROWS, FIRST_BLOCK_ROWS + int(BLOCK_GROWTH * (played + start)))
            # Learning from some of a customer's rows could give away the action and outcome of the rest.
            ties = order[start + size - 1 : start + size + BATCH_ROWS]
            stop = start + size + int(np.sum(ties[1:] == ties[:1]))
            yield piece[start:stop]
            start = stop
        played += len(piece.frame)


def _action_names(spellings: list[str], config: Config) -> list[str]:
    known = {label(name): name for name in config.action_names[1:]}
    for spelling in spellings[1:]:
        if label(_engine_name(spelling)) not in known:
            raise LogError(f"the table's action {spelling!r} is not in the config; add it under [actions]")
    return [NONE, *(known[label(_engine_name(spelling))] for spelling in spellings[1:])]


def _engine_name(name: str) -> str:
    """The config reserves `none` and takes no blank or very long names."""
    return f"'{name}'" if name in ("", NONE) else name[:128]
