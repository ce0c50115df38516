"""A bare server and a bare caller, for tests of the relay that need no client."""

import http.client
import json
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from guard.drill.scripted_api import Answer, events, message_of, server_sent
from guard.relay.route import plan_route
from guard.relay.server import Relay
from tests.support.relaying import STRONG

ASKING = json.dumps({"model": STRONG, "max_tokens": 100, "messages": [], "stream": True}).encode()


def story(*blocks, model=STRONG, iterations=None):
    """The events of one response."""
    answer = Answer(list(blocks), model)
    told = list(events(message_of(answer, model) | {"id": "msg_1"}, answer))
    if iterations:
        told[-2] = told[-2] | {"usage": {"iterations": iterations}}
    return told


def stream(*blocks, **options):
    return b"".join(map(server_sent, story(*blocks, **options)))


def fallback(source, target):
    return {"type": "fallback", "from": {"model": source}, "to": {"model": target}}


def head(status=200, **headers):
    headers = {"content_type": "text/event-stream", "transfer_encoding": "chunked"} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} OK\r\n{lines}\r\n".encode()


def chunk(data):
    """With no data, the end of the body."""
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(body, status=200, **headers):
    return head(status, **headers) + (chunk(body) if body else b"") + chunk(b"")


class Upstream(socketserver.ThreadingTCPServer):
    """Each reply is bytes, or a function of the socket after which the connection closes. The last one repeats."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = list(replies)
        self.requests = []  # (first line, headers, body)
        self.connections = 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                headers = http.client.parse_headers(self.rfile)
                if line.startswith(b"HEAD"):  # the client warms its connection
                    self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                    continue
                body = self.rfile.read(int(headers["content-length"] or 0))
                self.server.requests.append((line.decode().strip(), headers, body))
                replies = self.server.replies
                reply = replies.pop(0) if len(replies) > 1 else replies[0]
                if callable(reply):
                    reply(self.connection)
                    break
                self.wfile.write(reply)


@contextmanager
def relay_for(variables, witness, folder, **options):
    relay = Relay(plan_route(variables, {}, []), witness, str(folder), **options)
    try:
        yield relay
    finally:
        relay.close()


class Caller:
    """One connection to a base URL."""

    def __init__(self, url):
        self.url = urlsplit(url)
        self.connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=30)

    def send(self, body=ASKING, path="/v1/messages", method="POST", **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.connection.request(method, self.url.path + path, body, named)

    def ask(self, *arguments, **named):
        self.send(*arguments, **named)
        return self.connection.getresponse()

    def hang_up(self):
        self.connection.sock.shutdown(socket.SHUT_RDWR)
