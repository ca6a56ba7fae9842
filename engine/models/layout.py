"""Names and places of everything that a model reads. Stored models find their inputs by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.models.arrays import Array
from engine.models.history import EXPOSURE_HALF_LIVES, LAGS, define_history, history_columns

CLOCK = ["date", "hour", "weekday"]  # local; the date counts days since 1970
# Exposure by decisions: each kernel falls in a straight line over that many of the latest decisions.
LAG_SPANS = (1, 3, LAGS)
_NAMES_A_FEATURE = ("number", "category")


class Layout:
    """`x` holds declared features, history and the clock. `inputs` adds what is derived from them.

    `features` are spelled "number:age" or "category:tier". `former` maps old spellings to new
    ones, where an action is spelled "action:email".
    """

    def __init__(self, actions: list[str], features: list[str], former: dict[str, str] | None = None) -> None:
        self.actions, self._former = actions, former or {}
        self.history = define_history(actions)
        self.x = [*features, *history_columns(actions), *CLOCK]
        self.declared = slice(0, len(features))
        self.remembered = slice(len(features), len(self.x) - len(CLOCK))
        self.date = self.remembered.stop
        self.lags = slice(len(features), len(features) + LAGS)

        contacts = {f":{name}": [place] for place, name in enumerate(actions[1:], 1)}
        if len(contacts) > 1:
            contacts["_any"] = list(range(1, len(actions)))
        lag_weights, time_weights = self._lag_exposures(contacts), self._time_exposures(contacts)
        self.lag_weights = np.array(list(lag_weights.values()), np.float32)  # (exposure, lag, action)
        self.time_weights = np.array(list(time_weights.values()), np.float32)  # (exposure, x)
        forest = [f"forest_{part}:{name}" for part in ("effect", "spread") for name in actions[1:]]
        effects = [f"fitted_effect:{name}" for name in actions[1:]]
        self.inputs = [*self.x, *lag_weights, *time_weights, *forest, *effects]
        self.exposures = slice(len(self.x), len(self.x) + len(lag_weights) + len(time_weights))
        self.estimates = slice(self.exposures.stop, len(self.inputs))
        self.forest = slice(self.estimates.start, self.estimates.start + len(forest))
        self.effects = slice(self.forest.stop, len(self.inputs))
        self._contacts = len(contacts)

    def current(self, name: str) -> str:
        """Today's name for a stored input."""
        kind, colon, subject = name.partition(":")
        if kind in _NAMES_A_FEATURE or not colon:
            return self._former.get(name, name)
        action = f"action:{subject}"
        return kind + self._former.get(action, action).removeprefix("action")

    def input_places(self, stored: Sequence[str]) -> Array:
        """Where each stored input is now; -1 if it is gone."""
        return _places(self._renamed(stored), self.inputs)

    def x_sources(self, stored: Sequence[str]) -> Array:
        """For each column of `x`, its place among the stored ones; -1 if it is new."""
        return _places(self.x, self._renamed(stored))

    def action_sources(self, stored: Sequence[str]) -> Array:
        """For each action, its place among the stored ones; -1 if it is new."""
        wanted = [f"action:{name}" for name in self.actions]
        return _places(wanted, self._renamed([f"action:{name}" for name in stored]))

    def action_places(self, stored: Sequence[str]) -> Array:
        """Where each stored action is now; -1 if it is gone."""
        renamed = self._renamed([f"action:{name}" for name in stored])
        return _places(renamed, [f"action:{name}" for name in self.actions])

    def contact_of(self, exposure: Any) -> Any:
        """The action that the exposure at this place measures; one past the last for "any"."""
        return 1 + (exposure - self.exposures.start) % self._contacts

    def exposures_to(self, contact: int) -> range:
        """The places of a contact's exposures, those by decisions first."""
        return range(self.exposures.start + contact - 1, self.exposures.stop, self._contacts)

    def exposures_to_any(self) -> range:
        return self.exposures_to(self._contacts)

    def reach(self, survival: float, decay: Sequence[float]) -> Array:
        """(exposure, action): the exposure that one contact leaves, summed over the later decisions.

        `survival` is the discounted chance of a next decision, and `decay` is that times the share
        of an exposure left by then, for each half-life.
        """
        by_lag = np.einsum("ela,l->ea", self.lag_weights, survival ** np.arange(1, LAGS + 1))
        added = np.zeros((len(self.x), len(self.actions)))
        for days, left in zip(EXPOSURE_HALF_LIVES, decay, strict=True):
            for place, name in enumerate(self.actions[1:], 1):
                added[self.x.index(f"exposure_{days}d:{name}"), place] = left / (1 - left)
        return np.concatenate([by_lag, self.time_weights @ added])

    def _renamed(self, stored: Sequence[str]) -> list[str]:
        # A name that was stored already stays, so that `renamed_from` can be left in the config.
        known = set(stored)
        return [name if (new := self.current(name)) in known else new for name in stored]

    def _lag_exposures(self, contacts: dict[str, list[int]]) -> dict[str, Array]:
        weights = {}
        for span in LAG_SPANS:
            for suffix, members in contacts.items():
                table = np.zeros((LAGS, len(self.actions)))
                table[:span, members] = (1 - np.arange(span) / span)[:, None]
                weights[f"last_{span}{suffix}"] = table
        return weights

    def _time_exposures(self, contacts: dict[str, list[int]]) -> dict[str, Array]:
        weights = {}
        for days in EXPOSURE_HALF_LIVES:
            for suffix, members in contacts.items():
                names = [f"exposure_{days}d:{self.actions[member]}" for member in members]
                weights[f"last_{days}d{suffix}"] = np.isin(self.x, names)
        return weights


def _places(names: Sequence[Any], among: Sequence[Any]) -> Array:
    at = {name: place for place, name in enumerate(among)}
    return np.array([at.get(name, -1) for name in names], np.int64)
