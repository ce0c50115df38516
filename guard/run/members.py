"""The clients of a run: the one that its command names, and those that join through the shim."""

import json
import os
import shlex
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from guard.base.errors import EvidenceError, GuardError, describe, describe_for_record
from guard.base.files import replace_file
from guard.client.command import Command
from guard.client.payloads import Reply
from guard.client.setup import Setup
from guard.hooks.registration import direct_launcher
from guard.hooks.server import TICK, Message, Server
from guard.judge.verdict import BELOW_FLOOR, RUN_EXIT, Judgement
from guard.relay.route import Route
from guard.run.arming import probe
from guard.run.job import Guard
from guard.run.member import Member
from guard.run.recovery import NoRecoveryError, checked_command
from guard.run.witness import choose_witness

_JOINING_DEADLINE = 400


class Start(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    member: Member | None = None  # None if there is nothing to judge, or no way to


class Members:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.main: Member | None = None  # the client that the command names
        self.wrapper_calls = 0  # in this attempt. Only the first starts the main client, as xargs may make many
        self._going: dict[str, Member] = {}  # by their sockets
        self._closed = threading.Event()

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """While the command runs. A client that it leaves running gets no further answer."""
        os.makedirs(self._guard.shim_folder, 0o700)
        if shutil.which("claude"):
            self.shim("claude", "join", "claude")
        threading.Thread(target=self._keep_up, daemon=True).start()
        try:
            with closing(Server(self._guard.socket, self._answer)):
                yield
        finally:
            self._closed.set()
            for member in list(self._going.values()):
                member.close()
                if member is not self.main:
                    self._report("ended", member.socket, "unknown")

    def shim(self, name: str, role: str, program: str) -> str:
        path, words = f"{self._guard.shim_folder}/{name}", shlex.join([self._guard.socket, role, program])
        launcher = direct_launcher(self._guard.job.state, "guard.run.shim")
        replace_file(path, os.fsencode(f'#!/bin/sh\nexec {launcher} {words} "$@"\n'), mode=0o700)
        return path

    def locate(self, command: Command, environment: dict[str, str], folder: str) -> Setup:
        """The client as it would be started unguarded."""
        environment = self._guard.restored(environment)
        program = os.path.join(folder, command.program) if "/" in command.program else command.program
        found = shutil.which(program, path=environment["PATH"]) or command.program
        return Setup(Command(found, command.arguments), environment, folder)

    def start(self, setup: Setup, *, is_main: bool) -> Start | None:
        """None if the client is not to start."""
        guard = self._guard
        if is_main and self.main:  # a retry keeps the witness and the hooks of the first attempt
            return Start(self.main.arm(setup.command), self.main.environment, self.main)
        if setup.command.starts_no_conversation:
            return Start(setup.command.words, dict(setup.environment))
        if guard.run.is_halted:
            return None
        try:
            member = self.add(setup, choose_witness(guard, setup))
            if setup.own_settings and member.overridden_variables() and probe(guard, setup) is None:
                raise EvidenceError("the client drops --settings for an invalid value, so it would go round the relay")
            with guard.lock:
                command = checked_command(guard, member) if guard.job.policy.enforcing else setup.command
        except NoRecoveryError as error:
            with guard.lock:
                guard.run.add_finding(Judgement(BELOW_FLOOR, str(error)))
            guard.notes.append(error.detail)
            return None
        except EvidenceError as error:
            return self._without_witness(setup, str(error))
        if is_main:
            self.main = member
        return Start(member.arm(command), member.environment, member)

    def add(self, setup: Setup, route: Route | None) -> Member:
        member = Member(self._guard, setup, route)
        with self._guard.lock:
            self._going[member.socket] = member
        return member

    def await_main_answer(self, session: str | None, response_id: str | None) -> None:
        """Call under the lock. A wrapper's other clients share the stream, and their shims have waited already."""
        if self.main:
            main = self.main.client
            is_mains = self.wrapper_calls <= 1 and (session, None) in main.conversations  # a gateway may reuse IDs
            others = [] if is_mains else [each for each in self._guard.clients if each is not main]
            if not any(response_id in client.witnessed for client in others):
                self.main.await_answer(response_id)

    def _without_witness(self, setup: Setup, reason: str) -> Start | None:
        run = self._guard.run
        with self._guard.lock:
            run.fail("run", reason)
            if run.policy.enforcing:
                return None
            run.spans.open_unjudged()
        return Start(setup.command.words, dict(setup.environment))

    def _answer(self, message: Message) -> Reply:
        """The shim asks to start a client, then for the verdict at each result and at the client's end."""
        message.allow(_JOINING_DEADLINE)
        run, (request, *words) = self._guard.run, message.words
        answer: dict[str, object] = {}
        if request in ("main", "join"):
            answer = self._join(request, self.locate(Command.parse(words), message.variables, message.folder))
        else:
            self._report(request, *words)
        status = RUN_EXIT[run.fault.verdict] if run.fault and run.is_halted else 0
        return Reply(stdout=json.dumps(answer | {"objection": self._guard.objection, "status": status}))

    def _join(self, role: str, setup: Setup) -> dict[str, object]:
        with self._guard.lock:
            self.wrapper_calls += role == "main"
            is_main = role == "main" and self.wrapper_calls == 1
        try:
            start = self.start(setup, is_main=is_main)
        except (GuardError, OSError) as error:
            start = self._without_witness(setup, self._noted(error))
        if not start:
            return {}
        answer: dict[str, object] = {"words": start.words, "environment": start.environment}
        if start.member and not is_main:  # `run` itself holds back the main client's output
            enforcing = self._guard.job.policy.enforcing
            answer |= {"member": start.member.socket, "enforcing": enforcing, "has_hooks": bool(setup.own_hooks)}
        return answer

    def _report(self, event: str, socket: str, detail: str) -> None:
        """A `result` comes with the ID of its response, and `ended` with the client's exit status."""
        with self._guard.lock:
            try:
                if event == "result" and socket in self._going:
                    self._going[socket].await_answer(detail)
                elif socket in self._going:
                    self._end(self._going.pop(socket), failed=detail != "0")
            except (GuardError, OSError) as error:
                self._guard.run.fail("run", self._noted(error))

    def _end(self, member: Member, *, failed: bool) -> None:
        threading.Thread(target=member.close, daemon=True).start()  # it waits for requests that need the lock
        member.client_ended(failed=failed)
        member.client.end()
        if self._guard.run.fault and not self._guard.job.policy.enforcing:
            self._guard.run.spans.taint_commands()  # whichever started this client got its unjudged answer

    def _noted(self, error: Exception) -> str:
        """Tells the user the whole of it, and returns what may go into a record."""
        self._guard.notes.append(describe(error))
        return f"a client could not be guarded: {describe_for_record(error)}"

    def _keep_up(self) -> None:
        while not self._closed.wait(TICK):
            with self._guard.lock:
                for member in self._going.values():
                    member.transcripts.catch_up()
