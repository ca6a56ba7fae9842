"""A worker's background thread. It reads and writes the boards, so that decisions never wait for them."""

import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from connectors.kafka.interface import BrokerError
from engine.core.config import Config
from engine.models.bundle import Bundle
from engine.runtime import logs
from engine.runtime.kafka.board import Board
from engine.runtime.kafka.cluster import Cluster
from engine.runtime.kafka.control import Control
from engine.runtime.kafka.refiner import Refiner
from engine.runtime.metrics import Monitor

TURN_SECONDS = 0.05
INSPECTION_SECONDS = 30.0


@dataclass(frozen=True)
class Orders:
    """What the control topic asks of workers."""

    paused: bool = False
    bundle: Bundle | None = None
    made_at: float | None = None


class Exchange:
    """The loop reads `orders` and `statistics`, which are replaced and never changed."""

    def __init__(self, cluster: Cluster, config: Config, monitor: Monitor, refine: bool) -> None:
        self._cluster = cluster
        self._control = Control(Board(cluster, cluster.control))
        self._shared = Board(cluster, cluster.statistics) if cluster.count > 1 else None
        self._boards = [board for board in (self._control.board, self._shared) if board]
        for board in self._boards:
            board.catch_up()
        self.orders, self.reachable = Orders(), True
        self._bundle_bytes = b""
        self._read: Mapping[str, bytes] | None = None
        self._read_orders()
        self.refiner = Refiner(config, self._control, monitor, start_jobs=refine)
        self._outgoing: dict[str, bytes] = {}
        self._offering, self._closing = threading.Lock(), threading.Event()
        self._running = ThreadPoolExecutor(1, "exchange").submit(self._run)

    @property
    def statistics(self) -> Mapping[str, bytes]:
        return self._shared.values if self._shared else {}

    def offer(self, posts: Mapping[str, bytes]) -> None:
        """Post these soon. A newer value replaces one that is still waiting."""
        with self._offering:
            self._outgoing |= posts

    def check(self) -> None:
        """Raise whatever ended the thread."""
        if self._running.done():
            self._running.result()

    def close(self) -> None:
        self._closing.set()
        self._running.exception()
        self.refiner.close()
        for board in self._boards:
            board.close()

    def _run(self) -> None:
        inspected_at = time.monotonic()
        while not self._closing.wait(TURN_SECONDS):
            try:
                for board in self._boards:
                    board.refresh()
                self._read_orders()
                self._post()
                self.refiner.turn()
                # Partitions added to an input would go unread, and their orders be taken for silence.
                if time.monotonic() - inspected_at > INSPECTION_SECONDS:
                    self._cluster.inspect()
                    inspected_at, self.reachable = time.monotonic(), True
            except BrokerError as error:
                inspected_at, self.reachable = -math.inf, False
                logs.warning("boards_unreachable", error=str(error))
                self._closing.wait(1.0)

    def _read_orders(self) -> None:
        if self._control.board.values is self._read:
            return
        self._read, history = self._control.board.values, self._control.history()
        data, bundle = self._control.bundle(history.wanted), self.orders.bundle
        if data != self._bundle_bytes:
            self._bundle_bytes, bundle = data, Bundle.from_bytes(data) if data else None
        made_at = next((made.finished_at for made in history.records if made.version == history.wanted), None)
        self.orders = Orders(self._control.paused, bundle, made_at)

    def _post(self) -> None:
        with self._offering:
            posts, self._outgoing = self._outgoing, {}
        try:
            if posts and self._shared:
                self._shared.post(posts)
        except BrokerError:
            with self._offering:
                self._outgoing = posts | self._outgoing
            raise
