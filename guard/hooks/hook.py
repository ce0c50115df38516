"""What a handler works with."""

import threading
from collections import deque
from dataclasses import dataclass, field

from guard.client.payloads import Payload, Reply
from guard.core.client import Client
from guard.core.run import Run
from guard.core.transcripts import Transcripts
from guard.hooks.server import CancelledError, Message


@dataclass
class Report:
    """One event, which each scope's hook sends. A hook that sends the same payload again reports another."""

    digest: str
    senders: list[list[str]]  # the hooks' options
    reply: Reply | None = None  # there is none if the first hook was cancelled
    is_over: bool = False


@dataclass
class HookedClient:
    """A client under `run`, which begins and seals the one run itself. Installed hooks override the last three."""

    client: Client
    transcripts: Transcripts
    lock: threading.Condition
    main_agent: str | None = None  # the type that --agent gave the main conversation
    is_installed: bool = False
    reports: deque[Report] = field(default_factory=lambda: deque(maxlen=256))

    def begin_run(self) -> None:
        """Unless it has begun."""

    def seal_run(self, failure: str | None = None) -> None:
        """If there is anything new to seal."""

    def end_run(self) -> None:
        """What follows belongs to the next run."""


@dataclass
class Hook:
    """One call of a hook. The guard's lock is held, except in `wait`."""

    hooked: HookedClient
    payload: Payload
    project: str
    message: Message

    @property
    def client(self) -> Client:
        return self.hooked.client

    @property
    def run(self) -> Run:
        return self.hooked.client.run

    @property
    def transcripts(self) -> Transcripts:
        return self.hooked.transcripts

    def wait(self, seconds: float) -> None:
        self.hooked.lock.wait(seconds)
        if self.message.is_cancelled:
            raise CancelledError

    def follow(self) -> None:
        """Take the payload's session into the run."""
        payload, path = self.payload, self.payload.transcript(self.project)
        if payload.event == "SessionStart":
            self.transcripts.follow(payload.session, path, resumed=payload.source in ("resume", "fork"))
        elif payload.event == "UserPromptSubmit" or self.client.on_wire:
            self.transcripts.follow(payload.session, path, resumed=self.client.on_wire and self.client.setup.resumes)
        else:
            self.transcripts.follow_from_prompt(payload.session, path, payload.prompt_id)
        if not payload.agent_id:
            self.hooked.main_agent = payload.agent_type or self.hooked.main_agent

    def enter_run(self) -> None:
        self.follow()
        self.hooked.begin_run()
        if self.payload.folder:
            self.run.files.visit(self.payload.folder)

    @property
    def is_from_helper(self) -> bool:
        """An agent that no transcript will hold. It has no type, or under --agent the main conversation's."""
        payload = self.payload
        if not payload.agent_id or payload.agent_id.startswith("hook-agent-"):
            return bool(payload.agent_id)
        is_untyped = payload.agent_type in (None, self.hooked.main_agent)
        return is_untyped and not self.transcripts.knows_subagent(payload.session, payload.agent_id)
