"""Turns a partition's records into its own events, events for other partitions, and dead letters."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from connectors.kafka.interface import Fetched, Place, Record
from engine.core.fields import id_text
from engine.runtime.kafka.chunks import CHUNK_BYTES
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.intake import Taken
from engine.runtime.kafka.placement import homes
from engine.runtime.records import dead_letter, parse_records


@dataclass
class Routed:
    """`inputs` and `origins` go with `events`; an origin indexes the taken records, or is -1."""

    events: list[Any] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    rejected: list[tuple[int, str]] = field(default_factory=list)
    forwarded: dict[Place, list[Record]] = field(default_factory=lambda: defaultdict(list))

    def add(self, event: object, source: int) -> None:
        self.events.append(event)
        self.inputs.append(source)
        self.origins.append(-1)


def _portable(event: object) -> bytes | None:
    """None for an event that no transaction could carry, and that would block its partition for good."""
    try:
        value = orjson.dumps(event)
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes.
        return None
    return value if len(value) <= CHUNK_BYTES else None


class Router:
    """An event found outside its customer's partition goes on to that one's inbox, keyed by its topic."""

    def __init__(self, cluster: Cluster, index: int) -> None:
        self._cluster, self._index = cluster, index
        self.places = [Place(topic, index) for topic in cluster.settings.input_topics]
        self._sources = {place.topic.encode(): source for source, place in enumerate(self.places)}

    def route(self, inbox: Fetched | None, taken: Taken) -> Routed:
        routed = Routed()
        if inbox:
            received = parse_records(inbox.values, None, str)
            for event, origin in zip(received.events, received.origins, strict=True):
                routed.add(event, self._sources.get(inbox.keys[origin] or b"", 0))
        events, origins = taken.parsed.events, taken.parsed.origins
        routed.rejected += taken.parsed.rejected
        if not isinstance(origins, range):
            blank = (at for at, value in enumerate(taken.values) if not value.strip())
            routed.rejected += [(at, "the record has no value") for at in blank]
        if strays := self._strays(events):
            for at, home in strays.items():
                topic = self.places[taken.sources[origins[at]]].topic
                if value := _portable(events[at]):
                    routed.forwarded[self._cluster.inbox(home)].append((topic.encode(), value))
                else:
                    reason = "on the wrong partition, and too large or deeply nested to be sent on"
                    routed.rejected.append((origins[at], reason))
            events = [event for at, event in enumerate(events) if at not in strays]
            origins = [origin for at, origin in enumerate(origins) if at not in strays]
        routed.events += events
        routed.origins += origins
        routed.inputs += map(taken.sources.__getitem__, origins)
        return routed

    def dead_letters(self, taken: Taken, routed: Routed, refused: list[tuple[int, str]]) -> list[Record]:
        """For the unreadable records, and for the events that the decoder `refused`."""
        letters = [self._letter(taken, at, reason) for at, reason in routed.rejected]
        for at, reason in refused:
            if routed.origins[at] >= 0:
                letters.append(self._letter(taken, routed.origins[at], reason))
            else:
                where = self._cluster.inbox(self._index)._asdict()
                letters.append(dead_letter(orjson.dumps(routed.events[at]), reason, **where))
        return [(None, letter) for letter in letters]

    def _strays(self, events: list[Any]) -> dict[int, int]:
        """The home partition of each event that is not at home, by the event's index."""
        count = self._cluster.count
        if count == 1:
            return {}
        customers = [(type(event) is dict and id_text(event.get("customer_id"))) or "" for event in events]
        found = homes(customers, count)
        return {at: int(found[at]) for at in np.flatnonzero(found != self._index).tolist() if customers[at]}

    def _letter(self, taken: Taken, at: int, reason: str) -> bytes:
        place, offset = self.places[taken.sources[at]], taken.offsets[at]
        return dead_letter(taken.values[at], reason, **place._asdict(), offset=offset)
