"""The relay of one run: its port, its threads and its files."""

import os
import secrets
import select
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType

import h11

from guard.base.files import replace_file
from guard.relay.connection import Service
from guard.relay.environment import base_url_variables, env_file, proxy_variables, restoring_script
from guard.relay.exchange import Witness
from guard.relay.link import Link
from guard.relay.route import HINTS, Route
from guard.relay.tls import extra_authorities, make_authority
from guard.relay.upstream import Upstreams

_PATIENCE = 0.25  # seconds that `close` waits for exchanges to end


class Relay:
    """Listens at once. The client needs `variables` both in its environment and in the `env` of `--settings`."""

    def __init__(
        self,
        route: Route,
        witness: Witness,
        folder: str,
        extra: Mapping[str, str] = MappingProxyType({}),
        command_path: str | None = None,
    ) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._listener.setblocking(False)
        address, secret = f"127.0.0.1:{self._listener.getsockname()[1]}", secrets.token_hex(16)
        stem = os.path.join(os.path.abspath(folder), f"relay-{secrets.token_hex(4)}")
        self._files: list[str] = []
        self.variables = {**extra, "CLAUDE_ENV_FILE": f"{stem}.sh"} | ({HINTS: "1"} if route.adds_hints else {})
        context = None
        if route.base_url_name:
            self.variables |= base_url_variables(route, route.base_url_name, address, secret)
        else:
            self.variables |= proxy_variables(route, address, secret)
            if hosts := [origin.host for origin in route.origins if origin.scheme == "https"]:
                authority, context = make_authority(hosts, folder)
                self._write(f"{stem}.pem", authority + extra_authorities(route.variables))
                self.variables["NODE_EXTRA_CA_CERTS"] = f"{stem}.pem"
        self._write(f"{stem}.restore", os.fsencode(restoring_script(self.variables, route.variables)))
        self._write(f"{stem}.sh", os.fsencode(env_file(f"{stem}.restore", route.variables, command_path)))
        self._service = Service(route, witness, Upstreams(route), folder, context, secret)
        self._clients: dict[Link, threading.Thread] = {}
        self._lock = threading.Lock()
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Breaks every connection. Each exchange has ended by then, unless one of its own methods is blocking."""
        self._stop.close()
        self._acceptor.join()
        with self._lock:
            clients = dict(self._clients)
        for client in clients:
            client.shut()
            if client.tunnel:
                client.tunnel.shut()
        self._service.upstreams.close()
        deadline = time.monotonic() + _PATIENCE
        for thread in clients.values():
            thread.join(max(deadline - time.monotonic(), 0))
        for path in self._files:
            with suppress(OSError):
                os.unlink(path)

    def _write(self, path: str, content: bytes) -> None:
        replace_file(path, content, mode=0o600)
        self._files.append(path)

    def _accept(self) -> None:
        with self._listener, self._stopped:
            waiting = select.poll()
            waiting.register(self._listener, select.POLLIN)
            waiting.register(self._stopped, select.POLLIN)
            while self._stopped.fileno() not in dict(waiting.poll()):
                try:
                    client = Link(self._listener.accept()[0], h11.SERVER)
                except OSError:
                    time.sleep(0.01)  # out of descriptors, or the caller has gone already
                    continue
                with self._lock:
                    self._clients[client] = thread = threading.Thread(target=self._serve, args=(client,), daemon=True)
                    thread.start()

    def _serve(self, client: Link) -> None:
        try:
            # Whichever side broke off, the client finds its connection broken, and does what it would unguarded.
            with suppress(OSError, h11.ProtocolError):
                self._service.serve(client)
        finally:
            with self._lock:
                del self._clients[client]
            client.close()
