"""What a transcript shows, entered in the ledger."""

from __future__ import annotations

import os

from guard.base.codec import digest, digest_value
from guard.client.payloads import GATE_FAILED, Switch, reports_gate_failure
from guard.client.tools import DELEGATING, READ_ONLY, has_effects, target_of
from guard.client.transcript import HANDOVER, Listener, text_of
from guard.evidence.switches import Switches
from guard.records.verdict import BELOW_FLOOR, UNVERIFIED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.client.transcript import Entry
    from guard.evidence.ledger import Ledger, Thread
    from guard.evidence.shapes import OpenCall
    from guard.policy.rules import Policy


def answer_key(text: str) -> str:
    """A Stop payload holds a message's text blocks joined by newlines and trimmed, so the last line is comparable."""
    return digest(text.strip().rpartition("\n")[2].strip()[-200:])


def open_call(entry: Entry, call_id: str, tool: str, arguments: object, model: str) -> OpenCall:
    line = text_of(entry, "uuid") or digest_value(entry["message"])
    target = target_of(tool, arguments)
    return {
        "id": call_id,
        "line": line,
        "tool": tool,
        "model": model,
        "arguments": arguments,
        "path": target and os.path.join(text_of(entry, "cwd") or "", target),
        "recorded": False,
    }


def record_call(ledger: Ledger, policy: Policy, thread: Thread, call: OpenCall) -> None:
    """A call that went through."""
    tool, model, call["recorded"] = call["tool"], call["model"], True
    refusal = policy.refusal_of_call(tool, model, thread.agent_type)
    real = os.path.realpath(os.path.join(ledger.cwd, call["path"])) if call["path"] else None
    shown = real and real.removeprefix(ledger.cwd + "/")
    ledger.record(
        "call",
        tool=tool,
        model=policy.recorded(model),
        agent=thread.agent_type,
        input_sha256=digest_value(call["arguments"]),
        file=shown,
    )
    if has_effects(tool):
        label = f"{tool} {shown}" if shown else tool
        ledger.note(
            "call",
            id=call["id"],
            line=call["line"],
            label=label,
            path=real,
            weak=bool(refusal),
            agent_id=thread.agent_id,
            origin=thread.origin,
        )
        if refusal and not policy.refusal(model, thread.agent_type):
            ledger.condemn(BELOW_FLOOR, refusal)


class Observer(Listener):
    def __init__(self, ledger: Ledger, policy: Policy, thread: Thread) -> None:
        self.ledger = ledger
        self.policy = policy
        self.thread = thread
        self.switches = Switches(ledger, policy)

    def response(self, entry: Entry, response_id: str, model: str, handed_over_by: str | None) -> None:
        ledger, thread = self.ledger, self.thread
        time = text_of(entry, "timestamp") or ""
        if thread.agent_id:
            thread.agent_type = thread.agent_type or text_of(entry, "attributionAgent")
            # A rewind cuts the main conversation alone. The subagent's own still holds its weak turn.
            if ledger.enforcing and os.path.exists(ledger.state.halt_mark(thread.agent_id)):
                ledger.condemn(BELOW_FLOOR, "a subagent that was halted for a weak response was called on again")
        if handed_over_by:
            self.switches.explained(Switch(handed_over_by, model, "auto", HANDOVER), thread)
        else:
            thread.calls = {}  # the earlier ones are over, and their IDs may be used again
            self.switches.served(model, text_of(entry, "requestedModel"), thread)
            if not thread.agent_id:
                self._set_origin(entry, time)
        ledger.seen.add((thread.agent_type, model))
        ledger.client_version = text_of(entry, "version") or ledger.client_version
        ledger.note(
            "response",
            id=response_id,
            model=model,
            agent=thread.agent_type or ("unknown" if thread.agent_id else None),
            agent_id=thread.agent_id,
            origin=thread.origin,
            timestamp=time,
        )

    def _set_origin(self, entry: Entry, time: str) -> None:
        self.ledger.main_responses += 1
        self.thread.origin = {
            "number": self.ledger.main_responses,
            "session": self.thread.session,
            "uuid": text_of(entry, "uuid"),
            "parent": text_of(entry, "parentUuid"),
            "timestamp": time,
        }
        self.ledger.first = self.ledger.first or self.thread.origin

    def call(self, entry: Entry, call_id: str, tool: str, arguments: object, model: str) -> None:
        if tool == "SubagentHandback":
            self.thread.last_text, self.thread.answered = self.thread.HANDED_BACK, True
        if tool in READ_ONLY:
            return
        call = open_call(entry, call_id, tool, arguments, model)
        call["recorded"] = bool(self.thread.agent_id) and self.thread.current in self.ledger.delegators
        self.thread.calls.setdefault(call_id, []).append(call)
        if tool in DELEGATING:
            self.ledger.spawns[call_id] = self.ledger.spawns[None] = self.thread.origin
            self.ledger.delegators |= set() if self.thread.agent_id else {self.thread.current}
        if not self.ledger.enforcing:
            self._record(call)

    def _record(self, call: OpenCall) -> None:
        if not call["recorded"]:
            record_call(self.ledger, self.policy, self.thread, call)

    def text(self, text: str, ends_turn: bool) -> None:
        if text.strip() and self.thread.last_text != self.thread.HANDED_BACK:
            self.thread.last_text = answer_key(text)
            self.thread.answered = ends_turn
            self.ledger.awaited -= {(self.thread.session, self.thread.agent_id)} if ends_turn else set()

    def denied(self, call_id: str) -> None:
        """The gate's word is not the last: the user's own rules still apply."""
        for call in self.thread.calls.get(call_id, [])[:1]:
            if call["recorded"]:
                self.ledger.record("call_denied", tool=call["tool"], input_sha256=digest_value(call["arguments"]))
                self.ledger.note("denied", id=call_id, line=call["line"])

    def result(self, call_id: str, error: str | None) -> None:
        if self.thread.calls.get(call_id):
            call = self.thread.calls[call_id].pop(0)
            # It ran without the gate's word. 2.1.251 lets a call through if the hook's very shell is killed.
            if error is None and call["line"] + call_id not in self.ledger.witnesses:
                self._record(call)
        if self.thread.last_text != self.thread.HANDED_BACK:
            self.thread.answered = False
        if error and reports_gate_failure(error):
            self.ledger.condemn(UNVERIFIED, GATE_FAILED)

    def prompt(self) -> None:
        if self.thread.agent_id and self.thread.served:  # called on again, it may inherit its parent's new model
            self.thread.asked = self.ledger.served
        self.result("", None)
        self.thread.command_model = None

    def agent_model(self, model: str, agent_id: str | None) -> None:
        if agent_id:
            self.switches.resolved(model, self.thread.session, agent_id)
        elif self.thread.agent_id:
            self.thread.asked = model

    def command_model(self, model: str) -> None:
        self.thread.command_model = model

    def fallback(self, before: str | None, after: str, cause: str) -> None:
        self.switches.explained(Switch(before, after, "auto", cause), self.thread)

    def client_error(self, message: str) -> None:
        if not self.thread.agent_id:
            self.ledger.client_error = message[:2000]
