"""Serves one connection: it admits only this run, and sorts the API's requests from the rest."""

import hmac
import socket
import ssl
import tempfile
from contextlib import closing
from dataclasses import dataclass, field

import h11

from guard.relay.addresses import Origin, basic_authorization
from guard.relay.asking import Asker
from guard.relay.environment import PROXY_USER
from guard.relay.exchange import Witness
from guard.relay.forwarding import Trip, send_error
from guard.relay.link import Headers, Link, splice
from guard.relay.requests import IN_MEMORY, Purpose, read_request, without_hints
from guard.relay.route import Route
from guard.relay.tls import is_another_program
from guard.relay.upstream import ProxyRefusedError, Upstreams

_ESTABLISHED = h11.Response(status_code=200, headers=[], reason="Connection established")
_CLOSE = (b"connection", b"close")


@dataclass(frozen=True)
class Service:
    route: Route
    witness: Witness
    upstreams: Upstreams
    folder: str
    context: ssl.SSLContext | None
    secret: str = field(repr=False)

    def serve(self, client: Link, inside: Origin | None = None) -> None:
        """`inside` is the API's origin, once the client has a tunnel to it."""
        while isinstance(head := client.receive(), h11.Request):
            if inside:
                self._forward(client, head, inside, head.target)
            elif self.route.base_url_name:
                self._serve_base_url(client, head)
            else:
                self._serve_proxy(client, head)
            if head.method == b"CONNECT" or not client.next_cycle():
                return

    def _serve_base_url(self, client: Link, head: h11.Request) -> None:
        prefix = f"/{self.secret}".encode()
        if not hmac.compare_digest(head.target[: len(prefix)], prefix):
            return send_error(client, 403, "this relay serves another run", [_CLOSE])
        return self._forward(client, head, self.route.origins[0], head.target[len(prefix) :] or b"/")

    def _serve_proxy(self, client: Link, head: h11.Request) -> None:
        offered = dict(head.headers).get(b"proxy-authorization", b"")
        if not hmac.compare_digest(offered, basic_authorization(PROXY_USER, self.secret)):
            challenge = (b"proxy-authenticate", b'Basic realm="model-floor"')  # git waits to be asked
            return send_error(client, 407, "this relay serves another run", [challenge, _CLOSE])
        target = head.target.decode()
        try:
            origin = Origin.of(f"https://{target}" if head.method == b"CONNECT" else target)
        except ValueError:
            return send_error(client, 400, "a proxy needs a whole HTTP URL", [_CLOSE])
        if head.method == b"CONNECT":
            return self._connect(client, origin)
        path = head.target.partition(b"://")[2].partition(b"/")[2]
        return self._forward(client, head, origin, b"/" + path)

    def _connect(self, client: Link, origin: Origin) -> None:
        client.receive()  # the request's end
        api = next((each for each in self.route.origins if each.address == origin.address), None)
        if not api:
            return self._tunnel(client, origin)
        client.send(_ESTABLISHED)
        if api.scheme == "https" and self.context:
            if is_another_program(client.read(socket.MSG_PEEK)):
                with closing(self.upstreams.connect(api)) as upstream:
                    return splice(client, upstream)
            client.start_tls(self.context)
        client.start_over()
        return self.serve(client, api)

    def _tunnel(self, client: Link, origin: Origin) -> None:
        try:
            upstream = self.upstreams.connect(origin)
        except OSError as error:
            status = error.status if isinstance(error, ProxyRefusedError) else 502
            return send_error(client, status, "the host can't be reached", [_CLOSE])
        with closing(upstream):
            client.send(_ESTABLISHED)
            return splice(client, upstream)

    def _forward(self, client: Link, head: h11.Request, origin: Origin, path: bytes) -> None:
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, headers=[]))
        with tempfile.SpooledTemporaryFile(IN_MEMORY, dir=self.folder) as body:
            for chunk in client.body():
                body.write(chunk)
            asker = None
            if origin in self.route.origins:
                request, purpose = read_request(path, dict(head.headers), body)
                if purpose is not Purpose.PROBE:
                    expects_message = purpose is Purpose.MESSAGE and head.method == b"POST"
                    asker = Asker(self.witness, request, expects_message=expects_message)
            headers = self._headers(head, origin)
            if origin.scheme == "http" and (proxy := self.route.proxy_for(origin)):
                path, headers = f"http://{origin.host_header}".encode() + path, headers + proxy.headers
            sent = h11.Request(method=head.method, target=path, headers=headers)
            Trip(client, self.upstreams, origin, sent, body, asker).make()

    def _headers(self, head: h11.Request, origin: Origin) -> Headers:
        dropped = [b"proxy-authorization", b"proxy-connection"]
        headers: Headers = []
        if self.route.base_url_name or b"host" not in dict(head.headers):
            dropped.append(b"host")
            headers.append((b"Host", origin.host_header.encode()))
        headers += [(name, value) for name, value in head.headers.raw_items() if name.lower() not in dropped]
        return without_hints(headers) if self.route.adds_hints and origin in self.route.origins else headers
