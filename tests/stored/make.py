"""Writes this release's state folder for the stored-format test: `make stored-format`.

Run it when the format version rises. The archives of released formats are never rewritten.
"""

import signal
import tarfile
import tempfile
from pathlib import Path

from engine.runtime.folder.store import FORMAT_VERSION
from tests.support.site import CONFIG, Site, campaign_events, trigger
from tests.support.waiting import wait_until

HISTORY = 2000
CAPPED = "customer-at-the-cap"
LAST_SECOND = 10 * HISTORY + 4000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), campaign_events(HISTORY), CONFIG)
        site.run("--no-refine")
        assert site.ask("refine")["result"] == "promoted"
        sends = [trigger(f"s{n}", CAPPED, LAST_SECOND, type="send", action="email") for n in range(3)]
        site.append([*sends, trigger("last", "customer-00001", LAST_SECOND)])
        # Killed, so that the folder holds a journal as well as a snapshot.
        with site.start("--follow", "--no-refine") as worker:
            wait_until(lambda: len(site.decisions()) > HISTORY)
            site.command("resume").succeeded()
            worker.signal(signal.SIGKILL)
        site.ask("status")
        with tarfile.open(Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz"), "w:xz") as archive:
            archive.add(site.config, site.config.name)
            archive.add(site.state, site.state.name)


if __name__ == "__main__":
    main()
