"""The config, turned once into the places, keys and arrays that the loop works with."""

import math
from collections.abc import Sequence
from enum import IntEnum
from hashlib import blake2b
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from engine.core.config import Config
from engine.core.hashing import SECRET_BYTES, siphash
from engine.errors import StateError
from engine.models.arrays import Array
from engine.models.layout import Layout
from engine.models.prices import Prices

CODE_BITS = 23  # a category's code, and the next one up, are exact in float32
GROUPS = ("engine", "holdout", "business_as_usual")
ENGINE, HOLDOUT, BUSINESS_AS_USUAL = range(3)


class Reason(IntEnum):
    """Why an action was masked. Where several apply, the first to be checked is logged."""

    ALLOWED = 0
    HOLDOUT = 1
    BUSINESS_AS_USUAL = 2
    PAUSED = 3
    STALE = 4
    RETIRED = 5
    NOT_ELIGIBLE = 6
    OPTED_OUT = 7
    NO_CONSENT = 8
    CAP = 9
    CONDITION = 10
    QUIET_HOURS = 11
    BUDGET = 12


class Schema:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.actions = config.action_names
        self.features = list(config.features)
        digest = blake2b(f"{config.seed}/{config.customers.salt}".encode(errors="surrogatepass")).digest()
        # One end of a digest says nothing of the other, so the check can be stored.
        self._secret, self._salt_check = digest[:SECRET_BYTES], digest[-8:].hex()
        self.layout = Layout(
            self.actions,
            [f"{feature.type}:{name}" for name, feature in config.features.items()],
            _former(config),
        )
        contacts = [config.actions[name] for name in self.actions[1:]]
        self.costs = np.array([0, *(action.cost for action in contacts)])
        self.per_order = np.array([0, *(action.cost_per_order for action in contacts)])
        self.kept = config.outcomes.margin - np.array([0, *(action.discount for action in contacts)])
        penalty = np.full(len(self.actions), config.outcomes.unsubscribe_penalty)
        self.prices = Prices(
            *np.array([self.costs, self.per_order, self.kept, penalty], np.float32)[..., None]
        )
        by_action, width = (len(self.actions),), (len(self.layout.x),)
        self.row = np.dtype(
            [
                ("time", "f8"),
                ("customer", "u8"),  # keys: no row holds an id
                ("trigger", "u8"),
                ("position", "i8"),  # in the partition's stream
                ("version", "i4"),
                ("partition", "i4"),
                # Set when the window closes. The step is the part before the customer's next decision.
                *((name, "f4") for name in ("revenue", "orders", "step_orders", "unsubscribed")),
                ("x", "f4", width),
                ("probabilities", "f4", by_action),  # of `action`: the logged one, or else the engine's
                ("offered", "f4", by_action),  # the probabilities behind `chosen`, the engine's own choice
                ("uplift", "f4", by_action),
                ("long_run", "f4", by_action),
                ("blocked", "u1", by_action),
                *((name, "u1") for name in ("action", "chosen", "group")),
                ("explored", "?"),
                ("shadow", "?"),
                ("filled", "?"),  # only the propensity was logged; the rest of the vector is spread evenly
                ("partial", "?"),  # the label cannot be trusted, as when the trigger came after its window
            ],
            align=True,
        )

    def keys(self, ids: Sequence[str]) -> Array:
        """The salted hashes that stand for these ids in all stored state. None is zero."""
        return siphash(self._secret, ids) | np.uint64(1)

    def key(self, text: str) -> int:
        return int(self.keys([text])[0])

    def stamp(self) -> dict[str, Any]:
        """What stored arrays need beside them to be read under a later config."""
        return {"actions": self.actions, "x": self.layout.x, "salt_check": self._salt_check}

    def check(self, stamp: dict[str, Any]) -> None:
        if stamp["salt_check"] != self._salt_check:
            raise StateError(
                "the state was written with another `seed` or `customers.salt`. Customers, opt-outs and "
                "repeated ids would go unrecognised; put the old values back"
            )

    def unchanged(self, stamp: dict[str, Any]) -> bool:
        return bool(stamp["actions"] == self.actions and stamp["x"] == self.layout.x)


def category_label(value: object) -> str | None:
    """One spelling for each category: case and outer spaces are ignored, and 3, 3.0 and "3" are the same."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        value = None if not math.isfinite(value) else int(value) if value.is_integer() else value
    return str(value).strip().casefold() or None if isinstance(value, str | int | float) else None


def category_code(label: str) -> float:
    return float(xxh3_64_intdigest(label.encode(errors="replace")) >> (64 - CODE_BITS))


def channel_key(channel: str | None) -> int:
    """0 stands for every channel."""
    return 0 if channel is None else xxh3_64_intdigest(channel.strip().casefold().encode()) << 2 & (2**64 - 1)


def _former(config: Config) -> dict[str, str]:
    kinds = [
        *((feature.type, name, feature.renamed_from) for name, feature in config.features.items()),
        *(("action", name, action.renamed_from) for name, action in config.actions.items()),
    ]
    return {f"{kind}:{old}": f"{kind}:{new}" for kind, new, old in kinds if old}
