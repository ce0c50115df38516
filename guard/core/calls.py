"""A client's tool calls, from the response that asks for one to its result."""

import time

from guard.artifacts.spans import Span
from guard.base.codec import digest_value
from guard.client.payloads import ToolUse
from guard.client.tools import has_effects, runs_in_background, runs_out_of_reach, written_digest
from guard.core.conversation import Call, Conversation
from guard.core.run import Run
from guard.judge.events import CallEnded
from guard.judge.verdict import UNVERIFIED, Judgement
from guard.policy.rules import Maker
from guard.records.types import CallDenied, CallRecord

OUT_OF_REACH = "a remote agent runs where no witness sees its model"


class Calls:
    """In one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open: dict[str, list[Call]] = {}  # by ID, oldest first
        self._unjudged: dict[tuple[str | None, str], Span] = {}  # by agent ID and call ID
        self._in_background: dict[str, Span] = {}

    def with_id(self, call_id: str) -> list[Call]:
        return self._open.get(call_id, [])

    def add(self, call: Call) -> None:
        self._open.setdefault(call.id, []).append(call)
        call.conversation.calls.append(call)
        if span := self._unjudged.pop((call.conversation.agent_id, call.id), None):
            self._record(call, span)

    def let_through(self, call: Call, use: ToolUse | None = None) -> None:
        """`use` is what the tool is really given, if a hook has said."""
        if use:
            call.tool, call.given = use.tool, use.arguments
        if span := self._begin(call.tool, call.arguments, call.maker):
            span.is_gated = use is not None
        self._record(call, span)

    def let_through_unjudged(self, use: ToolUse, agent_id: str | None) -> None:
        """In observe mode, which does not wait for the transcript. Until that names the maker, it counts as weak."""
        if span := self._begin(use.tool, use.arguments, None):
            span.weak, span.call = True, use.id
            self._run.spans.note(span)
            self._unjudged[agent_id, use.id] = span

    def end_turn(self, conversation: Conversation, *, results_follow: bool) -> None:
        """The model is asked again, so the calls of its last response are over."""
        for call in conversation.calls:
            call.is_spent, call.given = True, None
            if call.span and call.span.end is None and not call.in_background:
                self._run.files.call_ends(call.span)
            if not results_follow:
                self._forget(call)
        conversation.calls = []

    def ended(self, call: Call, event: CallEnded, when: float | None) -> None:
        self._forget(call)
        if not (call.is_spent or event.error):
            self._ran_without_the_gate(call)
        call.is_spent = True
        if call.record and event.denied:  # the gate's word is not the last: the user's own rules still apply
            self._run.withdraw_call(call)
            self._run.log.journal.write(CallDenied(tool=call.tool, input_sha256=call.record.input_sha256))
        if not (span := call.span):
            return
        span.succeeded = not event.error
        if event.denied or (span.target and event.error):  # a file tool that failed wrote nothing
            self._run.spans.cancel(span)
        elif event.goes_on or (call.in_background and not event.error):
            call.in_background, span.end, self._in_background[call.id] = True, None, span
            self._run.spans.note(span)
        else:
            self._run.files.call_ends(span, min(when or time.time(), span.end or float("inf")))

    def background_ended(self, call_id: str, when: float | None) -> None:
        if span := self._in_background.pop(call_id, None):
            self._run.files.call_ends(span, when)

    def _ran_without_the_gate(self, call: Call) -> None:
        """2.1.251 lets a call through if the hook's very shell is killed."""
        span, arguments = None, call.arguments
        if has_effects(call.tool):
            target = self._run.files.target(call.tool, arguments)
            span = self._run.spans.open(call.conversation.responded_at, target, written_digest(call.tool, arguments))
        self._record(call, span)

    def _begin(self, tool: str, arguments: object, maker: Maker | None) -> Span | None:
        if not has_effects(tool):
            return None
        files = self._run.files
        return files.call_begins(arguments, files.target(tool, arguments), written_digest(tool, arguments), maker)

    def _record(self, call: Call, span: Span | None) -> None:
        run, maker, arguments = self._run, call.maker, call.arguments
        if span:
            span.maker, span.weak, span.call = maker, bool(run.refusal_of_call(call.tool, maker)), call.id
            run.spans.note(span)
        record = CallRecord(
            tool=call.tool,
            model=run.policy.recorded(maker.model),
            agent=maker.agent,
            input_sha256=digest_value(arguments),
            file=span.target.removeprefix(run.folder + "/") if span and span.target else None,
            call_id=call.id[:200],
        )
        run.log.journal.write(record)
        call.record, call.span, call.origin = record, span, call.conversation.origin
        call.is_spent, call.given = True, None  # the run keeps its calls, and their input may be large
        call.in_background = runs_in_background(call.tool, arguments)
        run.add_call(call)
        if runs_out_of_reach(call.tool, arguments):
            run.add_finding(Judgement(UNVERIFIED, OUT_OF_REACH))

    def _forget(self, call: Call) -> None:
        if others := [each for each in self._open.pop(call.id, ()) if each is not call]:
            self._open[call.id] = others
