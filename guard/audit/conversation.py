"""One conversation, the main one or a subagent's, cut into stretches."""

import re
from typing import NamedTuple

from guard.audit.branches import Branches
from guard.audit.stretches import Call, Criteria, Stretch
from guard.base.codec import text_of
from guard.base.errors import EvidenceError, describe_for_record
from guard.base.files import reading
from guard.client.lines import Line, read_lines
from guard.client.payloads import GATE_FAILED, reports_gate_failure
from guard.client.tools import DELEGATING, target_of
from guard.client.transcript import DAMAGED, NAMELESS, Reader, arguments_of, is_plain_result, subagent_line
from guard.judge import events
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED, Judgement
from guard.policy.rules import Maker

_RELAY_HALT = re.compile(r'model-floor: (below_floor|unverified): (.*?)(?:"\}|$)', re.MULTILINE)
_NEVER_RAN = re.compile(
    r"(PreToolUse:\S+ hook error: )?model-floor: |<tool_use_error>(Error: No such tool|InputValidationError)"
)


class Start(NamedTuple):
    """A line that may have started a subagent: a call, or a prompt that got no response of its own."""

    place: int
    timestamp: str
    call: str | None = None
    agent_type: str | None = None


class Report(NamedTuple):
    """A call's result that names a subagent."""

    agent_id: str
    model: str | None
    start: Start
    key: int  # a hash, which its copies share


class Conversation:
    def __init__(self, path: str, criteria: Criteria, *, is_subagent: bool, agent: str | None = None) -> None:
        self.path, self.criteria, self.is_subagent, self.agent = path, criteria, is_subagent, agent
        self.began = ""
        self.stretches: list[Stretch] = []
        self.starts: list[Start] = []
        self.reports: list[Report] = []
        self.copied: dict[str, Conversation] = {}  # subagents in `progress` lines, by ID
        self.started_by: str | None = None  # the ID of the call
        self.advisors: set[str] = set()
        self.halt: Judgement | None = None  # the guard's, if no response has followed it
        self.has_nameless_response = False
        self.damage: str | None = None
        self.branches = Branches()
        self.last_response = -1
        self.place = -1  # of the line being read
        self._reader = Reader()
        self._stretch: Stretch | None = None
        self._model: str | None = None
        self._fallback: events.Fallback | None = None
        self._open_calls: dict[str, tuple[Stretch, Call, int]] = {}
        self._open_starts: dict[str, Start] = {}
        self._has_open_prompt = False

    def read_file(self) -> None:
        first, damaged = 0, 0
        try:
            with reading(self.path) as file:
                lines = read_lines(file)
                for place, line in enumerate(lines if self.is_subagent else self.branches.follow(lines)):
                    if line and self.began and (kind := line.type) != "assistant":
                        awaited = self._open_calls or self._open_starts
                        if kind == "attachment" or (kind == "user" and not awaited and is_plain_result(line)):
                            continue  # over half of all lines, and their events would change nothing
                    self.place = place
                    try:
                        self._read(line)
                    except EvidenceError as error:
                        if str(error) == NAMELESS:
                            self.has_nameless_response |= bool(line and self._is_recent(line))
                        else:
                            first, damaged = first or place + 1, damaged + 1
        except OSError as error:
            self.damage = f"it can't be read: {describe_for_record(error)}"
        if damaged:
            self.damage = f"line {first} is damaged" + (f", and {damaged - 1} more" if damaged > 1 else "")

    def finish(self) -> None:
        """Nothing shows that a call with no result did not run."""
        for stretch, call, place in self._open_calls.values():
            stretch.add_call(call, place)

    def _read(self, line: Line | None) -> None:
        if line is None:
            raise EvidenceError(DAMAGED)
        self.began = self.began or line.timestamp or ""
        if line.type == "progress" and (copy := subagent_line(line)):
            self._copy_of(copy[0], line.parent_call)._read(copy[1])
        for event in self._reader.events(line):  # `match` is too slow for the common ones
            if type(event) is events.Response:
                self._response(event, line)
            elif type(event) is events.Call:
                self._call(event, line)
            elif type(event) is events.CallEnded:
                self._call_ended(event, line)
            elif type(event) is not events.Text and self._is_recent(line):
                self._other_event(event, line)

    def _other_event(self, event: events.Event, line: Line) -> None:
        match event:
            case events.Prompt() if line.is_prompt:
                self._reader = Reader()  # some gateways give every response the same ID
                self.starts.append(Start(self.place, event.timestamp))
                self._has_open_prompt = True
            case events.Fallback():
                self._fallback = event
            case events.AgentModel(model, str(agent_id)):
                start = self._open_starts.get(str(line.blocks[0].tool_use_id) if line.blocks else "")
                key = hash((agent_id, line.uuid or self.path))
                self.reports.append(Report(agent_id, model, start or Start(self.place, ""), key))
            case events.Advice(model):
                self.advisors.add(model)
            case events.ClientError(message) if halt := _RELAY_HALT.search(message):
                self.halt = Judgement(BELOW_FLOOR if halt[1] == BELOW_FLOOR else UNVERIFIED, halt[2])

    def _is_recent(self, line: Line) -> bool:
        return not line.timestamp or line.timestamp >= self.criteria.since

    def _copy_of(self, agent_id: str, call_id: str | None) -> "Conversation":
        if agent_id not in self.copied:
            start = self._open_starts.get(call_id or "")
            agent = start.agent_type if start else None
            self.copied[agent_id] = Conversation(self.path, self.criteria, is_subagent=True, agent=agent)
            self.copied[agent_id].started_by = call_id
        self.copied[agent_id].place = self.place
        return self.copied[agent_id]

    def _response(self, response: events.Response, line: Line) -> None:
        if self._has_open_prompt:
            self.starts.pop()
        stretch, place = self._stretch, self.place
        if not self._is_recent(line):
            stretch = None
        else:
            if not stretch or response.model != stretch.maker.model or response.effort != stretch.maker.effort:
                agent = self.agent or (line.attribution_agent if self.is_subagent else None)
                maker = Maker(response.model, agent, response.effort)
                self.stretches.append(stretch := Stretch(maker, response.timestamp, *self._cause(response)))
            stretch.responses.append(hash((response.id, line.uuid or self.path, response.model)))
            stretch.places.append(place)
        self._stretch, self._model, self.last_response = stretch, response.model, place
        self._fallback, self.halt, self._has_open_prompt = None, None, False

    def _cause(self, response: events.Response) -> tuple[str | None, str]:
        """The model before this one, and why it changed."""
        before = None if self._model == response.model else self._model
        if response.handed_over_by:
            return response.handed_over_by, events.HANDOVER
        if self._fallback:
            return self._fallback.before or before, self._fallback.cause
        if response.requested and not self.criteria.policy.same_model(response.requested, response.model):
            return response.requested, "not_as_requested"
        if self._stretch and not before:
            return None, "effort_changed"
        return before, "started" if not before else "requested" if response.requested else "unknown"

    def _call(self, call: events.Call, line: Line) -> None:
        if call.tool in DELEGATING:
            agent_type = text_of(arguments_of(call), "subagent_type")
            self._open_starts[call.id] = Start(self.place, line.timestamp or "", call.id, agent_type)
            self.starts.append(self._open_starts[call.id])
        stretch = self._stretch
        if stretch and self.criteria.forbids(call.tool, stretch.maker):
            if earlier := self._open_calls.get(call.id):  # some gateways reuse IDs
                earlier[0].add_call(*earlier[1:])
            file = target_of(call.tool, arguments_of(call))
            self._open_calls[call.id] = stretch, Call(call.tool, file), self.last_response

    def _call_ended(self, end: events.CallEnded, line: Line) -> None:
        if end.error and reports_gate_failure(end.error.replace("halted: ", "", 1)) and self._is_recent(line):
            self.halt = Judgement(UNVERIFIED, end.error[end.error.index(GATE_FAILED) :].partition("\n")[0])
        self._open_starts.pop(end.id, None)
        if found := self._open_calls.pop(end.id, None):
            stretch, call, place = found
            # A file tool that failed wrote nothing, but a command that failed did run.
            if not (end.denied or (end.error is not None and (call.file or _NEVER_RAN.match(end.error)))):
                stretch.add_call(call, place)
