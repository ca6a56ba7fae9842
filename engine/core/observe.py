"""Applies events to customers, in order, and gathers each trigger's features and masks.

`observe` stops before a customer's event if that customer has a trigger waiting for its decision. The loop
then scores the waiting triggers together, `record` notes their decisions, and observing goes on.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.core.clock import FORGOTTEN, REPEATED
from engine.core.consent import consent_block, record_consent, revoke_consent
from engine.core.customers import Table
from engine.core.events import (
    ACTIVITY,
    CONSENT,
    ERASE,
    HEARTBEAT,
    OUTCOME,
    PROFILE,
    SEND,
    TRIGGER,
    UNSUBSCRIBE,
)
from engine.core.features import CLEARED
from engine.core.key_table import find, put
from engine.core.remember import catch_up, happen, wait
from engine.core.rules import Caps, Channels, mask_capped, note_send
from engine.core.schema import ENGINE, HOLDOUT, Reason
from engine.core.tally import credit, enrol, group_of
from engine.models.arrays import Array, compiled_in_place
from engine.models.history import DECISION, PURCHASE, REFUND, History

SETTINGS = np.dtype(
    [
        *((name, "f8") for name in ("holdout", "ramp", "window", "stale_before", "now")),
        *((name, "i8") for name in ("segment_feature", "shadow", "paused", "live")),
    ]
)


class Terms(NamedTuple):
    """The config, as compiled code reads it."""

    settings: Array
    blank: Array
    cost: Array
    per_order: Array
    kept: Array
    history: History
    caps: Caps
    channels: Channels


class State(NamedTuple):
    """A partition's arrays."""

    table: Table
    slots: Array  # by customer key
    slots_used: Array
    consents: Array
    consents_used: Array
    followers: Array  # by trigger: the time of the customer's next decision, where it falls in the window
    followers_used: Array
    sums: Array
    segment_codes: Array


class Triggers(NamedTuple):
    """One row for each trigger of a batch that gets a decision."""

    event: Array  # its place in the batch
    slot: Array
    x: Array
    blocked: Array
    group: Array
    zone: Array


@compiled_in_place
def observe(
    terms: Terms, state: State, events: Array, features: Array, arrivals: Array, triggers: Triggers,
    start: int, stop: int, trigger: int,
) -> tuple[int, int]:  # fmt: skip
    """Apply events from `start`, filling `triggers` from row `trigger`. Returns where both stopped."""
    for place in range(start, stop):
        event, arrival = events[place], arrivals[place]
        kind, code = event["kind"], event["code"] + 0
        # An event from beyond the id horizon may be a repeat, so it must count for nothing twice.
        if arrival == REPEATED or kind == HEARTBEAT or (arrival == FORGOTTEN and kind in (OUTCOME, ACTIVITY)):
            continue
        if kind in (CONSENT, UNSUBSCRIBE):
            granted = event["value"] > 0
            record_consent(
                state.consents,
                state.consents_used,
                event["customer"],
                event["subject"],
                event["time"],
                granted,
            )
            continue
        slot = _locate(terms, state, event["customer"])
        customer, history = state.table.customers[slot], state.table.history[slot]
        if customer["undecided"]:
            return place, trigger
        customer["seen"] = max(customer["seen"], event["time"])
        if kind == TRIGGER:
            triggers.slot[trigger], customer["undecided"] = slot, True
            catch_up(terms.history, customer, history, event["time"])
            # Were a customer's clock never set back, one wild timestamp would stop it for good.
            if arrival != FORGOTTEN and event["time"] < customer["as_of"] - terms.settings[0]["window"]:
                customer["as_of"] = event["time"]
            _gather(terms, state, event, features[place], triggers, trigger)
            _mask(terms, state, event, arrival == FORGOTTEN, triggers, trigger)
            trigger += 1
        elif kind == OUTCOME:
            _order(terms, state, customer, event["time"], event["value"])
            if event["value"]:
                code = PURCHASE if event["value"] > 0 else REFUND
                wait(terms.history, customer, history, code, event["time"], event["value"])
        elif kind == ACTIVITY:
            wait(terms.history, customer, history, code, event["time"], 0.0)
        elif kind == PROFILE:
            _update_profile(customer, state.table.profile[slot], event, features[place])
        elif kind == SEND:
            note_send(terms.caps.places, state.table.sends[slot], code, event["time"])
            _side_contact(terms, state, slot, code, event["time"])
        elif kind == ERASE:
            _wipe(terms, state.table, slot, event["customer"])
            revoke_consent(state.consents, state.consents_used, event["customer"], event["time"])
    return stop, trigger


@compiled_in_place
def record(
    terms: Terms, state: State, events: Array, triggers: Triggers, chosen: Array, first: int, stop: int
) -> None:
    """Note the decisions of these triggers in their customers' history, caps and accounts."""
    settings = terms.settings[0]
    for trigger in range(first, stop):
        event, slot = events[triggers.event[trigger]], triggers.slot[trigger]
        customer, sends, time = state.table.customers[slot], state.table.sends[slot], event["time"]
        sent, logged = 0 if settings["shadow"] else chosen[trigger], event["code"] + 0
        # Live, a message goes out now, however old its trigger.
        note_send(terms.caps.places, sends, sent, max(time, settings["now"]))
        # In a backtest the engine's choice stands in for the logged one. Elsewhere both reached the customer.
        if logged > 0 and (settings["shadow"] or settings["live"] or triggers.group[trigger] != ENGINE):
            note_send(terms.caps.places, sends, logged, time)
        taken = logged if logged >= 0 else sent
        happen(terms.history, state.table.history[slot], DECISION + taken, 0.0)
        _charge(terms, state, customer, taken, time)
        if logged >= 0 and sent and settings["live"]:
            _side_contact(terms, state, slot, sent, time)
        if 0 <= time - customer["decided"] <= settings["window"]:
            put(state.followers, state.followers_used, customer["last_trigger"], time)
        customer["decided"], customer["last_trigger"], customer["undecided"] = time, event["key"], False


@compiled_in_place
def _locate(terms: Terms, state: State, key: np.uint64) -> int:
    entry = state.slots[find(state.slots, key)]
    if entry["key"]:
        return int(entry["value"])
    slot = int(state.slots_used[0])
    put(state.slots, state.slots_used, key, float(slot))
    _wipe(terms, state.table, slot, key)
    for place in range(state.table.sends.shape[1]):
        state.table.sends[slot, place] = -np.inf
    return slot


@compiled_in_place
def _wipe(terms: Terms, table: Table, slot: int, key: np.uint64) -> None:
    """Forget all but the running caps."""
    table.customers[slot] = terms.blank[0]
    table.customers[slot]["key"] = key
    for place in range(table.profile.shape[1]):
        table.profile[slot, place] = np.nan
    for place in range(table.history.shape[1]):
        table.history[slot, place] = terms.history.fresh[place]


@compiled_in_place
def _gather(terms: Terms, state: State, event: Any, given: Array, triggers: Triggers, trigger: int) -> None:
    settings, slot, x = terms.settings[0], triggers.slot[trigger], triggers.x[trigger]
    customer, history = state.table.customers[slot], state.table.history[slot]
    for place in range(len(given)):
        x[place] = given[place] if given[place] == given[place] else state.table.profile[slot, place]
    for place in range(len(history)):
        x[len(given) + place] = history[place]
    triggers.zone[trigger] = event["zone"] or customer["zone"]
    group = group_of(event["customer"], settings["holdout"], settings["ramp"])
    triggers.group[trigger] = group
    if customer["phase"] != len(state.sums):
        # Orders that were read early, but placed after this trigger, belong to the account that it opens.
        early = 0.0
        for place in range(customer["waiting"] * (customer["phase"] == 0)):
            early += customer["waiting_value"][place]
        customer["untouched_spend"] -= early
        code = x[settings["segment_feature"]] if settings["segment_feature"] >= 0 else np.nan
        enrol(state.sums, state.segment_codes, customer, group, code, event["time"])
        credit(state.sums, customer, early * terms.kept[0], 0.0, 0)
        customer["touched"] |= not settings["shadow"]


@compiled_in_place
def _mask(terms: Terms, state: State, event: Any, forgotten: bool, triggers: Triggers, trigger: int) -> None:
    settings, blocked, channels = terms.settings[0], triggers.blocked[trigger], terms.channels
    general = Reason.ALLOWED.value
    if triggers.group[trigger] != ENGINE:
        general = (
            Reason.HOLDOUT.value if triggers.group[trigger] == HOLDOUT else Reason.BUSINESS_AS_USUAL.value
        )
    elif settings["paused"]:
        general = Reason.PAUSED.value
    elif forgotten or event["time"] < settings["stale_before"]:
        general = Reason.STALE.value
    for action in range(1, len(blocked)):
        if general:
            blocked[action] = general
        elif channels.retired[action]:
            blocked[action] = Reason.RETIRED.value
        elif event["ineligible"] >> np.uint64(action) & np.uint64(1):
            blocked[action] = Reason.NOT_ELIGIBLE.value
        elif state.consents_used[0] or channels.requires_consent[action]:
            key, required = channels.key[action], channels.requires_consent[action]
            blocked[action] = consent_block(state.consents, event["customer"], key, required, channels.known)
    time = min(event["time"], settings["now"]) if settings["live"] else event["time"]
    mask_capped(terms.caps, state.table.sends[triggers.slot[trigger]], time, blocked)


@compiled_in_place
def _order(terms: Terms, state: State, customer: Any, time: float, value: float) -> None:
    enrolled = customer["phase"] > 0 and time >= customer["enrolled"]
    if not customer["touched"]:
        customer["untouched_spend"] += value
    if enrolled:
        offer = customer["offer"] if 0 <= time - customer["offered"] <= terms.settings[0]["window"] else 0
        cost = value * (terms.kept[0] - terms.kept[offer]) + (value > 0) * terms.per_order[offer]
        credit(state.sums, customer, value * terms.kept[0], cost, 0)


@compiled_in_place
def _side_contact(terms: Terms, state: State, slot: int, action: int, time: float) -> None:
    """A message that reached the customer, but that no decision will be credited with."""
    customer = state.table.customers[slot]
    _charge(terms, state, customer, action, time)
    wait(terms.history, customer, state.table.history[slot], DECISION + len(terms.cost) + action, time, 0.0)


@compiled_in_place
def _charge(terms: Terms, state: State, customer: Any, action: int, time: float) -> None:
    if action:
        credit(state.sums, customer, 0.0, terms.cost[action], 1)
        if terms.per_order[action] or terms.kept[action] != terms.kept[0]:
            customer["offer"], customer["offered"] = action, time


@compiled_in_place
def _update_profile(customer: Any, profile: Array, event: Any, given: Array) -> None:
    """An update older than the latest only fills gaps."""
    latest = event["time"] >= customer["profiled"]
    customer["profiled"] = max(customer["profiled"], event["time"])
    if event["zone"] and (latest or not customer["zone"]):
        customer["zone"] = event["zone"]
    for place in range(len(given)):
        if given[place] == given[place] and (latest or profile[place] != profile[place]):
            profile[place] = np.nan if given[place] == CLEARED else given[place]
