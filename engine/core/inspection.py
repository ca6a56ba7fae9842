"""Answers to an operator's questions: how things stand, and why a decision was made."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from engine.core.budgets import budget_names
from engine.core.fields import id_text
from engine.core.learner import Learner
from engine.core.lessons import inputs_of
from engine.core.partition import Partition
from engine.core.schema import GROUPS, Reason, Schema
from engine.models.arrays import Array
from engine.models.basis import GONE, Atom
from engine.models.history import NEVER

DRIVERS_SHOWN = 5


def describe(partitions: Sequence[Partition], learner: Learner) -> dict[str, Any]:
    """Times are epoch seconds, or None where there is none yet."""
    config = learner.schema.config
    watermark = min((partition.watermark for partition in partitions), default=-np.inf)
    closes = [close for partition in partitions if (close := partition.ledger.next_close) is not None]
    spent = sum((partition.budgets.spent_today() for partition in partitions), np.zeros(len(config.budgets)))
    return {
        "open_decisions": sum(len(partition.ledger) for partition in partitions),
        "learned_decisions": learner.learned,
        "customers": sum(len(partition.customers) for partition in partitions),
        "watermark": watermark if np.isfinite(watermark) else None,
        "next_window_close": min(closes, default=None),
        "model_version": learner.model_version,
        "drifts": learner.drifts,
        "budgets": [
            {"name": name, "limit": budget.daily, "spent": float(amount)}
            for name, budget, amount in zip(budget_names(config), config.budgets, spent, strict=True)
        ],
    }


def explain(partitions: Sequence[Partition], learner: Learner, trigger_id: str) -> dict[str, Any] | None:
    """A decision that is open or still in experience. Its drivers are those of the model served now."""
    schema = learner.schema
    key = schema.key(id_text(trigger_id) or "")
    labels = {code: text for partition in partitions for code, text in partition.labels.items()}
    open_pieces = ((rows, False) for partition in partitions for rows in partition.ledger.pieces())
    for rows, settled in chain(open_pieces, ((rows, True) for rows in learner.experience.pieces())):
        for place in np.flatnonzero(rows["trigger"] == key)[:1]:
            found = rows[place : place + 1]
            outcome = {name: _rounded(found[name][0]) for name in ("revenue", "orders")} if settled else None
            return {
                "trigger_id": trigger_id,
                **_decision(schema, found[0]),
                "inputs": _inputs(schema, found[0]["x"], labels),
                "drivers": _drivers(learner, found, labels),
                "outcome": outcome,
            }
    return None


def knows(partition: Partition, learner: Learner, customer_id: str) -> bool:
    """Whether the customer has a profile, a history or a decision. Consent alone does not count."""
    key, customers = learner.schema.key(customer_id), partition.customers.table.customers
    # An erased customer keeps a slot, which has seen no event.
    seen = np.isfinite(customers["seen"][customers["key"] == key]).any()
    pieces = chain(partition.ledger.pieces(), learner.experience.pieces())
    return bool(seen) or any(key in rows["customer"] for rows in pieces)


def _decision(schema: Schema, row: Any) -> dict[str, Any]:
    def by_action(name: str) -> dict[str, float]:
        return dict(zip(schema.actions, map(_rounded, row[name]), strict=True))

    own = {"action": schema.actions[row["chosen"]], "probabilities": by_action("offered")}
    followed = {"action": schema.actions[row["action"]], "probabilities": by_action("probabilities")}
    unsent = {"action": "none", "probabilities": {name: float(name == "none") for name in schema.actions}}
    decision = {**unsent, "shadow": own} if row["shadow"] else own
    reasons = zip(schema.actions, row["blocked"], strict=True)
    return {
        "time": float(row["time"]),
        **decision,
        **({} if followed in (own, unsent) else {"logged": followed}),
        "uplift": by_action("uplift"),
        "long_run": by_action("long_run"),
        "explored": bool(row["explored"]),
        "blocked": {name: Reason(reason).name.lower() for name, reason in reasons if reason},
        "group": GROUPS[row["group"]],
        "model_version": int(row["version"]),
    }


def _inputs(schema: Schema, x: Array, labels: dict[float, str]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for place, (name, value) in enumerate(zip(schema.layout.x, x.tolist(), strict=True)):
        shown: object = None if np.isnan(value) else _rounded(value)
        if shown is not None and name.startswith("category:"):
            shown = labels.get(value, "(a rare value)")
        elif schema.layout.lags.start <= place < schema.layout.lags.stop:
            shown = schema.actions[int(value)] if value >= 0 else None
        elif name.startswith("days_since") and value == NEVER:
            shown = None
        inputs.setdefault(_plain(name), shown)
    return inputs


def _drivers(learner: Learner, found: Array, labels: dict[float, str]) -> list[dict[str, Any]]:
    """The terms that most set this customer's effect on orders apart from the average customer's."""
    schema, scorer = learner.schema, learner.scorer
    action = int(found["chosen"][0]) or 1 + int((found["uplift"] + found["long_run"])[0, 1:].argmax())
    inputs = inputs_of(schema, learner.model, found)
    sizes = scorer.drivers(inputs, action)
    drivers = []
    for column in np.argsort(-np.abs(sizes))[:DRIVERS_SHOWN]:
        if sizes[column]:
            atoms = [atom for atom in scorer.basis.term(column) if atom.input != GONE]
            parts = [_atom_text(schema, atom, inputs[atom.input, 0], labels) for atom in atoms]
            term = " and ".join(parts) or "the average customer"
            drivers.append(
                {"action": schema.actions[action], "term": term, "orders": _rounded(sizes[column])}
            )
    return drivers


def _atom_text(schema: Schema, atom: Atom, value: float, labels: dict[float, str]) -> str:
    """What is true of this customer, be it the atom's test or its opposite."""
    name = schema.layout.inputs[atom.input]
    if np.isnan(value):
        return f"{_plain(name)} is missing"
    if atom.ramp:
        return f"{_plain(name)} = {value:.5g}"
    if atom.low == np.inf:
        test = "is missing"
    elif name.startswith("category:"):
        test = f"= {labels.get(atom.low, '(a rare value)')}"
    else:
        test = f">= {atom.low:.4g}" if atom.high == np.inf else f"from {atom.low:.4g} to {atom.high:.4g}"
    return f"{_plain(name)} {test}" if atom.low <= value < atom.high else f"not ({_plain(name)} {test})"


def _plain(name: str) -> str:
    return name.partition(":")[2] if name.startswith(("number:", "category:")) else name


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")
