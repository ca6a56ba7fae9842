"""A time limit for library calls that can wait for ever after a broker has died, whatever their timeouts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from connectors.kafka.interface import BrokerError


def within(seconds: float, call: Callable[[], object]) -> None:
    """Make the call, or abandon it to a thread that cannot keep the process alive."""
    ended: Future[None] = Future()

    def run() -> None:
        try:
            call()
            ended.set_result(None)
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([ended], seconds).done:
        raise BrokerError(f"no answer within {seconds:g} s")
    ended.result()
