"""The real exporter and the real monitoring programs, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.metrics.history import Metrics

ROOT = Path(__file__).parents[2]
EXPORTER = [sys.executable, "-m", "guard", "exporter"]


def program(name):
    path = os.pathsep.join([str(ROOT / ".programs/bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed; .ci/install-programs installs it")


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)


def output_of(*command, **options):
    result = call(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def free_address():
    """The port is left in TIME_WAIT: a server can bind it by number, but the system hands it to no other test."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()  # the side that closes first is the one that waits
        return f"127.0.0.1:{listener.getsockname()[1]}"


def get(url):
    with urlopen(url, timeout=60) as response:
        return response.read().decode()


def scrape(address):
    return Metrics(get(f"http://{address}/metrics"))


def eventually(look):
    """The first true result. The deadline is there only so that a failure ends."""
    deadline = time.monotonic() + 90
    while True:
        try:
            if result := look():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"gave up waiting; last saw {result!r}"
        time.sleep(0.05)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def exporter(*flags, address=None):
    address = address or free_address()
    with running(*EXPORTER, "--listen", address, *flags):
        eventually(lambda: get(f"http://{address}/healthz"))
        yield address


@contextmanager
def server(name, *flags, address=None):
    address = address or free_address()
    with running(program(name), f"--web.listen-address={address}", "--log.level=warn", *flags):
        eventually(lambda: get(f"http://{address}/-/ready"))
        yield address


def pushgateway():
    return server("prometheus-pushgateway", "--persistence.file=")
