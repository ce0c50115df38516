"""The guard process of one client with installed hooks. It seals what is open, and ends, when the client is gone."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress

from guard.base.errors import EvidenceError
from guard.client.payloads import Payload, Reply
from guard.config.sources import PolicyFlags
from guard.hooks.dispatch import answer, payload_of
from guard.hooks.events import ALL_EVENTS
from guard.hooks.failure import failed_outside_a_run
from guard.hooks.hook import Hook
from guard.hooks.installed import InstalledSession
from guard.hooks.options import PROBE_VARIABLE, Options
from guard.hooks.server import TICK, CancelledError, Message, Server

_IDLE_WITHOUT_A_CLIENT = 10.0  # seconds
_DIED = "the guard process died. The next prompt starts afresh"


class Sessions:
    """Those of one client."""

    def __init__(self, *, follows_a_death: bool) -> None:
        self.lock = threading.Condition()
        self._sessions: dict[tuple[str, PolicyFlags], InstalledSession] = {}  # two policies may guard one session
        self._lost_evidence = follows_a_death

    def answer(self, message: Message) -> Reply:
        try:
            payload = payload_of(message)
            with self.lock:
                return self._answer(message, payload)
        except CancelledError:
            raise
        except Exception as error:
            return failed_outside_a_run(message.words, message.variables, message.folder, message.payload, error)

    def catch_up(self) -> None:
        with self.lock:
            for session in self._sessions.values():
                session.transcripts.catch_up()

    def end(self) -> None:
        with self.lock:
            for session in self._sessions.values():
                with suppress(Exception):  # a run with no seal counts as unverified
                    session.end_session("the client ended before the turn did")

    def _answer(self, message: Message, payload: Payload) -> Reply:
        options = Options(message.words, message.variables, message.folder)
        if payload.event not in ALL_EVENTS:
            return Reply()
        self._lost_evidence &= not payload.begins_afresh
        if self._lost_evidence:
            raise EvidenceError(_DIED)
        key, policy, reply = (payload.session, options.policy_source), options.policy(), Reply()
        session = self._sessions.get(key)
        if payload.event != "SessionEnd":
            # Recorders run in the background, and one that comes late must not count its switch a second time.
            if not session or (session.has_ended and payload.event != "PostModelSwitch"):
                session = self._sessions[key] = InstalledSession(options, payload, self.lock)
            session.adopt(policy)
            reply = answer(Hook(session, payload, options.project, message))
        elif session:
            self._sessions = {
                old: each for old, each in self._sessions.items() if old[0] == key[0] or not each.has_ended
            }
            session.end_session("the session ended before the turn did")
        if folder := message.variables.get(PROBE_VARIABLE):
            with open(f"{folder}/fired", "a") as fired:
                print(options.last("scope"), payload.event, file=fired)
        return reply


def main(path: str, listener: int, follows_a_death: bool) -> None:
    sessions, stopped = Sessions(follows_a_death=follows_a_death), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    server, pid = Server(path, sessions.answer, socket.socket(fileno=listener)), os.environ.get("CLAUDE_PID", "")
    while not stopped.is_set():
        time.sleep(TICK)
        is_needed = _is_running(int(pid)) if pid.isdigit() else server.idle_seconds < _IDLE_WITHOUT_A_CLIENT
        if not is_needed:
            server.close()
            break
        sessions.catch_up()
    # After a signal the socket's file stays, which tells a successor that this run was cut off.
    sessions.end()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as facts:
        return not facts.read().rpartition(b") ")[2].startswith(b"Z")  # it has ended, but nobody has waited for it
    return True
