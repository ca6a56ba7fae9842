"""Turns SIGTERM and Ctrl-C into a request that the loop honours between commits."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


@dataclass
class StopRequest:
    """True once a signal has asked the worker to finish its batch and end."""

    by: signal.Signals | None = None

    def __bool__(self) -> bool:
        return self.by is not None


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second signal ends the process at once, as safely as any crash. Ctrl-C is raised at the end."""
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        request.by = signal.Signals(number)
        for stop_signal in former:
            signal.signal(stop_signal, signal.SIG_DFL)

    former = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in former:
        signal.signal(number, note)
    try:
        yield request
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
    if request.by is signal.SIGINT:
        raise KeyboardInterrupt
