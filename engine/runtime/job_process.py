"""The refinement job's own process. `engine.runtime.jobs` starts it, with its two files as arguments."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from engine.core.rows import unpack_rows
from engine.core.schema import Schema
from engine.models.bundle import Bundle
from engine.runtime.config_file import load_with_salt
from engine.runtime.jobs import read_parts, write_parts


def main(request_descriptor: int, answer_descriptor: int) -> None:
    serve_the_worker()
    from engine.refine.job import refine

    with os.fdopen(request_descriptor, "rb") as request:
        header, (rows, live) = read_parts(request)
    schema = Schema(load_with_salt(header["config"]))
    result = refine(
        schema,
        unpack_rows(schema, rows),
        Bundle.from_bytes(live) if live else None,
        changed_at=float(header["changed_at"]),
        version=header["version"],
    )
    with os.fdopen(answer_descriptor, "wb") as answer:
        write_parts(answer, result.verdict, result.bundle.to_bytes() if result.bundle else b"")


def serve_the_worker() -> None:
    """End with the worker, yield the cores to it, and on Linux be killed first when memory runs out."""
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _end_with_the_worker() -> None:
    """Standard input is a pipe that nobody writes to. It closes when the worker ends, however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
