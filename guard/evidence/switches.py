"""Each change of model is recorded once, whether a hook shows it, the transcript, or both in either order."""

from __future__ import annotations

from guard.client.payloads import Switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger, Thread
    from guard.policy.rules import Policy

_WAITING = 16


class Switches:
    """A switch waits in one of three lists for its other witness: `allowed`, `announced` or `found`."""

    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self.ledger = ledger
        self.policy = policy

    def allowed(self, switch: Switch) -> None:
        """By the switch guard. 2.1.251 may exit before the recorder runs, and the switch is not silent for that."""
        self._keep("allowed", switch)

    def announced(self, switch: Switch, agent: str | None) -> None:
        """By the recorder."""
        if switch.before and self.policy.same_model(switch.before, switch.after):
            return
        self.ledger.switches["allowed"].clear()
        unexplained = ("silent",) if switch.source in ("auto", "resume") else ()
        if found := self._take("found", switch.after, (switch.source, *unexplained)):
            self._add_detail(found, cache_write_usd=switch.usd)
        else:
            self._record(switch, agent)
            self._keep("announced", switch)
        if switch.source != "auto":
            self.ledger.asked = switch.after
        if switch.source != "resume" and not agent:  # a resume names the default model, which never served
            self.ledger.served = self.ledger.served or switch.before

    def explained(self, switch: Switch, thread: Thread) -> None:
        """By a line of the transcript that gives the cause."""
        if announced := self._take("announced", switch.after, ("auto",)):
            self._add_detail(announced, cause=switch.cause)
        elif not (switch.before and self.policy.same_model(switch.before, switch.after)):
            self._found(switch, thread)
        self._speaker(thread).served = switch.after

    def resolved(self, model: str, session: str, agent_id: str) -> None:
        """By the parent's result, the only place where 2.1.251 says what a subagent was started on."""
        self.ledger.agent_models[agent_id] = model
        if thread := self.ledger.threads.get((session, agent_id)):
            self._judge_start(thread)

    def served(self, model: str, requested: str | None, thread: Thread) -> None:
        """A response names its model. It is a switch unless that is the one asked for or the one before."""
        speaker, same = self._speaker(thread), self.policy.same_model
        meets_floor = not self.policy.refusal(model, thread.agent_type)
        if not requested and thread.command_model and same(thread.command_model, model) and meets_floor:
            return  # for this turn alone
        if speaker.asked and not self.policy.model(speaker.asked):
            speaker.asked = None  # "default", "opusplan" or an opaque name: it says nothing of what is to serve
        # After a fallback the client requests the fallback model, and in a subagent it gives no cause.
        if not requested or not self.policy.model(requested) or (thread.agent_id and speaker.asked):
            requested = None
        if requested and not speaker.served:
            # A command's file may ask for a model of its own. That is a switch only if it is a step below the floor.
            steps_down = speaker.asked and not same(speaker.asked, requested) and self.policy.refusal(requested)
            speaker.asked = speaker.asked if steps_down else requested
        expected = [name for name in (speaker.served, speaker.asked) if name]
        if expected and requested and not self.policy.refusal(requested, thread.agent_type):
            expected.append(requested)
        if thread.agent_id and not speaker.served and not meets_floor:
            # A subagent may have a model of its own, but a weak one is a step down from its parent.
            expected = [name for name in expected if not same(name, model)] or [self.ledger.served or model]
        if thread.agent_id and not expected:
            thread.unexplained_start = model
            self._judge_start(thread)
        elif thread.agent_id or not self._take("announced", model):
            self._judge_change(model, expected, thread)
        asked = self.policy.model(speaker.asked) if speaker.asked else None
        if asked is None or (asked.version is None and speaker.asked and same(speaker.asked, model)):
            speaker.asked = model  # from now on, an alias stands for the version that it gave
        speaker.served = model

    def _judge_start(self, thread: Thread) -> None:
        """Once both are known, in whichever order."""
        first = thread.unexplained_start
        if first and (asked := self.ledger.agent_models.pop(thread.agent_id or "", None)):
            thread.unexplained_start = None
            self._judge_change(first, [asked] if self.policy.model(asked) else [], thread)

    def _judge_change(self, model: str, expected: list[str], thread: Thread) -> None:
        if not thread.agent_id and (allowed := self._take("allowed", model)):
            self._found(allowed, thread)
            self.ledger.asked = model
        elif expected and not any(self.policy.same_model(name, model) for name in expected):
            self._found(Switch(expected[0], model, "silent"), thread)

    def _speaker(self, thread: Thread) -> Ledger | Thread:
        """The main conversation keeps its model across /clear, which starts another file."""
        return thread if thread.agent_id else self.ledger

    def _found(self, switch: Switch, thread: Thread) -> None:
        self._record(switch, thread.agent_type)
        self._keep("found", switch)

    def _keep(self, where: str, switch: Switch) -> None:
        self.ledger.switches[where] = [*self.ledger.switches[where], vars(switch)][-_WAITING:]

    def _take(self, where: str, model: str, sources: tuple[str, ...] = ()) -> Switch | None:
        """Remove the switch to this model, and the older ones that it has overtaken."""
        waiting = self.ledger.switches[where]
        for index, values in enumerate(waiting):
            if self.policy.same_model(values["after"], model) and (not sources or values["source"] in sources):
                del waiting[: index + 1]
                return Switch(**values)
        return None

    def _record(self, switch: Switch, agent: str | None) -> None:
        self.ledger.record(
            "switch",
            **self.fields(switch),
            cause=switch.cause,
            floor="below" if self.policy.refusal(switch.after, agent) else "met",
            agent=agent,
            cache_write_usd=switch.usd,
        )

    def _add_detail(self, switch: Switch, **detail: object) -> None:
        if switch.usd is None or "cause" in detail:
            self.ledger.record("switch_detail", **self.fields(switch), **detail)

    def fields(self, switch: Switch) -> dict[str, object]:
        before = switch.before and self.policy.recorded(switch.before)
        return {"from": before, "to": self.policy.recorded(switch.after), "source": switch.source}
