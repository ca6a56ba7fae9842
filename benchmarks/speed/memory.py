"""Resident memory. Each probe runs in a fresh process, as this module, and prints its readings."""

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.speed.bench import Bench, Result
from benchmarks.speed.processes import python
from benchmarks.speed.workload import STANDARD, capped_config
from engine import Engine
from engine.core.settings import DAY
from engine.demo.shop import OPENING_TIME
from engine.demo.world import World

BYTES_BOUND = 500
BATCH = 5000
DAYS = 100


def memory(bench: Bench) -> Iterator[Result]:
    count = bench.size(1_000_000)
    empty, known, waiting = map(int, python(__name__, "footprint", count).output.split()[-3:])
    for name, grown in (("customer", known - empty), ("open decision", waiting - known)):
        size = grown / count
        yield Result(
            f"Memory per {name}, at {count:,}", f"{size:.0f} B", "500 B", size / BYTES_BOUND, at_most=1
        )


def flatness(bench: Bench) -> Iterator[Result]:
    count = bench.size(10_000_000)
    half, full = map(int, python(__name__, "churn", count).output.split()[-2:])
    yield Result(
        f"Peak memory after {count:,} events, each from a new customer",
        f"{full / 1e6:.0f} MB",
        f"after half of them: {half / 1e6:.0f} MB",
        full / half,
        at_most=1.1,
    )


class Probe:
    def __init__(self) -> None:
        world = World(replace(STANDARD, customers=BATCH), seed=0)
        self.engine = Engine(capped_config(world) | {"customers": {"idle_expiry": "7d"}})
        self.features = world.customers.describe(np.arange(BATCH))
        self.sent = 0

    def send(self, kind: str, customers: range, seconds_apart: float = 0.0) -> None:
        for first in range(0, len(customers), BATCH):
            batch = customers[first : first + BATCH]
            self.engine.process(
                [
                    {
                        "type": kind,
                        "id": f"e{number}",
                        "customer_id": f"c{customer}",
                        "time": OPENING_TIME + number * seconds_apart,
                        "features": features,
                    }
                    for number, (customer, features) in enumerate(
                        zip(batch, self.features, strict=False), self.sent
                    )
                ]
            )
            self.sent += len(batch)

    def footprint(self, count: int) -> Iterator[int]:
        """Before any customer, with each one's profile stored, and with a decision open for each."""
        for kind in ("profile", "trigger"):
            self.send(kind, range(-BATCH, 0))
        yield _resident_bytes()
        for kind in ("profile", "trigger"):
            self.send(kind, range(count))
            yield _resident_bytes()

    def churn(self, count: int) -> Iterator[int]:
        """The peak so far, halfway and at the end of a stream that long outlasts every expiry."""
        for customers in (range(count // 2), range(count // 2, count)):
            self.send("trigger", customers, DAYS * DAY / count)
            # `getrusage` would report the parent's peak, if that is higher.
            yield _status_bytes("VmHWM")


def _resident_bytes() -> int:
    # Freed memory that the allocator is holding on to is not the engine's.
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    return _status_bytes("VmRSS")


def _status_bytes(name: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields[name].removesuffix("kB"))


if __name__ == "__main__":
    print(*getattr(Probe(), sys.argv[1])(int(sys.argv[2])))
