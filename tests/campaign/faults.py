"""What can go wrong around a run. Each strikes only processes and files of its own trial."""

import os
import shutil
import signal
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

from guard.drill.scripted_api import Handler, server_sent
from guard.hooks.boundary import SILENCE
from tests.support.records import GUARD
from tests.support.session import is_guard_process, processes_with_home, wait_until

FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = function
    return function


def unavailable(name):
    """Why this machine can't stage a fault, if it can't."""
    if not Path("/proc/self/environ").exists():
        return "needs /proc"
    if name in ("full_disk", "read_only_state") and os.geteuid():
        return "needs root, to mount"
    return None


def processes(trial):
    return processes_with_home(trial.home)


def strike(trial, wanted, number=signal.SIGKILL):
    """Waits a little for such a process, as a hook lives only for milliseconds."""
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline and trial.process.poll() is None:
        if pids := [pid for pid, words in processes(trial).items() if wanted(words)]:
            return sum(send(pid, number) for pid in pids) > 0
    return False


def send(pid, number):
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    return True


def is_hook(words):
    return any("guard.hooks.boundary" in word for word in words[:6]) and "claude" not in words[0]


@fault
def kill_hook(trial):
    return strike(trial, lambda words: is_hook(words) and "python" in words[0])


@fault
def kill_hook_and_its_shell(trial):
    return strike(trial, is_hook)


@fault
def kill_client(trial):
    return strike(trial, lambda words: words[0] == trial.client)


@fault
def kill_run(trial):
    return trial.process.poll() is None and send(trial.process.pid, signal.SIGKILL)


@fault
def kill_exporter(trial):
    words = [GUARD, "exporter", "--textfile", trial.root / "metrics.prom", "--interval", "1"]
    with subprocess.Popen(words, env=trial.env, stderr=subprocess.DEVNULL) as exporter:
        time.sleep(trial.chance.uniform(0.1, 1.5))
        exporter.kill()
    return exporter.returncode == -signal.SIGKILL


@fault
def sigterm(trial):
    """systemd signals the main process, or with its default KillMode every process of the unit."""
    if trial.chance.random() < 0.5:
        return strike(trial, lambda words: "exporter" not in words, signal.SIGTERM)
    return trial.process.poll() is None and send(trial.process.pid, signal.SIGTERM)


@fault
def full_disk(trial):
    try:
        (trial.disk / "filler").write_bytes(bytes(8 << 20))
    except OSError:
        return True
    return False


@fault
def read_only_state(trial):
    trial.mount(trial.state, "--bind", "-o", "ro", trial.state)
    return True


@fault
def vanished_state(trial):
    trial.acknowledged = []
    shutil.rmtree(trial.state, ignore_errors=True)
    return True


@fault
def deleted_interpreter(trial):
    (trial.root / "tool/bin/python").unlink()
    return True


@fault
def deleted_package(trial):
    shutil.rmtree(trial.root / "tool/packages/guard", ignore_errors=True)
    return True


@fault
def clock_jump(trial):
    """For the guard's processes alone, so that their clock also disagrees with the client's and the files'."""
    (trial.root / "clock.new").write_text(str(trial.chance.choice((-400 * 86400, -3600, -5, 3600, 500 * 86400))))
    (trial.root / "clock.new").replace(trial.root / "clock")
    return True


def spoil(trial, paths):
    if not paths:
        return False
    path = trial.chance.choice(sorted(paths))
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    match trial.chance.choice(("cut", "cut at a line", "replaced", "unknown line", "junk", "deleted")):
        case "cut":
            os.truncate(path, trial.chance.randrange(len(content) + 1))
        case "cut at a line":
            os.truncate(path, len(b"".join(lines[: trial.chance.randrange(len(lines) + 1)])))
        case "replaced":
            path.with_suffix(".new").write_bytes(b"".join(line for line in lines if trial.chance.random() < 0.7))
            path.with_suffix(".new").replace(path)
        case "deleted":
            path.unlink()
        case kind:
            with path.open("ab") as file:
                file.write(b"\xff junk\n" if kind == "junk" else b'{"v":1,"type":"new","event":"new"}\n')
    return True


@fault
def spoiled_transcript(trial):
    return spoil(trial, list(trial.home.glob(".claude/projects/**/*.jsonl")))


@fault
def spoiled_sidecar(trial):
    return spoil(trial, list(trial.work.glob("*.models.jsonl")))


@fault
def sidecar_is_a_link_or_folder(trial):
    path = trial.work / "draft.md.models.jsonl"
    path.unlink(missing_ok=True)
    try:
        path.mkdir() if trial.chance.random() < 0.5 else path.symlink_to(trial.victim)
    except FileExistsError:
        return False
    return True


def is_guard(words):
    """Under `run`, the guard process is `run` itself."""
    return is_guard_process(words) or words[1:4] == ["-m", "guard", "run"]


@fault
def kill_guard(trial):
    return strike(trial, is_guard)


@fault
def stop_guard(trial):
    """For a moment, or for longer than a hook waits."""
    struck = strike(trial, is_guard, signal.SIGSTOP)
    time.sleep(trial.chance.choice((0.5, 2, SILENCE + 2)) if struck else 0)
    for pid in processes(trial):
        send(pid, signal.SIGCONT)
    return struck


@fault
def removed_socket(trial):
    sockets = list(Path(trial.env["TMPDIR"]).glob("model-floor-*/*"))
    for path in sockets:
        path.unlink(missing_ok=True)
    return bool(sockets)


class FailingUpstream(Handler):
    """One response fails in the way that `server.failure` names, after `server.failing_event` events."""

    def send_stream(self, stream, headers):
        failure, self.server.failure = getattr(self.server, "failure", None), None
        if not failure:
            return super().send_stream(stream, headers)
        events = list(stream)
        sent = self.server.failing_event % len(events)
        super().send_stream(iter(events[:sent]), headers)
        self.server.has_failed.set()
        if failure == "stall":
            time.sleep(3)
            self.wfile.write(b"".join(map(server_sent, events[sent:])))
        elif failure == "half":
            self.wfile.write(server_sent(events[sent])[:40])
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        return None


def fail_upstream(trial, failure):
    api = trial.api
    api.has_failed, api.failing_event = threading.Event(), trial.chance.randrange(12)
    api.RequestHandlerClass, api.failure = FailingUpstream, failure
    wait_until(lambda: api.has_failed.is_set() or trial.process.poll() is not None, seconds=120)
    return api.has_failed.is_set()


@fault
def upstream_stalls(trial):
    return fail_upstream(trial, "stall")


@fault
def upstream_resets(trial):
    return fail_upstream(trial, "reset")


@fault
def upstream_sends_half_an_event(trial):
    return fail_upstream(trial, "half")
