"""Times the engine beside its peers and prints the ratios as Markdown. Needs Linux and a quiet machine."""

import argparse
import os
import platform
import re
import tempfile
from pathlib import Path

from benchmarks.speed import wide
from benchmarks.speed.bench import Bench
from benchmarks.speed.latency import latency, startup
from benchmarks.speed.memory import flatness, memory
from benchmarks.speed.refinement import refinement
from benchmarks.speed.throughput import scaling, throughput
from benchmarks.tables import print_table

ROWS = {row.__name__: row for row in (throughput, latency, refinement, memory, flatness, scaling, startup)}


def main() -> None:
    known = [*ROWS, "wide", *wide.CASES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument(
        "--patient", action="store_true", help="let CausalForestDML finish, however long it takes"
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(known):
        parser.error(f"no row is named {unknown.pop()!r}: use {', '.join(known)}")
    # Idle threads in a pool spin, which would be counted as work. Every contender gets one.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

    print(
        f"{_processor()}, {os.cpu_count()} cores, Python {platform.python_version()}, scale {options.scale:g}"
    )
    rows = [row for name, row in ROWS.items() if name in options.rows]
    cases = [name for name in wide.CASES if name in options.rows or "wide" in options.rows]
    with tempfile.TemporaryDirectory(prefix="liftstream-bench-") as folder:
        bench = Bench(Path(folder), options.scale, options.patient)
        if rows:
            results = (result.cells() for row in rows for result in row(bench))
            print_table(["Path", "Liftstream", "Beside", "Ratio", "Target"], results)
        if cases:
            print_table(wide.COLUMNS, wide.wide(bench, cases))


def _processor() -> str:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


if __name__ == "__main__":
    main()
