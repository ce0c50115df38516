"""One connection that speaks HTTP/1.1, and whose waits end when the client hangs up."""

import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import h11

CHUNK = 1 << 16
Headers = list[tuple[bytes, bytes]]

_T = TypeVar("_T")


class Link:
    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.socket = connection
        self.client: Link | None = None  # the one that an upstream link is working for
        self.tunnel: Link | None = None  # the upstream one that a client's link is spliced to
        self.http = h11.Connection(role, max_incomplete_event_size=4 * CHUNK)
        self._lock = threading.Lock()  # a tunnel has a thread for each direction, and TLS has one state

    def start_over(self) -> None:
        """After CONNECT, a new conversation begins."""
        self.http = h11.Connection(self.http.our_role, max_incomplete_event_size=4 * CHUNK)

    def start_tls(self, context: ssl.SSLContext, host: str | None = None) -> None:
        self.socket = secured = context.wrap_socket(
            self.socket, server_side=host is None, server_hostname=host, do_handshake_on_connect=False
        )
        self._when_ready(secured.do_handshake, select.POLLIN)

    def read(self, flags: int = 0) -> bytes:
        return self._when_ready(partial(self.socket.recv, CHUNK, flags), select.POLLIN)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(partial(self.socket.send, rest), select.POLLOUT) :]

    def send(self, *events: h11.Event) -> None:
        self.write(b"".join(self.http.send(event) or b"" for event in events))

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.read())
        return event

    def response(self) -> h11.Response | h11.InformationalResponse:
        """The final response's head, or a change of protocol."""
        while isinstance(event := self.receive(), h11.InformationalResponse | h11.Response):
            if event.status_code >= 200 or event.status_code == 101:
                return event
        raise ConnectionResetError

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def next_cycle(self) -> bool:
        """Makes the link ready for another request, if it can take one."""
        is_done = self.http.our_state is self.http.their_state is h11.DONE
        if is_done:
            self.http.start_next_cycle()
        return is_done

    def is_quiet(self) -> bool:
        """Whether the other side has neither spoken nor hung up. What it said is kept for `receive`."""
        try:
            with self._lock:
                self.http.receive_data(self.socket.recv(CHUNK))
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            self.http.receive_data(b"")
        return False

    def raise_if_gone(self) -> None:
        if not self.is_quiet():
            unread, is_closed = self.http.trailing_data
            if is_closed or len(unread) > 16 * CHUNK:
                raise ConnectionAbortedError

    def close(self) -> None:
        with self._lock:
            self.socket.close()

    def shut(self, how: int = socket.SHUT_RDWR) -> None:
        """Safe from any thread. It goes beneath TLS, whose own `shutdown` would leave the socket in plain text."""
        with self._lock, suppress(OSError):
            socket.socket.shutdown(self.socket, how)

    def _when_ready(self, operation: Callable[[], _T], usual_need: int) -> _T:
        while True:
            try:
                with self._lock:
                    return operation()
            except ssl.SSLWantReadError:
                self._wait(select.POLLIN)
            except ssl.SSLWantWriteError:
                self._wait(select.POLLOUT)
            except BlockingIOError:
                self._wait(usual_need)

    def _wait(self, need: int) -> None:
        waiting = select.poll()
        waiting.register(self.socket, need)
        if self.client:
            waiting.register(self.client.socket, select.POLLIN)
        if any(descriptor != self.socket.fileno() for descriptor, _ in waiting.poll()) and self.client:
            self.client.raise_if_gone()


def splice(client: Link, upstream: Link) -> None:
    """Copies bytes both ways, unread, until both sides have finished."""

    def copy(source: Link, target: Link) -> None:
        try:
            target.write(source.http.trailing_data[0])
            while data := source.read():
                target.write(data)
            target.shut(socket.SHUT_WR)
        except OSError:
            source.shut()
            target.shut()

    client.tunnel, upstream.client = upstream, None
    back = threading.Thread(target=copy, args=(upstream, client), daemon=True)
    back.start()
    copy(client, upstream)
    back.join()
