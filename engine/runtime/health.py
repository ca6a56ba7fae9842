"""The HTTP endpoints of a worker: /metrics for Prometheus, /healthz and /readyz for its supervisor."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socket import AF_INET, AF_INET6

from prometheus_client import CollectorRegistry, MetricsHandler

from engine.core.deployment import Metrics
from engine.errors import LiftstreamError
from engine.runtime import logs

STALLED_AFTER_SECONDS = 300.0


class Health:
    """Alive means that the loop still turns. Ready means that its state is restored and it takes events."""

    def __init__(self) -> None:
        self.ready = False
        self.beat()

    def beat(self) -> None:
        """Call on every turn of the loop, idle ones included, and during a long restore."""
        self._last_beat = time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._last_beat < STALLED_AFTER_SECONDS


@contextmanager
def serve(settings: Metrics, metrics: CollectorRegistry, health: Health) -> Iterator[int | None]:
    """Answer on the configured port, if there is one, until the block ends. Port 0 takes a free one."""
    if settings.port is None:
        yield None
        return

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:  # noqa: N802
            path = self.path.partition("?")[0]
            checks = {"/healthz": health.alive, "/readyz": health.alive and health.ready}
            if path in ("/", "/metrics"):
                super().do_GET()
            elif path not in checks:
                self.send_error(HTTPStatus.NOT_FOUND)
            elif checks[path]:
                self.send_response(HTTPStatus.OK)
                self.end_headers()
                self.wfile.write(b"ok\n")
            else:
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)

    class Server(ThreadingHTTPServer):
        address_family = AF_INET6 if ":" in settings.host else AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            logs.warning("scrape_failed")

    try:
        server = Server((settings.host, settings.port), Handler)
    except OSError as error:
        raise LiftstreamError(
            f"cannot serve metrics on {settings.host}:{settings.port}: {error.strerror}; change [metrics]"
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
    logs.info("serving_metrics", host=settings.host, port=server.server_port)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
