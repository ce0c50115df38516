"""Connections to the API and to other hosts, by way of the user's proxy if there is one."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import h11

from guard.relay.addresses import Origin
from guard.relay.link import Link
from guard.relay.route import Route
from guard.relay.tls import upstream_context

_IDLE_SECONDS = 60  # after much longer, a firewall may have dropped the connection without a word
_MAX_IDLE = 16
_CONNECT_SECONDS = 10  # for each address of a host, so that a dead IPv6 route gives way to IPv4


class ProxyRefusedError(ConnectionError):
    def __init__(self, status: int) -> None:
        self.status = status


class Upstreams:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._idle: list[tuple[Origin, Link, float]] = []
        self._open: set[Link] = set()
        self._is_closed = False
        self._lock = threading.Lock()
        self._context: ssl.SSLContext | None = None
        self._context_lock = threading.Lock()
        if any(origin.scheme == "https" for origin in route.origins):
            threading.Thread(target=self._tls, daemon=True).start()  # slow, so do it while the client starts

    @contextmanager
    def tunnel(self, origin: Origin, client: Link) -> Iterator[Link]:
        link = self._connect(origin, client, is_tunnel=True)
        try:
            yield link
        finally:
            self._drop(link)

    @contextmanager
    def borrow(self, origin: Origin, client: Link) -> Iterator[Link]:
        """For one request. A link whose response was not read to its end is closed, which cancels the request."""
        link = self._reuse(origin) or self._connect(origin, client, is_tunnel=False)
        link.client = client
        try:
            yield link
        finally:
            link.client = None
            self._put_back(origin, link)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for link in self._open:
                link.shut()
            while self._idle:
                self._idle.pop()[1].socket.close()

    def _reuse(self, origin: Origin) -> Link | None:
        while True:
            with self._lock:
                found = next((entry for entry in reversed(self._idle) if entry[0] == origin), None)
                if not found:
                    return None
                self._idle.remove(found)
            _, link, since = found
            if time.monotonic() - since < _IDLE_SECONDS and link.is_quiet():
                return link
            self._drop(link)

    def _put_back(self, origin: Origin, link: Link) -> None:
        with self._lock:
            if not self._is_closed and link.next_cycle() and link.http.trailing_data == (b"", False):
                self._idle.append((origin, link, time.monotonic()))
                if len(self._idle) <= _MAX_IDLE:
                    return
                link = self._idle.pop(0)[1]
        self._drop(link)

    def _connect(self, origin: Origin, client: Link, *, is_tunnel: bool) -> Link:
        proxy = self._route.proxy_for(origin)
        first = proxy.origin if proxy else origin
        link = Link(socket.create_connection((first.host, first.port), _CONNECT_SECONDS), h11.CLIENT)
        try:
            with self._lock:
                self._open.add(link)
                if self._is_closed:
                    raise ConnectionAbortedError
            link.client = None if is_tunnel else client  # what a tunnel's client says next is not HTTP
            if proxy and (is_tunnel or origin.scheme == "https"):
                headers = [(b"Host", origin.address.encode()), *proxy.headers]
                link.send(h11.Request(method="CONNECT", target=origin.address, headers=headers), h11.EndOfMessage())
                if not 200 <= (status := link.response().status_code) < 300:
                    raise ProxyRefusedError(status)
                if not is_tunnel:
                    link.start_over()
            if origin.scheme == "https" and not is_tunnel:
                link.start_tls(self._tls(), origin.host)
        except BaseException:
            self._drop(link)
            raise
        return link

    def _drop(self, link: Link) -> None:
        with self._lock:
            self._open.discard(link)
            link.socket.close()

    def _tls(self) -> ssl.SSLContext:
        with self._context_lock:
            self._context = self._context or upstream_context(self._route.variables)
            return self._context
