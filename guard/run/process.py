"""The client as a child process: input and signals go through, and output comes back in pieces."""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress

from guard.run.output import Output

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_GRACE = 20.0  # seconds for the client to end after a signal, well within systemd's 90
_TICK = 0.05


def has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty", "rb"):
        return True
    return False


class Supervisor:
    """From its creation on, a signal stops the run in order rather than killing it, so that it is still sealed."""

    def __init__(self) -> None:
        self.signals_group = False  # for a script, since a shell passes no signal on to its commands
        self.stopped_by: signal.Signals | None = None
        self.status: int | None = None  # of the latest command, once it has run; negative for a signal
        self._stopped_at = 0.0
        self._child: subprocess.Popen[bytes] | None = None
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self.stop(signal.Signals(number)))

    @property
    def exit_status(self) -> int:
        """As a shell gives it."""
        status = self.status or 0
        return status if status >= 0 else 128 - status

    def stop(self, cause: signal.Signals) -> None:
        if not self.stopped_by:
            self.stopped_by, self._stopped_at = cause, time.monotonic()
        self._signal(cause)

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.stopped_by and time.monotonic() < until:
            time.sleep(_TICK)

    def run(self, words: list[str], environment: dict[str, str], output: Output, feed: bytes | None = None) -> None:
        """`feed` takes the place of our standard input."""
        if self.stopped_by:
            self.status = -self.stopped_by
            return
        stdin = None if feed is None else subprocess.PIPE
        group = 0 if self.signals_group else None
        # Descriptors stay open for arguments like `--mcp-config <(...)`. Python's own are not inherited.
        with subprocess.Popen(
            words, stdin=stdin, stdout=subprocess.PIPE, env=environment, bufsize=0, close_fds=False, process_group=group
        ) as child:
            self._child = child
            try:
                if self.stopped_by:
                    self._signal(self.stopped_by)
                if child.stdin:
                    child.stdin.write(feed or b"")
                    child.stdin.close()
                self._pass_output(child, output)
            except BaseException:
                self.status = -signal.SIGTERM  # it has run, and must not be started again
                self._signal(signal.SIGTERM)
                raise
        self.status = child.returncode
        output.end_attempt()

    def _signal(self, number: signal.Signals) -> None:
        if self._child and self._child.returncode is None:
            with suppress(ProcessLookupError):
                (os.killpg if self.signals_group else os.kill)(self._child.pid, number)

    def _pass_output(self, child: subprocess.Popen[bytes], output: Output) -> None:
        assert child.stdout
        pipes = [child.stdout]
        while True:
            # A process that the client left behind may hold the pipe open, so its end is not waited for.
            ended = child.poll() is not None
            if select.select(pipes, [], [], 0 if ended else _TICK if pipes else 0.005)[0]:
                if data := os.read(child.stdout.fileno(), 1 << 16):
                    output.receive(data)
                else:
                    pipes.clear()
            elif ended:
                return
            if output.is_broken and not self.stopped_by:
                self.stop(signal.SIGTERM)
            if self.stopped_by and time.monotonic() > self._stopped_at + _GRACE:
                self._signal(signal.SIGKILL)
