"""Runs `liftstream` commands in forked processes: real signals, locks and pipes, without a start-up each."""

import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path

from engine.cli.app import app


@cache
def _load_the_engine() -> None:
    import engine.runtime.folder.deployment
    import engine.runtime.folder.run  # noqa: F401
    from engine import Engine

    # Compiled functions are loaded on first use.
    warm = Engine({"actions": {"email": {}}, "features": {"age": "number"}, "outcomes": {"window": "1s"}})
    kinds = ["trigger", "outcome"] * 40
    warm.process(
        [{"type": kind, "id": n, "customer_id": n // 2, "time": n / 4} for n, kind in enumerate(kinds)]
    )


class Command:
    """A running command. `prepare` runs first in its process; `stdin` and `stdout` are descriptors."""

    def __init__(self, *arguments, prepare=None, stdin=None, stdout=None):
        _load_the_engine()
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.code = None
        self.pid = os.fork()
        if not self.pid:
            os.dup2(os.open(os.devnull, os.O_RDONLY) if stdin is None else stdin, 0)
            os.dup2(self._out.fileno() if stdout is None else stdout, 1)
            os.dup2(self._err.fileno(), 2)
            _let_go_of_other_pipes()
            os._exit(_exit_code(list(map(str, arguments)), prepare))

    @property
    def out(self) -> str:
        return os.pread(self._out.fileno(), 1 << 26, 0).decode()

    @property
    def err(self) -> str:
        return os.pread(self._err.fileno(), 1 << 26, 0).decode()

    def wait(self):
        if self.code is None:
            self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert "Traceback" not in self.err, self.err
        return self

    def succeeded(self):
        assert self.wait().code == 0, self.err
        return self

    def refusal(self) -> str:
        """The one line that a failed command ends with."""
        assert self.wait().code > 0, self.err
        (line,) = (line for line in self.err.splitlines() if not line.startswith("{"))
        return line

    def signal(self, number=signal.SIGTERM):
        os.kill(self.pid, number)
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.code is None:
            self.signal(signal.SIGKILL)


def _let_go_of_other_pipes() -> None:
    """A copy of a pipe's other end would keep it from ever closing."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for name in Path("/dev/fd").iterdir():
        if int(name.name) > 2 and name.is_fifo():
            os.dup2(nothing, int(name.name))


def _exit_code(arguments: list[str], prepare: Callable[[], None] | None) -> int:
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1)
    try:
        if prepare:
            prepare()
        app(arguments, prog_name="liftstream")
    except SystemExit as ended:
        sys.stdout.flush()
        return int(ended.code or 0)
    except BaseException:
        traceback.print_exc()
    return 70
