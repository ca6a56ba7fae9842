"""A time limit for library calls that can wait for ever after a broker has died, whatever their timeouts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from connectors.kafka.interface import BrokerError

Answer = TypeVar("Answer")


def within(seconds: float, call: Callable[[], Answer]) -> Answer:
    """Make the call, or abandon it to a thread that cannot keep the process alive."""
    ended: Future[Answer] = Future()

    def run() -> None:
        try:
            ended.set_result(call())
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([ended], seconds).done:
        raise BrokerError(f"no answer within {seconds:g} s")
    return ended.result()
