"""The relay between a bare caller and a bare server."""

import gzip
import http.client
import json
import socket
import ssl
import struct
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import brotli
import pytest
import zstandard
from cryptography import x509

from guard.drill.scripted_api import Answer, server_sent, text, tool
from guard.relay.addresses import Proxy
from guard.relay.exchange import Go, Refuse
from guard.relay.tls import NO_ENCRYPT_THEN_MAC
from tests.support.providers import PROXY_CREDENTIALS, Providers
from tests.support.relaying import STRONG, WEAK, Recorder, in_order
from tests.support.wire import ASKING, Caller, Upstream, chunk, head, relay_for, story, stream, whole

GOOD = stream(text("hello"), tool("Bash", command="ls"))
START = server_sent(story()[0])


class Bench:
    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder

    def serve(self, *replies):
        self.upstream = self.stack.enter_context(Upstream(*replies))
        return self.upstream

    def start(self, variables, **deciders):
        self.witness = Recorder(**deciders)
        self.relay = self.stack.enter_context(relay_for(variables, self.witness, self.folder))

    def gateway(self, *replies, **deciders):
        self.start({"ANTHROPIC_BASE_URL": self.serve(*replies).url}, **deciders)
        return self.caller()

    def caller(self):
        caller = Caller(self.relay.variables["ANTHROPIC_BASE_URL"])
        self.stack.callback(caller.connection.close)
        return caller

    def company(self):
        (self.folder / "company").mkdir()
        api = Providers(lambda _: Answer([text("hello")]), self.folder / "company")
        self.stack.callback(api.close)
        return api

    def as_client(self, host, authority):
        """A TLS connection through the relay, with a hello like the client's."""
        proxy = Proxy.of(self.relay.variables["https_proxy"])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority)
        context.options |= NO_ENCRYPT_THEN_MAC
        connection = http.client.HTTPSConnection(proxy.origin.host, proxy.origin.port, context=context, timeout=30)
        connection.set_tunnel(host, 443, {"Proxy-Authorization": proxy.authorization.decode()})
        self.stack.callback(connection.close)
        return connection


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(stack, tmp_path)


def compressor(encoding):
    """A function that compresses the next part of a stream, and flushes it."""
    if encoding == "br":
        state = brotli.Compressor()
        return lambda data: state.process(data) + state.flush()
    if encoding == "zstd":
        state = zstandard.ZstdCompressor().compressobj()
        return lambda data: state.compress(data) + state.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    if encoding == "gzip members":
        return gzip.compress
    state = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
    return lambda data: state.compress(data) + state.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize("encoding", ["identity", "gzip", "gzip members", "deflate", "br", "zstd"])
def test_each_event_arrives_before_the_next_is_sent(bench, encoding):
    parts, has_arrived = list(map(server_sent, story(text("hello " * 50_000)))), threading.Semaphore(0)
    compress = bytes if encoding == "identity" else compressor(encoding)

    def reply(connection):
        connection.sendall(head(content_encoding=encoding.split()[0]))
        for part in parts:
            connection.sendall(chunk(compress(part)))
            has_arrived.acquire(timeout=30)
        connection.sendall(chunk(b""))

    response = bench.gateway(reply).ask()
    for part in parts:
        assert response.read(len(part)) == part
        has_arrived.release()
    assert response.read() == b"" and response.headers["content-encoding"] is None
    assert bench.witness.of("opened")[0][0].model == STRONG


@pytest.mark.parametrize(
    "reply",
    [
        *(whole(b"not compressed at all", content_encoding=name) for name in ("gzip", "br", "zstd", "lzma")),
        whole(b"", 307, location="http://127.0.0.1:9/v1/messages"),
    ],
    ids=["gzip", "br", "zstd", "lzma", "redirect"],
)
def test_a_response_that_cannot_be_opened_is_unreadable(bench, reply):
    assert bench.gateway(reply, unreadable=Refuse).ask().status == 403
    assert bench.witness.methods()[:2] == ["sending", "unreadable"]


def test_an_unknown_encoding_passes_as_it_is_if_allowed(bench):
    response = bench.gateway(whole(b"opaque", content_encoding="lzma")).ask()
    assert (response.headers["content-encoding"], response.read()) == ("lzma", b"opaque")


def test_a_gzipped_request_is_read_and_goes_on_unchanged(bench):
    body = gzip.compress(ASKING)
    assert bench.gateway(whole(GOOD)).ask(body, content_encoding="gzip").read() == GOOD
    assert bench.witness.requests[0].model == STRONG and bench.upstream.requests[0][2] == body


def test_litellms_headers_are_reported(bench):
    bench.gateway(whole(GOOD, x_litellm_model_name=f"anthropic/{WEAK}")).ask().read()
    [(opening,)] = bench.witness.of("opened")
    assert (opening.from_litellm, opening.litellm_model) == (True, f"anthropic/{WEAK}")


@pytest.mark.parametrize("body", [b'{"input_tokens": 3}', b"data", b"\0\1binary", b""])
def test_other_calls_pass_unreported(bench, body):
    caller = bench.gateway(whole(body, content_type="application/json"))
    assert caller.ask(path="/v1/messages/count_tokens").read() == body
    assert not bench.witness.requests


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_message_is_judged_whatever_its_path(bench, method):
    caller = bench.gateway(whole(stream(text("WEAK WORDS"), model=WEAK)), opened=lambda _: Refuse("weak"))
    body = caller.ask(b"{}", "/v2/something-new", method).read()
    assert b"permission_error" in body and b"WEAK WORDS" not in body


def test_an_error_passes_with_its_headers(bench):
    response = bench.gateway(whole(b"busy", 529, retry_after=7)).ask()
    assert (response.status, response.headers["retry-after"], response.read()) == (529, "7", b"busy")
    assert bench.witness.of("failed") == [(529,)]


@pytest.mark.parametrize("method", ["sending", "opened", "called"])
@pytest.mark.parametrize("decide", [lambda *_: 1 / 0, lambda *_: None], ids=["raises", "says nothing"])
def test_a_faulty_exchange_refuses(bench, method, decide):
    body = bench.gateway(whole(GOOD), **{method: decide}).ask().read()
    assert b"could not judge" in body and b'"content_block_stop", "index": 1' not in body
    assert bench.witness.methods()[-1] == method
    assert len(bench.upstream.requests) == (method != "sending")


def test_going_again_too_late_refuses(bench):
    assert b"permission_error" in bench.gateway(whole(GOOD), called=in_order(Go.AGAIN)).ask().read()
    assert len(bench.upstream.requests) == 1


@pytest.mark.parametrize("is_reset", [True, False])
def test_a_stream_that_breaks_off_breaks_the_clients_too(bench, is_reset):
    has_arrived = threading.Event()

    def reply(connection):
        connection.sendall(head() + chunk(START + b'event: content_block_start\ndata: {"ty'))
        has_arrived.wait(30)
        if is_reset:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(connection.detach())

    response = bench.gateway(reply).ask()
    assert response.read(len(START)) == START
    has_arrived.set()
    with pytest.raises(http.client.IncompleteRead) as raised:
        response.read()
    assert raised.value.partial == b"" and bench.witness.methods() == ["sending", "opened"]


def test_a_stream_that_ends_in_half_an_event_ends_without_it(bench):
    assert bench.gateway(whole(START + b"event: content_block_start\ndata: {")).ask().read() == START
    assert not bench.witness.of("unreadable")


def test_an_api_that_is_down_breaks_the_connection(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        bench.start({"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        with pytest.raises(ConnectionError):
            bench.caller().ask()
    assert bench.witness.methods() == ["sending"]


@pytest.mark.parametrize("sent", [b"", head() + chunk(START)], ids=["before the head", "in the stream"])
@pytest.mark.parametrize("ending", ["the client hangs up", "the relay closes"])
def test_a_stalled_request_is_ended_upstream(bench, sent, ending):
    is_stalled, has_ended = threading.Event(), threading.Event()

    def reply(connection):
        connection.sendall(sent)
        is_stalled.set()
        try:
            connection.recv(1)
        finally:
            has_ended.set()

    caller = bench.gateway(reply)
    caller.send()
    assert is_stalled.wait(30)
    caller.hang_up() if ending == "the client hangs up" else bench.relay.close()
    assert has_ended.wait(30)


def test_close_does_not_wait_for_an_exchange_that_is_waiting(bench):
    is_waiting, may_go, threads = threading.Event(), threading.Event(), []

    def wait(_):
        threads.append(threading.current_thread())
        is_waiting.set()
        may_go.wait(30)
        return Go.AGAIN

    bench.gateway(whole(b"", 529), failed=wait).send()
    assert is_waiting.wait(30)
    bench.relay.close()
    assert threads[0].is_alive()
    may_go.set()
    threads[0].join(30)
    assert len(bench.upstream.requests) == 1


def test_fifty_streams_at_once(bench):
    all_open = threading.Barrier(50, timeout=30)

    def reply(connection):
        connection.sendall(head() + chunk(GOOD[:400]))
        all_open.wait()
        connection.sendall(chunk(GOOD[400:]) + chunk(b""))

    bench.gateway(reply)
    with ThreadPoolExecutor(50) as pool:
        bodies = list(pool.map(lambda caller: caller.ask().read(), [bench.caller() for _ in range(50)]))
    assert bodies == [GOOD] * 50 and len(bench.witness.of("called")) == 50


def test_the_upstream_connection_is_reused(bench):
    bench.gateway(whole(GOOD))
    assert [bench.caller().ask().read() for _ in range(3)] == [GOOD] * 3
    assert bench.upstream.connections == 1


def test_an_upstream_connection_that_has_closed_is_not_reused(bench):
    has_closed = threading.Event()

    def reply(connection):
        connection.sendall(whole(GOOD))
        connection.shutdown(socket.SHUT_RDWR)
        has_closed.set()

    caller = bench.gateway(reply)
    assert caller.ask().read() == GOOD and has_closed.wait(30)
    assert caller.ask().read() == GOOD


def test_a_stranger_gets_nothing_by_the_base_url(bench):
    port = bench.gateway(whole(GOOD)).url.port
    for path in ("", "/" + "0" * 32):
        assert Caller(f"http://127.0.0.1:{port}{path}").ask().status == 403
    assert not bench.upstream.requests and not bench.witness.requests


@pytest.mark.parametrize("offered", [{}, {"proxy_authorization": PROXY_CREDENTIALS}])
def test_a_stranger_gets_nothing_by_the_proxy(bench, offered):
    url = bench.serve(whole(b"private")).url
    bench.start({})
    address = f"http://127.0.0.1:{urlsplit(bench.relay.variables['HTTP_PROXY']).port}"
    assert Caller(address).ask(None, url, "GET", **offered).status == 407
    assert Caller(address).ask(None, urlsplit(url).netloc, "CONNECT", **offered).status == 407
    assert not bench.upstream.connections


def test_plain_requests_go_by_way_of_the_users_proxy_with_its_credentials(bench):
    proxy = bench.serve(whole(b"page")).url.replace("//", "//staff:p%40ss@")
    bench.start({"http_proxy": proxy})
    command = ["/usr/bin/curl", "-sS", "-H", "Expect: 100-continue", "-d", "form", "http://other.example/a?b"]
    assert subprocess.run(command, env=bench.relay.variables, capture_output=True).stdout == b"page"
    [(line, headers, body)] = bench.upstream.requests
    assert (line, body) == ("POST http://other.example/a?b HTTP/1.1", b"form")
    assert headers.get_all("proxy-authorization") == [PROXY_CREDENTIALS] and not bench.witness.requests


def test_a_change_of_protocol_is_carried(bench):
    def reply(connection):
        connection.sendall(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        connection.sendall(connection.recv(9).upper())

    caller = bench.gateway(reply)
    caller.send(None, "/socket", "GET", connection="upgrade", upgrade="websocket")
    assert caller.connection.sock.recv(999).startswith(b"HTTP/1.1 101")
    caller.connection.sock.sendall(b"echo")
    assert caller.connection.sock.recv(9) == b"ECHO"


@pytest.mark.parametrize("host", ["other.example", "api.anthropic.com"])
def test_other_programs_get_a_tunnel_and_the_hosts_own_certificate(bench, host):
    api = bench.company()
    bench.start(api.proxy_variables())
    url, trusted = f"https://{host}/hello", api.authority
    env = bench.relay.variables | {"SSL_CERT_FILE": trusted, "GIT_SSL_CAINFO": trusted, "PATH": "/usr/bin:/bin"}
    python = [sys.executable, "-c", f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())"]
    for command in (["curl", "-sS", "--cacert", trusted, url], python):
        assert json.loads(subprocess.run(command, env=env, capture_output=True).stdout) == {"host": host}
    subprocess.run(["git", "ls-remote", f"https://{host}/repo"], env=env, cwd=bench.folder, capture_output=True)
    assert "/repo/info/refs" in api.paths and not bench.witness.requests


def test_the_authority_is_for_the_apis_host_alone_and_leaves_no_key(bench):
    bench.start(bench.company().proxy_variables())
    files = [path for path in bench.folder.iterdir() if path.is_file()]
    assert len(files) == 3 and not any(b"PRIVATE" in path.read_bytes() or path.stat().st_mode & 0o77 for path in files)
    bundle = Path(bench.relay.variables["NODE_EXTRA_CA_CERTS"])
    ours, theirs = x509.load_pem_x509_certificates(bundle.read_bytes())
    limits = ours.extensions.get_extension_for_class(x509.NameConstraints).value
    assert limits.permitted_subtrees == [x509.DNSName("api.anthropic.com")]
    for host, authority in (("api.anthropic.com", ours), ("other.example", theirs)):
        connection = bench.as_client(host, bundle)
        connection.connect()
        assert x509.load_der_x509_certificate(connection.sock.getpeercert(True)).issuer == authority.subject


@pytest.mark.parametrize(("host", "is_trusted"), [("gateway.example", False), ("wrong-name.example", True)])
def test_a_bad_upstream_certificate_gets_no_request(bench, host, is_trusted):
    api = bench.company()
    variables = api.proxy_variables() | {"ANTHROPIC_BASE_URL": f"https://{host}"}
    bench.start(variables if is_trusted else variables | {"NODE_EXTRA_CA_CERTS": ""})
    response = bench.caller().ask()
    assert response.status == 403 and b"rejected the certificate" in response.read()
    assert api.tunnels and not api.paths


def test_the_users_proxy_may_refuse(bench):
    api = bench.company()
    bench.start({"HTTPS_PROXY": api.url, "ANTHROPIC_BASE_URL": "https://gateway.example"})
    assert bench.caller().ask().status == 407


def test_two_relays_in_one_process_keep_apart(bench):
    first, first_witness, first_relay = bench.gateway(whole(GOOD)), bench.witness, bench.relay
    second = bench.gateway(whole(GOOD))
    assert first.ask().read() == GOOD
    first_relay.close()
    assert second.ask().read() == GOOD and Path(bench.relay.variables["CLAUDE_ENV_FILE"]).exists()
    assert len(first_witness.requests) == len(bench.witness.requests) == 1


MEASURED = """
import re, sys
from guard.relay.exchange import Go
from tests.support.relaying import Recorder, in_order
from tests.support.wire import relay_for

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

witness = Recorder(failed=in_order(Go.AGAIN))
with relay_for({"ANTHROPIC_BASE_URL": sys.argv[1]}, witness, sys.argv[2]) as relay:
    before = peak()
    print(relay.variables["ANTHROPIC_BASE_URL"], flush=True)
    input()
    print(peak() - before, witness.requests[0].effort)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_through_a_30_mb_request_sent_twice_and_a_500_mb_stream(bench):
    told = list(map(server_sent, story(text("x" * 50_000))))

    def reply(connection):
        connection.sendall(head() + chunk(b"".join(told[:2])))
        for _ in range(10_000):
            connection.sendall(chunk(told[2]))
        connection.sendall(chunk(b"".join(told[3:])) + chunk(b""))

    command = [sys.executable, "-c", MEASURED, bench.serve(whole(b"", 529), reply).url, bench.folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as relay:
        body = json.dumps({"messages": ["x" * 30_000_000], "output_config": {"effort": "low"}}).encode()
        response = Caller(relay.stdout.readline().strip()).ask(body)
        size = sum(map(len, iter(lambda: response.read(1 << 20), b"")))
        growth, effort = relay.communicate("\n")[0].split()
    assert size > 500_000_000 and [request[2] == body for request in bench.upstream.requests] == [True, True]
    assert int(growth) < 16 and effort == "low"
