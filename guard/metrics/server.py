"""Serving /metrics and /healthz."""

import socket
from collections.abc import Iterable
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import structlog
from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from guard.base.errors import UsageError
from guard.metrics.families import everything
from guard.metrics.journals import Journals

log = structlog.get_logger()


class _Handler(WSGIRequestHandler):
    timeout = 30  # or a silent connection would hold its thread for good

    def log_message(self, format: str, *args: object) -> None:
        """A line for every scrape would bury the warnings."""


def serve(journals: Journals, host: str, port: int) -> None:
    def application(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            registry = CollectorRegistry(auto_describe=True)
            registry.register(everything(journals.read()))
            body: Iterable[bytes] = make_wsgi_app(registry)(environ, respond)
            return body
        is_health = environ["PATH_INFO"] == "/healthz"
        respond("200 OK" if is_health else "404 Not Found", [("Content-Type", "text/plain")])
        return [b"ok\n" if is_health else b"Try /metrics or /healthz.\n"]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, application, Server, _Handler)
    except OSError as error:
        raise UsageError(f"can't listen on {host}:{port} ({error.strerror}). Name another with --listen.") from None
    with server:
        journals.read()  # requests queue meanwhile, so healthy means caught up
        log.info("listening", host=host, port=server.server_port)
        server.serve_forever()
