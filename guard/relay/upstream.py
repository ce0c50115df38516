"""Connections to the API and to other hosts, by way of the user's proxy if there is one."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import h11

from guard.relay.addresses import Origin, Proxy
from guard.relay.link import Link
from guard.relay.route import Route
from guard.relay.tls import upstream_context

_IDLE_SECONDS = 60  # after much longer, a firewall may have dropped the connection without a word
_CONNECT_SECONDS = 10  # for each address of a host, so that a dead IPv6 route gives way to IPv4


class ProxyRefusedError(ConnectionError):
    def __init__(self, status: int) -> None:
        self.status = status


class Upstreams:
    """A link that is in use needs no closing from here, as it ends with the client's."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._idle: dict[Origin, list[tuple[Link, float]]] = {origin: [] for origin in route.origins}
        self._lock = threading.Lock()
        if any(origin.scheme == "https" for origin in route.origins):
            threading.Thread(target=lambda: self._tls, daemon=True).start()  # slow, so do it while the client starts

    def connect(self, origin: Origin, client: Link | None = None) -> Link:
        """For the requests of `client`. Without one it is a tunnel, whose client says things that are not HTTP."""
        proxy = self.route.proxy_for(origin)
        first = proxy.origin if proxy else origin
        link = Link(socket.create_connection((first.host, first.port), _CONNECT_SECONDS), h11.CLIENT)
        link.client = client
        try:
            if proxy and (not client or origin.scheme == "https"):
                _ask_for_tunnel(link, proxy, origin)
            if client and origin.scheme == "https":
                link.start_over()
                link.start_tls(self._tls, origin.host)
        except BaseException:
            link.close()
            raise
        return link

    @contextmanager
    def borrow(self, origin: Origin, client: Link) -> Iterator[Link]:
        """For one request. A link whose response was not read to its end is closed, which cancels the request."""
        link = self._reuse(origin) or self.connect(origin, client)
        link.client = client
        try:
            yield link
        finally:
            with self._lock:
                if origin in self._idle and link.next_cycle() and link.http.trailing_data == (b"", False):
                    self._idle[origin].append((link, time.monotonic()))
                else:
                    link.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                for link, _ in self._idle.popitem()[1]:
                    link.close()

    def _reuse(self, origin: Origin) -> Link | None:
        with self._lock:
            while self._idle.get(origin):
                link, since = self._idle[origin].pop()
                if time.monotonic() - since < _IDLE_SECONDS and link.is_quiet():
                    return link
                link.close()
        return None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return upstream_context(self.route.variables)


def _ask_for_tunnel(link: Link, proxy: Proxy, origin: Origin) -> None:
    headers = [(b"Host", origin.address.encode()), *proxy.headers]
    link.send(h11.Request(method="CONNECT", target=origin.address, headers=headers), h11.EndOfMessage())
    if not 200 <= (status := link.response().status_code) < 300:
        raise ProxyRefusedError(status)
