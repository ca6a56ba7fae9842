"""A scheduled refinement. Gathering every partition's experience is heavy, so it is kept from the worker."""

import sys
from contextlib import closing

import orjson

from engine.core.config import load_config
from engine.errors import LiftstreamError
from engine.runtime import logs
from engine.runtime.job_process import serve_the_worker
from engine.runtime.kafka.deployment import KafkaDeployment


def main(cause: str) -> int:
    config = load_config(orjson.loads(sys.stdin.buffer.readline()))
    serve_the_worker()
    logs.configure_logs()
    try:
        with closing(KafkaDeployment(config)) as deployment:
            return int(deployment.refine(cause=cause).result == "failed")
    except LiftstreamError as error:
        logs.error("refinement_failed", error=str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
