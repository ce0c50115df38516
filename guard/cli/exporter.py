"""`model-floor exporter`."""

import os
import re
import signal
import sys
from contextlib import suppress
from queue import Empty, SimpleQueue

import click
import structlog
from prometheus_client import generate_latest

from guard.base.errors import UsageError
from guard.base.text import printable
from guard.metrics.families import everything
from guard.metrics.journals import Journals
from guard.metrics.push import Gateway
from guard.metrics.server import serve
from guard.metrics.textfile import Textfile
from guard.records.state import StateDir

DEFAULT_ADDRESS = "127.0.0.1:9793"

log = structlog.get_logger()


@click.command("exporter")
@click.option("--listen", metavar="HOST:PORT", help=f"Serve /metrics and /healthz.  [default: {DEFAULT_ADDRESS}]")
@click.option("--textfile", metavar="FILE", help="Write a .prom file for node_exporter.")
@click.option("--push", metavar="URL", help="Push to a Pushgateway.")
@click.option("--once", is_flag=True, help="Write or push once, and exit. On its own, print the metrics.")
@click.option(
    "--interval",
    type=click.IntRange(1, 120),
    default=15,
    show_default=True,
    metavar="SECONDS",
    help="Time between writes or pushes.",
)
@click.option("--state-dir", "state_dirs", multiple=True, metavar="DIR", help="A state folder to read. Repeatable.")
@click.option("--cache-dir", metavar="DIR", help="Where to note how far it has read.  [default: ~/.cache/model-floor]")
def command(
    listen: str | None,
    textfile: str | None,
    push: str | None,
    once: bool,
    interval: int,
    state_dirs: tuple[str, ...],
    cache_dir: str | None,
) -> None:
    """Exits 1 if the last write or push failed."""
    if sum(output is not None for output in (listen, textfile, push)) > 1:
        raise UsageError("choose one of --listen, --textfile and --push.")
    if once and listen is not None:
        raise UsageError("--once goes with --textfile or --push. On its own it prints the metrics.")
    _log_to_stderr()
    cache_dir = cache_dir or (os.environ.get("XDG_CACHE_HOME") or "~/.cache") + "/model-floor"
    journals = Journals(map(_state, state_dirs or [None]), os.path.expanduser(cache_dir))
    if textfile is not None or push is not None:
        output = Gateway(push or "") if textfile is None else Textfile(textfile)
        if not once:
            _repeat_until_stopped(journals, output, interval)
        sys.exit(0 if _publish(journals, output) else 1)  # also after a stop, so that a job's last events get out
    if once:
        click.echo(generate_latest(everything(journals.read())), nl=False)
    else:
        for number in (signal.SIGTERM, signal.SIGINT):  # as a container's first process it has no default action
            signal.signal(number, lambda *_: sys.exit(0))
        serve(journals, *_address(DEFAULT_ADDRESS if listen is None else listen))


def _publish(journals: Journals, output: Textfile | Gateway) -> bool:
    try:
        output.publish(journals.read())
    except OSError as error:
        log.error("metrics not published", cause=str(error))
        return False
    return True


def _repeat_until_stopped(journals: Journals, output: Textfile | Gateway, interval: int) -> None:
    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.put(received))
    while True:
        _publish(journals, output)
        with suppress(Empty):
            signals.get(timeout=interval)
            return


def _state(flag: str | None) -> StateDir:
    state = StateDir.locate(flag)
    if os.path.isfile(state.path):
        raise UsageError(f"--state-dir {state.path} is a file. Name the folder that holds journal/.")
    try:
        os.stat(state.journal)
    except OSError as error:
        log.warning("no journal to read yet", folder=state.path, cause=error.strerror)
    return state


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise UsageError(f"--listen {text}: expected HOST:PORT, such as {DEFAULT_ADDRESS} or [::1]:9793.")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def _log_to_stderr() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            lambda _logger, _method, fields: {key: printable(value) for key, value in fields.items()},
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
