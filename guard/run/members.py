"""The clients of a run: the one that its command names, and those that join through the shim."""

import json
import os
import shlex
import shutil
import threading

from guard.base.errors import EvidenceError, GuardError, describe, describe_for_record
from guard.base.files import replace_file
from guard.client.command import Command
from guard.client.payloads import Reply
from guard.hooks.registration import direct_launcher
from guard.hooks.server import TICK, Message, Server
from guard.judge.verdict import BELOW_FLOOR, RUN_EXIT, Judgement
from guard.policy.remedies import remedy
from guard.policy.rules import Maker
from guard.records.types import Rewound
from guard.run.arming import new_socket
from guard.run.job import Guard
from guard.run.member import Member
from guard.run.recovery import NoRecoveryError, rewind_if_halted
from guard.run.shim import JOIN_VARIABLE

Invocation = tuple[list[str], dict[str, str]]  # a client's words and environment
_JOINING_DEADLINE = 400


class Members:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.main: Member | None = None  # the client that the command names
        self.wrapper_calls = 0  # in this attempt. Only the first starts the main client, as xargs may make many
        self.going: list[Member] = []
        self._joined: dict[str, Member] = {}
        self._server = Server(new_socket(), self._answer)
        self.variables = {JOIN_VARIABLE: self._server.path}
        self._closed = threading.Event()
        os.makedirs(guard.shim_folder, 0o700)
        if shutil.which("claude"):
            self.shim("claude", "join", "claude")
        threading.Thread(target=self._keep_up, daemon=True).start()

    def shim(self, name: str, role: str, program: str) -> str:
        path, words = f"{self._guard.shim_folder}/{name}", shlex.join([self._server.path, role, program])
        launcher = direct_launcher(self._guard.job.state, "guard.run.shim")
        replace_file(path, os.fsencode(f'#!/bin/sh\nexec {launcher} {words} "$@"\n'), mode=0o700)
        return path

    def start_main(self, command: Command, environment: dict[str, str], folder: str) -> Invocation | None:
        """None if the client is not to start. A retry keeps the witness and the hooks of the first attempt."""
        if self.main:
            return self._armed(self.main, command)
        self.main, start = self._admit(command, environment, folder)
        return start

    def end(self) -> None:
        """The command has ended. A client that it left running gets no further answer."""
        self._closed.set()
        self._server.close()
        for member in list(self.going):
            member.close()
        with self._guard.lock:
            for number in list(self._joined):
                self._ended(number, failed=True)

    def _admit(
        self, command: Command, environment: dict[str, str], folder: str
    ) -> tuple[Member | None, Invocation | None]:
        """No member if there is nothing to judge or no way to; no start if the client is refused."""
        guard, run = self._guard, self._guard.run
        environment = guard.restored(environment)
        program = os.path.join(folder, command.program) if "/" in command.program else command.program
        command = Command(shutil.which(program, path=environment["PATH"]) or command.program, command.arguments)
        if command.starts_no_conversation:
            return None, (command.words, environment)
        if run.is_halted:
            return None, None
        try:
            member = Member.admit(guard, command, environment, folder)
            with guard.lock:
                self.going.append(member)
                command = self._checked(member, command) if run.policy.enforcing else command
            return member, self._armed(member, command)
        except NoRecoveryError as error:
            with guard.lock:
                run.add_finding(Judgement(BELOW_FLOOR, str(error)))
            guard.notes += filter(None, [error.detail])
        except EvidenceError as error:
            with guard.lock:
                run.fail("run", str(error))
        if run.policy.enforcing:
            return None, None
        with guard.lock:
            run.spans.open_unjudged()
        return None, (command.words, environment)

    def _armed(self, member: Member, command: Command) -> Invocation:
        words, environment = member.arm(Command(member.client.setup.command.program, command.arguments))
        return words, environment | self.variables

    def _checked(self, member: Member, command: Command) -> Command:
        """Raises NoRecoveryError if the client is bound to go below the floor. A halted conversation is rewound."""
        run, setup, model = self._guard.run, member.client.setup, command.value("--model") or ""
        refusal = run.policy.refusal_of_request(model) and run.policy.refusal_of_request(setup.resolve(model))
        if refusal and not setup.names_deployments:
            raise NoRecoveryError(f"--model: {refusal}", remedy(run.policy, Maker(model)).removeprefix(". "))
        command, rewind = rewind_if_halted(command, member.transcripts.halts, setup, run.policy)
        if rewind:
            self._guard.job.tell(f"rewinding to before the weak response that halted run {rewind.run_id}")
            run.log.write(Rewound(halted_run=rewind.run_id))
        return command

    def _answer(self, message: Message) -> Reply:
        """The shim asks to start a client, then for the verdict at each result and at the client's end."""
        message.allow(_JOINING_DEADLINE)
        run, (request, *words) = self._guard.run, message.words
        answer: dict[str, object] = {}
        try:
            if request in ("main", "join"):
                answer = self._join(request, Command.parse(words), message)
            with self._guard.lock:
                if request == "result" and words[0] in self._joined:
                    self._joined[words[0]].await_answer(words[1])
                elif request == "ended" and words[0] in self._joined:
                    self._ended(words[0], failed=words[1] != "0")
        except (GuardError, OSError) as error:
            with self._guard.lock:
                self._guard.notes.append(describe(error))
                run.fail("run", f"a client could not be guarded: {describe_for_record(error)}")
        status = RUN_EXIT[run.fault.verdict] if run.fault and run.is_halted else 0
        return Reply(stdout=json.dumps(answer | {"objection": self._guard.objection, "status": status}))

    def _join(self, role: str, command: Command, message: Message) -> dict[str, object]:
        with self._guard.lock:
            self.wrapper_calls += role == "main"
            is_main = role == "main" and self.wrapper_calls == 1
        if is_main:  # `run` itself holds back its output
            member, start = None, self.start_main(command, message.variables, message.folder)
        else:
            member, start = self._admit(command, message.variables, message.folder)
        if not start:
            return {}
        answer: dict[str, object] = {"words": start[0], "environment": start[1], "number": None}
        if not member:
            return answer
        with self._guard.lock:
            self._joined[number := os.urandom(8).hex()] = member
        enforcing, hides_hooks = self._guard.job.policy.enforcing, not member.client.setup.own_hooks
        return answer | {"number": number, "enforcing": enforcing, "hides_hooks": hides_hooks}

    def _ended(self, number: str, *, failed: bool) -> None:
        member = self._joined.pop(number)
        member.client_ended(failed=failed)
        member.client.end()
        if self._guard.run.fault and not self._guard.job.policy.enforcing:
            self._guard.run.spans.taint_commands()  # whichever started this client got its unjudged answer
        self.going.remove(member)
        threading.Thread(target=member.close, daemon=True).start()

    def _keep_up(self) -> None:
        while not self._closed.wait(TICK):
            with self._guard.lock:
                for member in self.going:
                    member.transcripts.catch_up()
