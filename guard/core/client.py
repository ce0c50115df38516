"""One Claude Code process. Its witness, whichever it is, enters each event in the run through `see`."""

import time
from contextlib import suppress

from guard.base.clock import seconds_of, timestamp
from guard.client.payloads import GATE_FAILED, reports_gate_failure
from guard.client.setup import Setup
from guard.client.tools import DELEGATING, READ_ONLY
from guard.core.calls import Calls
from guard.core.conversation import Call, Conversation, ModelTrack, RunResponse
from guard.core.own_hooks import OwnHooks
from guard.core.run import Run
from guard.core.switches import Switches
from guard.judge import events
from guard.judge.verdict import UNVERIFIED, Judgement
from guard.policy.rules import Maker
from guard.records.halt_marks import Origin


class Client:
    def __init__(self, run: Run, setup: Setup, *, on_wire: bool, asked: str | None) -> None:
        self.run = run  # under installed hooks, another for each prompt
        self.setup = setup
        self.on_wire = on_wire  # the relay is its witness; otherwise the transcript is
        self.is_shared = False  # it stands for all the clients that a script starts by their path
        self.gate_runs = False  # until a hook has called
        self.version: str | None = None
        self.error: str | None = None  # its own last message about a failed request
        self.turn_ended = False
        self.conversations: dict[tuple[str, str | None], Conversation] = {}
        self.started_agents: dict[str, str | None] = {}  # types by ID, as hooks give them
        self.calls = Calls(run)
        self.switches = Switches(lambda: self.run, setup, asked)
        self.witnessed: set[str | None] = set()  # the IDs of responses
        self.main_responses = 0
        self.prompted_after = 0  # the number of the response before the latest prompt
        self._spawns: dict[str | None, Origin | None] = {}  # by the delegating call's ID; None is the latest
        self._main_calls: set[tuple[str | None, str]] = set()  # by response ID and call ID
        self._counted: set[tuple[str, str, str, bool]] = set()
        self.own_hooks = OwnHooks(setup, run.spans)

    def conversation(self, session: str, agent_id: str | None = None) -> Conversation:
        if (session, agent_id) not in self.conversations:
            models = ModelTrack() if agent_id or self.is_shared else self.switches.main
            self.conversations[session, agent_id] = Conversation(session, agent_id, models=models)
        return self.conversations[session, agent_id]

    def begin_run(self, run: Run) -> None:
        self.run, self.calls, self.turn_ended = run, Calls(run), False
        self.own_hooks = OwnHooks(self.setup, run.spans)
        for conversation in self.conversations.values():
            conversation.calls = []

    def begin_prompt(self, prompt: str) -> None:
        self.prompted_after = self.main_responses
        self._spawns.pop(None, None)
        self.own_hooks.prompted(prompt)

    def note_origin(self, subagent: Conversation, call_id: str | None) -> None:
        """Note which response of the main conversation started it."""
        subagent.origin = subagent.origin or self._spawns.get(call_id) or self._spawns.get(None)

    def start_over(self, model: str | None) -> None:
        """For a retry, in a new process."""
        self.error, self.switches = None, Switches(lambda: self.run, self.setup, model)
        self._counted.clear()
        self.end()
        for conversation in self.conversations.values():
            conversation.models = conversation.models if conversation.agent_id else self.switches.main

    def end(self) -> None:
        """The process is gone."""
        self.own_hooks.close()
        for conversation in self.conversations.values():
            self.calls.end_turn(conversation, results_follow=False)

    def requesting(self, conversation: Conversation) -> None:
        """Only the relay sees this moment."""
        self.calls.end_turn(conversation, results_follow=True)
        self.own_hooks.close()

    def see(self, conversation: Conversation, event: events.Event) -> None:
        match event:
            case events.Response():
                self._response(conversation, event)
            case events.Call():
                self._call(conversation, event)
            case events.CallEnded():
                self._call_ended(conversation, event)
            case events.BackgroundEnded():
                self.calls.background_ended(event.id, _seconds(event.timestamp))
            case events.Advice():
                self.run.advisors.add(self.run.policy.recorded(event.model))
            case events.Prompt() | events.TurnStopped() | events.ClientError() if not conversation.agent_id:
                self._main_turn(event)
        self.switches.see(event, conversation)

    def note_switch(self, conversation: Conversation, response: events.Response) -> RunResponse:
        """All that `see` does with a response that is dropped before the client sees it."""
        self.switches.served(response, conversation)
        maker, when = Maker(response.model, conversation.agent, response.effort), response.timestamp or timestamp()
        return RunResponse(maker, conversation, conversation.origin, when, response.requested)

    def _response(self, conversation: Conversation, event: events.Response) -> None:
        if event.id != conversation.response_id or not event.handed_over_by:
            self._begin_response(conversation, event)
        conversation.maker = Maker(event.model, conversation.agent, event.effort)  # before anything that can fail
        response = self.note_switch(conversation, event)
        self.witnessed.add(event.id)
        # A forked subagent repeats its parent's response.
        key = event.id, event.model, event.effort, bool(self.run.refusal(response.maker))
        if key not in self._counted or not conversation.agent_id:
            self._counted.add(key)
            self.run.add_response(response)

    def _begin_response(self, conversation: Conversation, event: events.Response) -> None:
        conversation.response_id, conversation.responded_at = event.id, _seconds(event.timestamp) or time.time()
        if not self.on_wire:
            self.calls.end_turn(conversation, results_follow=False)
        self.own_hooks.responded(conversation.responded_at)
        if not conversation.agent_id:
            self.main_responses += 1
            when = event.timestamp or timestamp()
            conversation.origin = Origin(self.main_responses, conversation.session, *event.position, when)

    def _call(self, conversation: Conversation, event: events.Call) -> None:
        if not conversation.maker:
            return
        call = Call(event.id, event.tool, event.arguments, conversation.maker, conversation, event.position)
        if event.tool in READ_ONLY:
            if self.on_wire:  # its result may be read after the next response, and some gateways reuse IDs
                call.is_spent = True
                self.calls.add(call)
            return
        if conversation.agent_id:  # a forked one repeats its parent's response
            call.is_spent = (conversation.response_id, event.id) in self._main_calls
        else:
            self._main_calls.add((conversation.response_id, event.id))
        self.calls.add(call)
        if event.tool in DELEGATING:
            self._spawns[event.id] = self._spawns[None] = conversation.origin

    def _call_ended(self, conversation: Conversation, event: events.CallEnded) -> None:
        calls, when = self.calls.with_id(event.id), _seconds(event.timestamp)
        # The wire does not name every subagent as the transcript does.
        own = [call for call in calls if call.conversation is conversation] or (calls if self.on_wire else [])
        if own:
            self.calls.ended(own[0], event, when)
        if when and not self.on_wire:
            self.own_hooks.line_followed(when)
        if event.error and reports_gate_failure(event.error):
            self.run.add_finding(Judgement(UNVERIFIED, GATE_FAILED))

    def _main_turn(self, event: events.Event) -> None:
        """Only a transcript says how it went."""
        match event:
            case events.Prompt() if when := _seconds(event.timestamp):
                self.own_hooks.line_followed(when)
            case events.TurnStopped():
                self.turn_ended = True
            case events.ClientError():
                self.error = event.message[:2000]


def _seconds(stamp: str) -> float | None:
    with suppress(ValueError):
        return seconds_of(stamp)
    return None
