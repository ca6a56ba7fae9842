"""The peer for throughput: Quix Streams counts each key's events, exactly once. Runs in its own venv."""

import sys

from quixstreams import Application


def count(event, state):
    total = state.get("count", 0) + 1
    state.set("count", total)
    return {"id": event["id"], "count": total}


def main(servers, group, source, sink, state_folder):
    app = Application(
        broker_address=servers,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=state_folder,
        loglevel="ERROR",
    )
    app.dataframe(app.topic(source)).apply(count, stateful=True).to_topic(app.topic(sink))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
