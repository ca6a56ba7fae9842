"""Consent and opt-outs, by hashed customer and channel. They outlive idle expiry and erasure.

An entry holds 1 + the time of the latest word on it: positive if that granted consent, negative if it
withdrew it. Channel 0 stands for every channel. Two more entries count a customer's standing opt-outs
and date their latest grant.
"""

import numpy as np

from engine.core.key_table import find, put
from engine.core.schema import Reason
from engine.models.arrays import Array, compiled_in_place

ENTRIES_AN_EVENT = 3
_LATEST_GRANT, _OPT_OUTS = np.uint64(1), np.uint64(2)  # no channel's key has these bits


@compiled_in_place
def record_consent(
    entries: Array, used: Array, customer: np.uint64, channel: np.uint64, time: float, granted: bool
) -> None:
    """The latest word by event time stands. In a tie, the withdrawal does."""
    before = entries[find(entries, customer ^ channel)]["value"]
    if time + 1 < abs(before) or (granted and time + 1 == abs(before)):
        return
    put(entries, used, customer ^ channel, time + 1 if granted else -time - 1)
    if granted:
        put(entries, used, customer ^ _LATEST_GRANT, _after_grants(entries, customer, time))
    change = int(not granted) - int(before < 0)
    if change:
        standing = entries[find(entries, customer ^ _OPT_OUTS)]["value"]
        put(entries, used, customer ^ _OPT_OUTS, standing + change)


@compiled_in_place
def revoke_consent(entries: Array, used: Array, customer: np.uint64, time: float) -> None:
    """Opt out of every channel, even where a grant bears a later time."""
    record_consent(entries, used, customer, np.uint64(0), _after_grants(entries, customer, time), False)


@compiled_in_place
def _after_grants(entries: Array, customer: np.uint64, time: float) -> float:
    return float(max(time, entries[find(entries, customer ^ _LATEST_GRANT)]["value"]))


@compiled_in_place
def consent_block(
    entries: Array, customer: np.uint64, channel: np.uint64, required: bool, known: Array
) -> int:
    """The reason that masks an action on this channel, if any. With no channel, any opt-out masks it.

    So does an opt-out from a channel that is not `known`, as that may be another spelling of this one.
    """
    general = entries[find(entries, customer)]["value"]
    own = entries[find(entries, customer ^ channel)]["value"]
    unexplained = entries[find(entries, customer ^ _OPT_OUTS)]["value"]
    if unexplained and channel:
        for other in known:
            unexplained -= entries[find(entries, customer ^ other)]["value"] < 0
    if unexplained or own < 0 or (general < 0 and own <= -general):
        return Reason.OPTED_OUT.value
    return Reason.NO_CONSENT.value if required and max(own, general) <= 0 else Reason.ALLOWED.value
