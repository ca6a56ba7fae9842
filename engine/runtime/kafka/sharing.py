"""What the partitions of a deployment tell each other: the learner's statistics, and their event times."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import orjson

from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.runtime.kafka.quiet import UNTIMED, input_times

# A share is posted once it has grown by this much, and any news is posted after the longest wait.
# A young deployment thus shares at once, and the traffic of an old one does not grow with its volume.
NEWSWORTHY_GROWTH = 0.01
SHORTEST_WAIT_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 10.0


@dataclass
class _Tab:
    settled: int = 0
    posted: int | None = None
    posted_at: float = 0.0
    times: bytes = b""


class Sharing:
    """Makes and takes the posts of the statistics board. Call it only between commits."""

    def __init__(self, learner: Learner, topics: list[str]) -> None:
        self._learner, self._topics = learner, topics
        self._tabs: dict[int, _Tab] = {}
        self._absorbed: dict[str, bytes] = {}
        self._model, self._changed_at = learner.model, learner.changed_at

    def note_settled(self, index: int, count: int) -> None:
        self._tabs.setdefault(index, _Tab()).settled += count

    def start_over(self) -> None:
        """Post and absorb everything again, as is needed when the partitions or the basis change."""
        self._absorbed.clear()
        for tab in self._tabs.values():
            tab.posted = None

    def posts(self, partitions: Collection[Partition]) -> dict[str, bytes]:
        if self._model is not self._learner.model or self._changed_at != self._learner.changed_at:
            self._model, self._changed_at = self._learner.model, self._learner.changed_at
            self.start_over()
        posts, now = {}, time.monotonic()
        for partition in partitions:
            tab = self._tabs.setdefault(partition.index, _Tab())
            news, waited = tab.settled - (tab.posted or 0), now - tab.posted_at
            wait = SHORTEST_WAIT_SECONDS if news >= NEWSWORTHY_GROWTH * tab.settled else LONGEST_WAIT_SECONDS
            if tab.posted is None or (news and waited >= wait):
                posts[f"share/{partition.index}"] = self._learner.share(partition.index)
                tab.posted, tab.posted_at = tab.settled, now
        return posts

    def time_posts(self, partitions: Collection[Partition]) -> dict[str, bytes]:
        posts = {}
        for partition in partitions:
            tab = self._tabs.setdefault(partition.index, _Tab())
            reached = zip(self._topics, input_times(partition), strict=True)
            times = orjson.dumps({topic: moment for topic, moment in reached if moment > -math.inf})
            if times != tab.times:
                posts[f"times/{partition.index}"] = tab.times = times
        return posts

    def absorb(self, board: Mapping[str, bytes], held: Collection[int]) -> None:
        for name, value in board.items():
            kind, _, index = name.partition("/")
            if kind == "share" and int(index) not in held and self._absorbed.get(name) is not value:
                self._learner.absorb(value)
                self._absorbed[name] = value


def topic_times(board: Mapping[str, bytes]) -> dict[str, float]:
    """The latest event time that any partition has reached, by topic."""
    posted: dict[str, list[float | None]] = defaultdict(list)
    for name, value in board.items():
        if name.startswith("times/"):
            for topic, moment in orjson.loads(value).items():
                posted[topic].append(moment)
    # UNTIMED is posted as null, and counts only if no partition has a time.
    return {
        topic: max((at for at in moments if at is not None), default=UNTIMED)
        for topic, moments in posted.items()
    }
