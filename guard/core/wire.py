"""The relay as witness: from what it reports to events, and from the judge's word to what the client gets."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Concatenate, ParamSpec

from guard.base.errors import describe_for_record
from guard.client.gateways import is_pass_through
from guard.client.payloads import Switch, signed
from guard.client.tools import READ_ONLY
from guard.client.transcript import NAMELESS
from guard.core.client import Client
from guard.core.conversation import Conversation
from guard.core.protected import objection_to_target
from guard.core.transcripts import Transcripts
from guard.judge import events
from guard.policy.names import NO_EFFORT, plain
from guard.policy.rules import Maker
from guard.relay.exchange import Decision, Exchange, Go, Opening, Refuse, Request

_Arguments = ParamSpec("_Arguments")

_OVERLOADED = (503, 529)
_CAUSES = {404: "model_not_found", 503: "overloaded", 529: "overloaded"}
_QUICK_TRIES = 2  # after an overload, as the client itself would make
_QUICK_WAIT = 1.0
_ECHO = (
    "LiteLLM did not say which model answered, and its response only repeats the name asked for. "
    "Upgrade it, use its /anthropic pass-through, or set trust_gateway = true"
)


@dataclass
class Trouble:
    """Since a conversation's last good response."""

    failed: tuple[str, str] | None = None  # the model and the cause, of an error or refusal that the client got
    is_over: bool = False  # the latest answer was good as far as it has come, though it may yet be handed over
    quick_tries: int = 0
    retries: int = 0


class Wire:
    """The `Witness` of one client's relay."""

    def __init__(
        self, client: Client, transcripts: Transcripts, lock: threading.Condition, pause: Callable[[str, int], bool]
    ) -> None:
        """`pause` waits before the nth retry, and is False if the run was stopped meanwhile."""
        self.client = client
        self.transcripts = transcripts
        self.lock = lock
        self.pause = pause
        self.troubles: dict[Conversation, Trouble] = {}
        self.retries_ran_out = False
        self.numbers = itertools.count()

    def __call__(self, request: Request) -> Exchange:
        return _Exchange(self, request)

    def conversation_of(self, request: Request) -> Conversation:
        client, session = self.client, request.session or ""
        is_hook_agent = request.request_class == "subagent" and not request.agent_type
        # Hooks and MCP servers inherit the base URL. What a script asks by itself is the run's, though.
        is_other_program = not (session or request.request_class or request.client_version or client.is_shared)
        is_clients_helper = request.request_class == "auxiliary" or request.agent_type == "web-fetch"
        if is_clients_helper or is_hook_agent or is_other_program:
            return Conversation(session, "helper", "helper", is_helper=True)
        # A slash command that forks gives no ID. Its answer is the run's, so no agent's own floor applies to it.
        if not request.agent_id:
            return client.conversation(session)
        subagent = client.conversation(session, request.agent_id)
        client.note_origin(subagent, None)
        if client.gate_runs:  # or nothing would hold a cheaper agent to reading
            named = client.started_agents.get(request.agent_id)
            subagent.agent_type = named or subagent.agent_type or request.agent_type
        return subagent


def _report(
    handle: "Callable[Concatenate[_Exchange, _Arguments], Decision]",
) -> "Callable[Concatenate[_Exchange, _Arguments], Decision]":
    """Takes the guard's lock. A failure of the guard's own leaves the run without proof."""

    def guarded(exchange: "_Exchange", /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> Decision:
        with exchange.lock:
            try:
                return handle(exchange, *arguments, **named)
            except Exception as error:
                return exchange.lost(f"the relay failed: {describe_for_record(error)}")

    return guarded


class _Exchange:
    def __init__(self, wire: Wire, request: Request) -> None:
        self.lock = wire.lock
        self._wire = wire
        self._client = wire.client
        self._run = wire.client.run
        self._request = request
        self._model = request.model or ""  # the one asked for
        self._effort = request.effort or NO_EFFORT
        self._id = ""
        self._follows_refusal = False
        self.may_repeat = self._run.policy.enforcing and self._run.policy.retries > 0
        with self.lock:
            self._conversation = wire.conversation_of(request)
            is_helper = self._conversation.is_helper
            self._trouble = Trouble() if is_helper else wire.troubles.setdefault(self._conversation, Trouble())
            if self._trouble.is_over:
                self._trouble.is_over, self._trouble.quick_tries, self._trouble.retries = False, 0, 0

    @_report
    def sending(self) -> Decision:
        client, session = self._client, self._request.session
        client.version = client.version or self._request.client_version
        if not self._conversation.is_helper and not self._run.is_halted:
            if session and session not in self._wire.transcripts.sessions:
                path = f"{client.setup.project_transcripts}/{session}.jsonl"
                self._wire.transcripts.follow(session, path, resumed=client.setup.resumes)
            client.requesting(self._conversation)
            self._note_fallback()
        return self._verdict()

    @_report
    def failed(self, status: int) -> Decision:
        if self._is_worth_waiting(status):
            if status in _OVERLOADED and self._trouble.quick_tries < _QUICK_TRIES:
                self._trouble.quick_tries += 1
                with self._unlocked():
                    time.sleep(min(_QUICK_WAIT, self._run.policy.retry_wait))
                return Go.AGAIN
            if self._has_retries() and self._retry(f"the API answered {status}", discarded=0):
                return Go.AGAIN
        self._trouble.failed = self._model, _CAUSES.get(status, "server_error")
        return Go.ON

    @_report
    def opened(self, opening: Opening) -> Decision:
        self._id = f"{opening.response_id} {next(self._wire.numbers)}"  # some gateways reuse IDs
        self._client.witnessed.add(opening.response_id)
        if (model := self._model_of(opening)) is not None:
            return self._served_by(model, opening.handed_over_by, can_repeat=True)
        if self._conversation.is_helper:
            return self._served_by("unknown", None, can_repeat=False)
        return self.lost(_ECHO if opening.from_litellm else NAMELESS)

    @_report
    def handed_over(self, model: str, *, can_repeat: bool) -> Decision:
        maker = self._conversation.maker
        return self._served_by(model, maker.model if maker else self._request.model, can_repeat=can_repeat)

    @_report
    def called(self, call_id: str, tool: str, arguments: object) -> Decision:
        client, conversation = self._client, self._conversation
        if self._run.is_halted:
            return self._verdict()
        client.see(conversation, events.Call(call_id, tool, arguments))
        if tool in READ_ONLY or (self._run.policy.enforcing and client.gate_runs):
            return Go.ON
        refusal = self._run.refusal_of_call(tool, conversation.maker) if conversation.maker else NAMELESS
        refusal = refusal or objection_to_target(self._run, tool, arguments)
        if refusal and self._run.policy.enforcing:
            return Refuse(signed(f"refused: {refusal}"))
        for call in conversation.calls[-1:]:
            client.calls.let_through(call)
        return self._verdict()

    @_report
    def advised(self, model: str) -> Decision:
        self._client.see(self._conversation, events.Advice(model))
        return Go.ON

    @_report
    def declined(self) -> Decision:
        self._trouble.failed = self._model, events.REFUSAL
        return Go.ON

    @_report
    def unreadable(self, reason: str) -> Decision:
        if not self._conversation.is_helper:
            return self.lost(reason)
        return Refuse(signed(reason)) if self._run.policy.enforcing else Go.ON

    def lost(self, reason: str) -> Decision:
        """It halts the run. In observe mode it leaves it unverified, and stops nothing."""
        with suppress(OSError):  # the records may be the very thing that fails
            self._run.fail("relay", reason)
            if not self._run.policy.enforcing:
                self._run.spans.open_unjudged()
        return self._verdict()

    def _verdict(self) -> Decision:
        return Refuse(signed(f"{self._run.fault}{self._run.remedy}")) if self._run.is_halted else Go.ON

    def _model_of(self, opening: Opening) -> str | None:
        """The weakest of the names that prove something."""
        policy, body, header = self._run.policy, opening.model, opening.litellm_model
        is_believed = policy.trust_gateway or (not header and is_pass_through(self._client.setup.variables))
        if not opening.from_litellm or (is_believed and not (header and policy.knows(header))):
            return body
        is_echo = plain(body or "") == plain(self._model)
        names = [name for name in (header, None if is_echo else body) if name]
        return max(names, key=lambda name: bool(policy.refusal(name, self._conversation.agent)), default=None)

    def _served_by(self, model: str, handed_over_by: str | None, *, can_repeat: bool) -> Decision:
        conversation, run = self._conversation, self._run
        maker = Maker(model, conversation.agent, self._effort)
        if conversation.is_helper:
            conversation.maker = maker
            return self._verdict()
        response = events.Response(self._id, model, self._effort, self._request.model, handed_over_by)
        refusal = run.refusal(maker)
        self._trouble.is_over = not refusal
        if not (refusal and can_repeat and self._may_answer_better() and self._has_retries()):
            self._client.see(conversation, response)
            return self._verdict()
        run.discarded.append(dropped := self._client.note_switch(conversation, response))
        if self._retry(refusal, discarded=1):
            return Go.AGAIN
        run.discarded.remove(dropped)
        run.add_response(dropped)
        return self._verdict()

    def _note_fallback(self) -> None:
        client, conversation, served = self._client, self._conversation, self._conversation.models.served
        before, cause = self._trouble.failed or (self._request.refused_by, events.REFUSAL)
        self._trouble.failed, self._follows_refusal = None, bool(before) and cause == events.REFUSAL
        if self._model in ("", before, served, conversation.models.asked):
            return
        has_saved_model = client.setup.resumes and not (served or conversation.agent_id or client.setup.asked_model)
        if before:
            client.see(conversation, events.Fallback(before, self._model, cause))
        elif has_saved_model and self._asks_weak:
            # The recorder may not run, or not before the halt has ended the client.
            client.switches.explained(Switch(None, self._model, "resume"), conversation)

    @property
    def _asks_weak(self) -> bool:
        refusal = self._run.policy.refusal_of_request(self._model, self._conversation.agent)
        return bool(refusal) and not self._client.setup.names_deployments

    def _may_answer_better(self) -> bool:
        """Whether retries are on and the request is sound, so that asking again can help."""
        lacks_effort = self._run.policy.lacks_effort(self._effort, self._conversation.agent)
        return self.may_repeat and not (self._asks_weak or self._follows_refusal or lacks_effort)

    def _is_worth_waiting(self, status: int) -> bool:
        """The client would give up on an overload, or fall back below the floor."""
        policy, fallbacks = self._run.policy, self._client.setup.fallback_models
        if self._conversation.is_helper or not self._may_answer_better():
            return False
        tried = [index for index, name in enumerate(fallbacks) if policy.same_model(name, self._model)]
        remaining = fallbacks[max(tried, default=-1) + 1 :]
        if not remaining:
            return status in _OVERLOADED
        falls_back = status == 404 or status >= 500
        return falls_back and bool(policy.refusal_of_request(remaining[0], self._conversation.agent))

    def _has_retries(self) -> bool:
        ran_out = self._trouble.retries >= self._run.policy.retries
        self._wire.retries_ran_out |= ran_out
        return not (ran_out or self._run.fault)

    def _retry(self, reason: str, *, discarded: int) -> bool:
        self._trouble.retries += 1
        self._run.record_retry(self._request.model, discarded)
        with self._unlocked():
            return self._wire.pause(reason, self._trouble.retries)

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        """Other conversations and the hooks go on while this one waits."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()
