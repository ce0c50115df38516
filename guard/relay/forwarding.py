"""One request's trip upstream and back, repeated or refused as the exchange decides."""

import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import h11

from guard.base.codec import dumps
from guard.base.outline import pieces_of
from guard.relay.addresses import Origin
from guard.relay.asking import FAULT, Asker, StoppedError
from guard.relay.compression import decoder_for
from guard.relay.exchange import Go, Refuse
from guard.relay.formats import Event
from guard.relay.link import Headers, Link, splice
from guard.relay.reading import Reader
from guard.relay.upstream import ProxyRefusedError, Upstreams

_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding")
# A body that was read goes on uncompressed, since only then can it be cut between events.
_OF_THE_ENCODING = (b"content-encoding", b"content-length")


@dataclass
class Trip:
    client: Link
    upstreams: Upstreams
    origin: Origin
    head: h11.Request
    body: IO[bytes]
    asker: Asker | None  # None for what passes unread
    _reader: Reader | None = None

    def make(self) -> None:
        """Raises OSError or h11's error if either side breaks off. The caller then drops the client likewise."""
        try:
            if self.asker and self.asker.expects_message:
                self.asker.begin()
            while not self._attempt():
                self.client.raise_if_gone()
        except StoppedError as stopped:
            self._refuse(stopped.decision if isinstance(stopped.decision, Refuse) else FAULT)
        except ssl.SSLCertVerificationError as error:
            self._refuse(Refuse(f"model-floor rejected the certificate of {self.origin.host}: {error.verify_message}"))
        except ProxyRefusedError as error:
            send_error(self.client, error.status, "the proxy refused the connection")

    @property
    def _has_answered(self) -> bool:
        return self.client.http.our_state is not h11.SEND_RESPONSE

    def _attempt(self) -> bool:
        """False if the request is to go again."""
        with self.upstreams.borrow(self.origin, self.client) as upstream:
            self._send(upstream)
            response = upstream.response()
            if isinstance(response, h11.InformationalResponse):
                self.client.send(response)
                splice(self.client, upstream)
                return True
            try:
                self._answer(response, upstream.body())
            except StoppedError as stopped:
                if stopped.decision is Go.AGAIN and not self._has_answered:
                    return False
                raise
        self.client.send(h11.EndOfMessage())
        return True

    def _send(self, upstream: Link) -> None:
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):  # a server may answer early, and close
            upstream.send(self.head)
            for chunk in pieces_of(self.body):
                upstream.send(h11.Data(chunk))
            upstream.send(h11.EndOfMessage())

    def _answer(self, response: h11.Response, body: Iterable[bytes]) -> None:
        asker, status, headers = self.asker, response.status_code, dict(response.headers)
        decode = decoder_for(b",".join(value for name, value in response.headers if name == b"content-encoding"))
        is_stream = b"event" in headers.get(b"content-type", b"")
        if asker and (self.head.method == b"POST" or is_stream):
            if status >= 400:
                asker.ask(lambda exchange: exchange.failed(status))
            elif status >= 300:
                asker.report_unreadable("the API redirects the request, which would take it past the relay")
            elif not decode:
                asker.report_unreadable("the response has an unknown Content-Encoding")
            else:
                if is_stream and not asker.expects_message:
                    self.client.send(self._head(response, _OF_THE_ENCODING))  # its first event may be far off
                self._reader = Reader(asker, headers)
                return self._pass_on(self._head(response, _OF_THE_ENCODING), self._reader.allowed(decode(body)))
        self.client.send(head := self._head(response, ()))
        return self._pass_on(head, body)

    def _head(self, response: h11.Response, dropped: tuple[bytes, ...]) -> h11.Response:
        headers = [pair for pair in response.headers.raw_items() if pair[0].lower() not in (*_HOP_BY_HOP, *dropped)]
        if response.status_code == 200 and self.origin in self.upstreams.route.origins:
            headers += self.upstreams.route.marks
        return h11.Response(status_code=response.status_code, headers=headers, reason=response.reason)

    def _pass_on(self, head: h11.Response, body: Iterable[bytes]) -> None:
        """A head that has not gone yet waits for the body, so that the request can still be repeated or refused."""
        for chunk in body:
            self.client.send(*([] if self._has_answered else [head]), h11.Data(chunk))
        if not self._has_answered:
            self.client.send(head)

    def _refuse(self, refusal: Refuse) -> None:
        # This code alone makes an error final. Without it the client asks again unstreamed after an error event,
        # and on AWS it takes a 403 for stale credentials.
        error = _error("permission_error", refusal.message, details={"error_code": "dlp_request_denied"})
        if not self._has_answered:
            _send_json(self.client, 403, error, [(b"x-should-retry", b"false")])
        elif self._reader:
            self.client.send(h11.Data(self._reader.splitter.encode(error)), h11.EndOfMessage())


def send_error(client: Link, status: int, message: str, headers: Headers | None = None) -> None:
    _send_json(client, status, _error("api_error", f"model-floor: {message}"), headers or [])


def _error(kind: str, message: str, **more: object) -> Event:
    return {"type": "error", "error": {"type": kind, "message": message, **more}}


def _send_json(client: Link, status: int, body: Event, headers: Headers) -> None:
    data = dumps(body).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data)), *headers]
    client.send(h11.Response(status_code=status, headers=headers), h11.Data(data), h11.EndOfMessage())
