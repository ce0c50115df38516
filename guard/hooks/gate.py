"""PreToolUse: let a call through only once the transcript shows who produced it."""

from __future__ import annotations

import os
import time

from guard.base.clock import timestamp
from guard.base.codec import digest_bytes
from guard.base.files import read_bytes, size_of
from guard.client.payloads import GATE_FAILED, Reply, ToolUse
from guard.client.tools import AGENT_TOOLS, READ_ONLY, comparable, has_effects
from guard.config.sources import DEFAULT_FILE
from guard.evidence.observer import open_call, record_call
from guard.evidence.scan import follow, is_helper, judge_responses, scan
from guard.records.sidecar import is_sidecar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger, Thread
    from guard.evidence.shapes import OpenCall, Origin
    from guard.hooks.context import Hook

# A transcript begins with its prompt, written before the request. One that is absent this long will never come.
_TRANSCRIPT_GRACE = 15.0
# Longer than the client's 100 ms between writes, so a result that was due has arrived by then.
_SETTLE = 0.5
_LOOK_BACK_AFTER = 1.0
_RESCAN = 0.25


def gate_call(hook: Hook) -> Reply:
    use = ToolUse(hook.payload)
    return Reply() if use.tool in READ_ONLY else Gate(hook, use).decide()


class Gate:
    def __init__(self, hook: Hook, use: ToolUse) -> None:
        self.hook = hook
        self.policy = hook.policy
        self.payload = hook.payload
        self.use = use
        self.call_id = hook.payload.required("tool_use_id")
        self.began = time.monotonic()
        self.path: str | None = None
        self.looked_back = False
        self.doubted: dict[str, float] = {}

    def decide(self) -> Reply:
        callers = os.getppid(), self.hook.client_is_running
        while True:
            with self.hook.ledger() as ledger:
                if reply := self._step(ledger):
                    return reply
                thread = ledger.threads.get((self.payload.session, self.payload.agent_id))
            self._wait_for_growth(thread.cursor[0] if thread else -1)
            if (os.getppid(), self.hook.client_is_running) != callers:
                return Reply(2)  # the client has cancelled the call, or is gone

    def _step(self, ledger: Ledger) -> Reply | None:
        if ledger.started_at:
            follow(ledger, self.payload)
        else:
            from guard.hooks.lifecycle import ensure_started

            ensure_started(ledger, self.hook)
        key = self.payload.session, self.payload.agent_id
        self.path = scan(ledger, self.policy).get(key)
        if not self.policy.enforcing:
            return self._observe(ledger, ledger.threads.get(key))
        if ledger.fault:
            return self._halt(ledger)
        if objection := self._objection(ledger):
            return self._refuse(ledger, objection)
        thread = ledger.threads.get(key)
        if thread and (call := self._find(ledger, thread)):
            return self._judge(ledger, thread, call)
        return self._give_up(ledger, thread)

    def _observe(self, ledger: Ledger, thread: Thread | None) -> Reply:
        """The scan records a call once it is on disk. Until then, overlapping runs must reckon with a weak one."""
        if has_effects(self.use.tool) and not (thread and thread.calls.get(self.call_id)):
            path = self.use.path and os.path.realpath(self.use.path)
            ledger.note("unjudged", id=self.call_id, label="", path=path, weak=True, agent_id=None, origin=None)
        return self._let_through(ledger)

    def _let_through(self, ledger: Ledger) -> Reply:
        """An Edit keeps most of what it finds, and a shell may have brought that in since the run began."""
        path = self.use.path if self.use.tool != "Write" and (ledger.literals or ledger.globs) else None
        if path and os.path.isfile(path) and os.access(path, os.R_OK):
            ledger.note("editing", path=os.path.realpath(path), sha256=digest_bytes(read_bytes(path)))
        return Reply()

    def _objection(self, ledger: Ledger) -> str | None:
        """What can be refused without knowing the model."""
        if is_helper(ledger, self.payload):
            return f"no transcript will show which model made this call, so it may only read, not use {self.use.tool}"
        if self.use.path and self._is_protected(self.use.path, ledger):
            return "that file belongs to the guard. Sidecars, the policy and the state folder are not to be written"
        if self.use.tool in AGENT_TOOLS and (model := self.use.argument("model")):
            from guard.client.variables import resolve_alias

            agent, refuse = self.use.argument("subagent_type"), self.policy.refusal_of_request
            refusal = refuse(resolve_alias(model, os.environ), agent) and refuse(model, agent)
            return refusal and f"{refusal}. Call {self.use.tool} again without `model`"
        return None

    def _is_protected(self, path: str, ledger: Ledger) -> bool:
        real = os.path.realpath(path).lower()
        folders = {os.path.realpath(state).lower() + "/" for state in (ledger.state_path, self.hook.options.state.path)}
        policies = (self.policy.file or "", f"{ledger.cwd}/{DEFAULT_FILE}")
        is_policy = real in (os.path.realpath(policy).lower() for policy in policies)
        return is_policy or is_sidecar(path) or is_sidecar(real) or real.startswith(tuple(folders))

    def _find(self, ledger: Ledger, thread: Thread) -> OpenCall | None:
        """Some gateways reuse IDs, so an occurrence must be open, of this tool, and not yet used by this hook."""
        arguments, now = comparable(self.use.arguments), time.monotonic()
        calls = [call for call in thread.calls.get(self.call_id, ()) if self._is_free(ledger, call)]
        if same := [call for call in calls if comparable(call["arguments"]) == arguments]:
            return same[0]
        for call in calls:
            # The client may have tidied the input. Or this is an older call that never reached a hook.
            if now - self.doubted.setdefault(call["line"], now) >= _SETTLE:
                return call
        # A deferred call runs right after a resume, before any prompt or response.
        resumed = not ledger.seen and not ledger.sessions[thread.session]["prompted"] and not ledger.prompt_id
        waited = now - self.began >= min(_LOOK_BACK_AFTER, self.policy.gate_deadline / 2)
        if self.path and not calls and not self.looked_back and (resumed or waited):
            self.looked_back = True
            return self._look_back(ledger, thread, self.path, None if resumed else arguments)
        return None

    def _is_free(self, ledger: Ledger, call: OpenCall) -> bool:
        used = ledger.has_witnessed(call["line"] + self.call_id, self.hook.identity)
        return call["tool"] == self.use.tool and not used

    def _look_back(self, ledger: Ledger, thread: Thread, path: str, arguments: object) -> OpenCall | None:
        from guard.client.history import EarlierCall

        earlier = EarlierCall(path, self.call_id)
        if earlier.found is None:
            return None
        entry, tool, earlier_arguments = earlier.found
        weakest = max(earlier.models, key=lambda model: bool(self.policy.refusal(model, thread.agent_type)))
        call = open_call(entry, self.call_id, tool, earlier_arguments, weakest)
        return call if self._is_free(ledger, call) and arguments in (None, comparable(call["arguments"])) else None

    def _judge(self, ledger: Ledger, thread: Thread, call: OpenCall) -> Reply:
        first = ledger.is_news(call["line"] + self.call_id, self.hook.identity)
        thread.agent_type = thread.agent_type or self.payload.agent_type
        if self.policy.refusal(call["model"], thread.agent_type):
            ledger.seen.add((thread.agent_type, call["model"]))
            judge_responses(ledger, self.policy, call["line"])
            return self._halt(ledger)
        if refusal := self.policy.refusal_of_call(self.use.tool, call["model"], thread.agent_type):
            return self._refuse(ledger, f"{refusal}. Report what you found instead")
        if first and ledger.enforcing:
            call["arguments"], call["path"] = self.use.arguments, self.use.path  # what the tool is really given
            record_call(ledger, self.policy, thread, call)
        return self._let_through(ledger)

    def _give_up(self, ledger: Ledger, thread: Thread | None) -> Reply | None:
        waited = time.monotonic() - self.began
        if not self.path and waited >= min(_TRANSCRIPT_GRACE, self.policy.gate_deadline):
            if self.payload.agent_id and waited < self.policy.gate_deadline:
                return self._refuse(ledger, "this agent has no transcript, so it may only read")
            ledger.fail("gate", f"{GATE_FAILED}: there is no transcript")
        elif waited >= self.policy.gate_deadline:
            # What a retry must drop: the response that is still due, or for a subagent the one that started it.
            due: Origin = {
                "number": ledger.main_responses + 1,
                "session": self.payload.session,
                "uuid": None,
                "parent": None,
                "timestamp": timestamp(),
            }
            reason = f"{GATE_FAILED}: the call's response did not reach the transcript before gate_deadline"
            ledger.fail("gate", reason, thread.origin if thread and thread.agent_id else due)
        return self._halt(ledger) if ledger.fault else None

    def _refuse(self, ledger: Ledger, reason: str) -> Reply:
        if ledger.is_news(f"denial {self.payload.agent_id} {self.call_id}", self.hook.identity):
            ledger.record("denial", hook=self.payload.event, reason=reason, tool=self.use.tool)
        return Reply.refuse(f"refused: {reason}")

    def _halt(self, ledger: Ledger) -> Reply:
        from guard.hooks.lifecycle import seal_installed

        assert ledger.fault
        self._refuse(ledger, ledger.fault["reason"])
        seal_installed(ledger, self.hook)
        remedy = next((self.policy.remedy(model, agent) for agent, model in ledger.weak(self.policy)), "")
        return Reply.halt(f"halted: {ledger.fault['reason']}{remedy}")

    def _wait_for_growth(self, known: int) -> None:
        """Outside the lock, and cheap: a long response keeps a gate waiting for minutes."""
        until = time.monotonic() + min(_RESCAN if self.path else 0.01, self.policy.gate_deadline / 4)
        while True:
            time.sleep(0.002 if time.monotonic() - self.began < 10 else 0.02)
            if time.monotonic() >= until or (self.path and size_of(self.path) != known):
                return
