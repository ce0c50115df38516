"""Each change of model is recorded once, whether a hook shows it, the witness, or both in either order."""

from collections import deque
from collections.abc import Callable

from guard.client.payloads import Switch
from guard.client.setup import Setup
from guard.core.conversation import Conversation, ModelTrack
from guard.core.run import Run
from guard.judge import events
from guard.policy.rules import Policy
from guard.records.types import SwitchDetail, SwitchRecord

_WAITING = 16


class Switches:
    def __init__(self, run: Callable[[], Run], setup: Setup, asked: str | None) -> None:
        self._run = run
        self._setup = setup
        self.main = ModelTrack(asked)  # it outlasts /clear, which starts another conversation
        self.in_plan_mode = False
        self.left_models: list[str] = []  # as the client names them
        self._plans_on_opus = (asked or "").lower().startswith("opusplan")
        self._last_request: object = None
        self._reported_models: set[str] = set()
        # A switch waits in one of these for its other report.
        self._allowed: deque[Switch] = deque(maxlen=_WAITING)  # by the switch guard
        self._announced: deque[Switch] = deque(maxlen=_WAITING)  # by the recorder
        self._found: deque[Switch] = deque(maxlen=_WAITING)  # by the witness
        self._named_by_skills: dict[Conversation, str] = {}
        # By agent ID. 2.1.251 says what a subagent was started on only in the parent's result.
        self._started_on: dict[str, str] = {}
        self._first_answers: dict[str, tuple[str, Conversation]] = {}

    @property
    def _policy(self) -> Policy:
        return self._run().policy

    def changes_model(self, switch: Switch) -> bool:
        return not (switch.before and self._policy.same_model(switch.before, switch.after))

    def is_first_report(self, switch: Switch, prompt_id: str | None, refused: bool) -> bool:
        """One `/model haiku` comes twice: for Haiku, and for the Sonnet that it would use in plan mode."""
        request = prompt_id, switch.before, switch.requested or switch.after, refused
        is_first = request != self._last_request or switch.after in self._reported_models
        if is_first:
            self._last_request, self._reported_models = request, set()
        self._reported_models.add(switch.after)
        return is_first

    def allowed(self, switch: Switch) -> None:
        """2.1.251 may exit before the recorder runs, and the switch is not silent for that."""
        if self.changes_model(switch):
            self._allowed.append(switch)

    def announced(self, switch: Switch, agent: str | None) -> None:
        if not self.changes_model(switch):
            return
        self._allowed.clear()
        self.left_models += filter(None, [switch.before])
        unexplained = ("silent",) if switch.source in ("auto", "resume") else ()
        if not (found := self._take(self._found, switch.after, switch.source, *unexplained)):
            self._record(switch, agent)
            self._announced.append(switch)
        elif found.usd is None:
            self._add_detail(found, usd=switch.usd)
        if switch.source != "auto":
            self.main.asked, self._plans_on_opus = switch.after, (switch.requested or "").startswith("opusplan")
        if switch.source != "resume" and not agent:  # a resume names the default model, which never served
            self.main.served = self.main.served or switch.before

    def explained(self, switch: Switch, conversation: Conversation) -> None:
        """The witness gives the cause."""
        if announced := self._take(self._announced, switch.after, switch.source):
            if switch.cause:
                self._add_detail(announced, cause=switch.cause)
        elif self.changes_model(switch):
            self._note_found(switch, conversation)
        conversation.models.served, conversation.models.command_model = switch.after, None

    def see(self, event: events.Event, conversation: Conversation) -> None:
        """Whatever, but for a response, says which model is to be expected."""
        track = conversation.models
        match event:
            case events.Fallback():
                self.explained(Switch(event.before, event.after, "auto", event.cause), conversation)
            case events.Prompt():
                if conversation.agent_id and track.served:  # called on again, it may inherit its parent's new model
                    track.asked = self.main.served
                track.command_model = None
            case events.AgentModel(model=str(model), agent_id=str(agent_id)):
                self._started_on[agent_id] = model
                self._judge_start(agent_id)
            case events.AgentModel(model=str(model)) if conversation.agent_id:
                track.asked = model
            case events.CommandModel():
                track.command_model = event.model
            case events.Call(tool="EnterPlanMode" | "ExitPlanMode" as tool):
                self.in_plan_mode = tool == "EnterPlanMode"

    def served(self, response: events.Response, conversation: Conversation) -> None:
        """It is a switch unless its model is the one asked for or the one before."""
        track, policy, model, requested = conversation.models, self._policy, response.model, response.requested
        if response.handed_over_by:
            self.explained(Switch(response.handed_over_by, model, "auto", events.HANDOVER), conversation)
            return
        if self._setup.names_deployments and not (track.served or policy.refusal(model)):
            track.asked = track.served = model  # the first answer shows what the deployment holds
        is_command_model = track.command_model and policy.same_model(track.command_model, model)
        if not requested and is_command_model and not policy.refusal(model, conversation.agent):
            return  # for this turn alone
        expected = self._expected(model, requested, conversation)
        if conversation.agent_id and not expected:
            self._first_answers[conversation.agent_id] = model, conversation
            self._judge_start(conversation.agent_id)
        elif conversation.agent_id or not self._take(self._announced, model):
            self._judge_change(model, expected, conversation)
        asked = policy.model(track.asked) if track.asked else None
        if asked is None or (asked.version is None and track.asked and policy.same_model(track.asked, model)):
            track.asked = model  # from now on, an alias stands for the version that it gave
        track.served = model

    def seen_beside_the_relay(self, event: events.Event, conversation: Conversation) -> None:
        """The relay can't see that a skill names a model which the client then does not ask for."""
        match event:
            case events.CommandModel():
                self._named_by_skills[conversation] = event.model
            case events.Fallback():
                self._named_by_skills.pop(conversation, None)
            case events.Response() if named := self._named_by_skills.pop(conversation, None):
                was_asked_for = any(
                    self._policy.same_model(named, name) for name in (event.requested or "", event.model)
                )
                if self._policy.knows(named) and not was_asked_for:
                    self._note_found(Switch(named, event.model, "silent"), conversation)

    def _expected(self, model: str, requested: str | None, conversation: Conversation) -> list[str]:
        """The models whose answer would be no switch. The first is what a switch would be from."""
        track, policy, is_subagent = conversation.models, self._policy, bool(conversation.agent_id)
        if track.asked and not policy.knows(track.asked):
            track.asked = None  # "default", "opusplan" or an opaque name says nothing of what is to serve
        if asked_in_vain := self._asked_in_vain(model, requested, conversation):
            return [asked_in_vain]
        # After a fallback the client requests the fallback model, and in a subagent it gives no cause.
        if not requested or not policy.knows(requested) or (is_subagent and track.asked):
            requested = None
        if requested and not track.served:
            # A command's file may ask for a model of its own. That is a switch only if it is a step below the floor.
            steps_down = track.asked and not policy.same_model(track.asked, requested) and policy.refusal(requested)
            track.asked = track.asked if steps_down else requested
        expected = [name for name in (track.served, track.asked) if name]
        if expected and requested and not policy.refusal(requested, conversation.agent):
            expected.append(requested)
        if is_subagent and not track.served and policy.refusal(model, conversation.agent):
            # A subagent may have a model of its own, but a weak one is a step down from its parent.
            return [name for name in expected if not policy.same_model(name, model)] or [self.main.served or model]
        return expected

    def _asked_in_vain(self, model: str, requested: str | None, conversation: Conversation) -> str | None:
        """A skill or plan mode has just asked for a change of model, and another has answered."""
        track, policy = conversation.models, self._policy
        plans = self._plans_on_opus and self.in_plan_mode and not conversation.agent_id
        wanted = track.command_model or ("opus" if plans else requested)
        is_new, track.wanted = wanted != track.wanted and (track.wanted or wanted != requested), wanted
        return wanted if wanted and is_new and policy.knows(wanted) and not policy.same_model(wanted, model) else None

    def _judge_start(self, agent_id: str) -> None:
        """Once both are known, in whichever order."""
        if agent_id in self._first_answers and (asked := self._started_on.pop(agent_id, None)):
            model, subagent = self._first_answers.pop(agent_id)
            self._judge_change(model, [asked] if self._policy.knows(asked) else [], subagent)

    def _judge_change(self, model: str, expected: list[str], conversation: Conversation) -> None:
        if not conversation.agent_id and (allowed := self._take(self._allowed, model)):
            self._note_found(allowed, conversation)
            self.main.asked = model
        elif expected and not any(self._policy.same_model(name, model) for name in expected):
            self._note_found(Switch(expected[0], model, "silent"), conversation)

    def _take(self, waiting: deque[Switch], model: str, *sources: str) -> Switch | None:
        """Remove the switch to this model, and the older ones that it has overtaken."""
        for index, switch in enumerate(waiting):
            if self._policy.same_model(switch.after, model) and (not sources or switch.source in sources):
                for _ in range(index + 1):
                    waiting.popleft()
                return switch
        return None

    def _note_found(self, switch: Switch, conversation: Conversation) -> None:
        self._record(switch, conversation.agent_type if conversation.agent_id else None)
        self._found.append(switch)
        self.left_models += filter(None, [switch.before])

    def _record(self, switch: Switch, agent: str | None) -> None:
        run, recorded = self._run(), self._policy.recorded
        is_below = any(policy.refusal(switch.after, agent) for policy in run.policies)
        run.log.write(
            SwitchRecord(
                before=switch.before and recorded(switch.before),
                after=recorded(switch.after),
                source=switch.source,
                cause=switch.cause,
                floor="below" if is_below else "met",
                agent=agent,
                cache_write_usd=switch.usd,
            )
        )

    def _add_detail(self, switch: Switch, *, cause: str | None = None, usd: float | None = None) -> None:
        before, after = switch.before and self._policy.recorded(switch.before), self._policy.recorded(switch.after)
        self._run().log.write(
            SwitchDetail(before=before, after=after, source=switch.source, cause=cause, cache_write_usd=usd)
        )
