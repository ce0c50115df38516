"""A client's tool calls, from the response that asks for one to its result."""

import time
from collections.abc import Callable

from guard.artifacts.spans import Span
from guard.base.codec import digest_value
from guard.client.payloads import ToolUse
from guard.client.tools import has_effects, runs_in_background, runs_out_of_reach, target_of, written_digest
from guard.core.conversation import Conversation, MadeCall, OpenCall
from guard.core.run import Run
from guard.judge.events import CallEnded
from guard.judge.verdict import UNVERIFIED, Judgement
from guard.records.types import CallDenied, CallRecord

OUT_OF_REACH = "a remote agent runs where no witness sees its model"


class Calls:
    def __init__(self, run: Callable[[], Run]) -> None:
        self._run = run
        self._open: dict[str, list[OpenCall]] = {}  # by ID, oldest first
        self._unjudged: dict[tuple[str | None, str], Span] = {}  # by agent ID and call ID
        self._in_background: dict[str, Span] = {}

    def with_id(self, call_id: str) -> list[OpenCall]:
        return self._open.get(call_id, [])

    def add(self, call: OpenCall) -> None:
        self._open.setdefault(call.id, []).append(call)
        call.conversation.calls.append(call)
        if span := self._unjudged.pop((call.conversation.agent_id, call.id), None):
            self._record(call, ToolUse(call.id, call.tool, call.arguments), span)

    def let_through(self, call: OpenCall, use: ToolUse | None = None) -> None:
        """`use` is what the tool is really given, if a hook has said."""
        given = use or ToolUse(call.id, call.tool, call.arguments)
        if span := self._begin(given, call):
            span.is_gated = use is not None
        self._record(call, given, span)

    def let_through_unjudged(self, use: ToolUse, agent_id: str | None) -> None:
        """In observe mode, which does not wait for the transcript. Until that names the maker, it counts as weak."""
        if span := self._begin(use, None):
            span.weak = True
            self._run().spans.note(span)
            self._unjudged[agent_id, use.id] = span

    def end_turn(self, conversation: Conversation, *, results_follow: bool) -> None:
        """The model is asked again, so the calls of its last response are over."""
        for call in conversation.calls:
            call.is_spent, call.given = True, None
            if call.made and call.made.span and call.made.span.end is None and not call.made.in_background:
                self._run().files.call_ends(call.made.span)
            if not results_follow:
                self._forget(call)
        conversation.calls = []

    def ended(self, call: OpenCall, event: CallEnded, when: float | None) -> None:
        self._forget(call)
        if not (call.made or call.is_spent or event.error):
            self._ran_without_the_gate(call)
        call.is_spent = True
        made, files = call.made, self._run().files
        if made and event.denied:  # the gate's word is not the last: the user's own rules still apply
            self._run().withdraw_call(made)
            self._run().log.journal.write(CallDenied(tool=made.tool, input_sha256=made.input_sha256))
        if not made or not made.span:
            return
        made.span.succeeded = not event.error
        if event.denied or (made.span.target and event.error):  # a file tool that failed wrote nothing
            files.spans.cancel(made.span)
        elif event.goes_on or (made.in_background and not event.error):
            made.in_background, made.span.end, self._in_background[call.id] = True, None, made.span
            files.spans.note(made.span)
        else:
            files.call_ends(made.span, min(when or time.time(), made.span.end or float("inf")))

    def background_ended(self, call_id: str, when: float | None) -> None:
        if span := self._in_background.pop(call_id, None):
            self._run().files.call_ends(span, when)

    def _ran_without_the_gate(self, call: OpenCall) -> None:
        """2.1.251 lets a call through if the hook's very shell is killed."""
        files, use = self._run().files, ToolUse(call.id, call.tool, call.arguments)
        span = None
        if has_effects(call.tool):
            target = files.target(target_of(use.tool, use.arguments))
            span = files.spans.open(call.conversation.responded_at, target, written_digest(use.tool, use.arguments))
        self._record(call, use, span)

    def _begin(self, use: ToolUse, call: OpenCall | None) -> Span | None:
        if not has_effects(use.tool):
            return None
        files = self._run().files
        target = files.target(target_of(use.tool, use.arguments))
        return files.call_begins(
            use.arguments, target, written_digest(use.tool, use.arguments), call.maker if call else None
        )

    def _record(self, call: OpenCall, use: ToolUse, span: Span | None) -> None:
        run, maker, conversation = self._run(), call.maker, call.conversation
        if span:
            span.maker, span.weak = maker, bool(run.refusal_of_call(use.tool, maker))
            run.spans.note(span)
        file = span.target.removeprefix(run.folder + "/") if span and span.target else None
        digest, model = digest_value(use.arguments), run.policy.recorded(maker.model)
        run.log.journal.write(
            CallRecord(
                tool=use.tool, model=model, agent=maker.agent, input_sha256=digest, file=file, call_id=call.id[:200]
            )
        )
        label, goes_on = f"{use.tool} {file}" if file else use.tool, runs_in_background(use.tool, use.arguments)
        call.is_spent = True
        call.made = MadeCall(use.tool, label, digest, maker, conversation, conversation.origin, span, goes_on)
        run.add_call(call.made)
        if runs_out_of_reach(use.tool, use.arguments):
            run.add_finding(Judgement(UNVERIFIED, OUT_OF_REACH))

    def _forget(self, call: OpenCall) -> None:
        if others := [each for each in self._open.pop(call.id, ()) if each is not call]:
            self._open[call.id] = others
