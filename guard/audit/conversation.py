"""One conversation, the main one or a subagent's, cut into stretches."""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from guard.audit.branches import Branches
from guard.audit.stretches import Call, Criteria, Stretch
from guard.base.codec import text_of
from guard.base.errors import EvidenceError, describe_for_record
from guard.base.files import open_regular
from guard.client.lines import Line
from guard.client.payloads import GATE_FAILED, reports_gate_failure
from guard.client.skimming import read_lines
from guard.client.tools import DELEGATING, FILE_TOOLS, target_of
from guard.client.transcript import (
    DAMAGED,
    NAMELESS,
    TURN_KINDS,
    Reader,
    arguments_of,
    plain_block,
    subagent_line,
    succeeded_call,
)
from guard.judge import events
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED, Judgement
from guard.policy.rules import Maker

_RELAY_HALT = re.compile(r'model-floor: (below_floor|unverified): (.*?)(?:"\}|$)', re.MULTILINE)
_NEVER_RAN = re.compile(
    r"(PreToolUse:\S+ hook error: )?model-floor: |<tool_use_error>(Error: No such tool|InputValidationError)"
)

_maker = cache(Maker)  # equal makers are then one object, which is pickled only once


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
        self._effort: str | int | None = None  # as its line has it
        self._fallback: events.Fallback | None = None
        self._open_calls: dict[str, tuple[Stretch, Call, int]] = {}
        self._open_starts: dict[str, Start] = {}
        self._has_open_prompt = False

    def read_file(self, buffer: memoryview) -> None:
        try:
            descriptor = open_regular(self.path)
            try:
                lines = read_lines(descriptor, buffer)
                self._read_all(lines if self.is_subagent else self.branches.follow(lines))
            finally:
                os.close(descriptor)
        except OSError as error:
            self.damage = f"it can't be read: {describe_for_record(error)}"

    def finish(self) -> None:
        """Nothing shows that a call with no result did not run."""
        for stretch, call, place in self._open_calls.values():
            stretch.add_call(call, place)

    def _read_all(self, lines: Iterator[Line | None]) -> None:
        first, damaged = 0, 0
        for place, line in enumerate(lines):
            self.place = place
            if line and self.began and line.type not in TURN_KINDS:
                continue
            try:
                if line is None or not self._took_short_cut(line):
                    self._read(line)
            except EvidenceError as error:
                if line and str(error) == NAMELESS:
                    self.has_nameless_response |= self._is_recent(line)
                else:
                    first, damaged = first or place + 1, damaged + 1
        if damaged:
            self.damage = f"line {first} is damaged" + (f", and {damaged - 1} more" if damaged > 1 else "")

    def _took_short_cut(self, line: Line) -> bool:
        """For a plain result, or more from the same maker. Nearly all lines are such, and events take twice as long."""
        if not self.began:
            return False
        if line.type == "user":
            call_id = succeeded_call(line)
            if call_id and (self._open_calls or self._open_starts):
                self._close_call(call_id)
            return bool(call_id)
        message, stretch = line.message, self._stretch
        if line.type != "assistant" or message is None or stretch is None or not message.id:
            return False
        if message.model != self._model or line.effort != self._effort or not (block := plain_block(message)):
            return False
        if self.criteria.since and not self._is_recent(line):
            return False
        if self._reader.begins_response(message.id, stretch.maker.model, line.effort):
            self._count(stretch, message.id, stretch.maker.model, line)
        if block.type == "tool_use":
            self._call(str(block.id), str(block.name), block.input, line)
        return True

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
                self._call(event.id, event.tool, event.arguments, line)
            elif type(event) is events.CallEnded:
                self._result(event, line)
            elif type(event) is not events.Text and self._is_recent(line):
                self._other_event(event, line)

    def _other_event(self, event: events.Event, line: Line) -> None:
        match event:
            case events.Prompt() if line.is_prompt:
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
        if not self._is_recent(line):
            self._stretch = None
        elif not self._stretch or (response.model, response.effort) != (self._model, self._stretch.maker.effort):
            agent = self.agent or (line.attribution_agent if self.is_subagent else None)
            maker = _maker(response.model, agent, response.effort)
            self._stretch = Stretch(maker, response.timestamp, *self._cause(response))
            self.stretches.append(self._stretch)
        self._model, self._effort = response.model, line.effort
        self._count(self._stretch, response.id, response.model, line)

    def _count(self, stretch: Stretch | None, response_id: str, model: str, line: Line) -> None:
        if stretch is not None:
            stretch.responses.append(hash((response_id, line.uuid or self.path, model)))
            stretch.places.append(self.place)
        if self._has_open_prompt:
            self.starts.pop()
        self.last_response, self._has_open_prompt = self.place, False
        self._fallback = self.halt = None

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

    def _call(self, call_id: str, tool: str, arguments: object, line: Line) -> None:
        if tool in DELEGATING:
            agent_type = text_of(arguments_of(arguments), "subagent_type")
            self._open_starts[call_id] = Start(self.place, line.timestamp or "", call_id, agent_type)
            self.starts.append(self._open_starts[call_id])
        stretch = self._stretch
        if stretch is not None and self.criteria.forbids(tool, stretch.maker):
            if earlier := self._open_calls.get(call_id):  # some gateways reuse IDs
                earlier[0].add_call(*earlier[1:])
            file = target_of(tool, arguments_of(arguments)) if tool in FILE_TOOLS else None
            self._open_calls[call_id] = stretch, (tool, file), self.last_response

    def _result(self, end: events.CallEnded, line: Line) -> None:
        if end.error and reports_gate_failure(end.error.replace("halted: ", "", 1)) and self._is_recent(line):
            self.halt = Judgement(UNVERIFIED, end.error[end.error.index(GATE_FAILED) :].partition("\n")[0])
        self._close_call(end.id, end.error, denied=end.denied)

    def _close_call(self, call_id: str, error: str | None = None, *, denied: bool = False) -> None:
        self._open_starts.pop(call_id, None)
        if found := self._open_calls.pop(call_id, None):
            stretch, (tool, file), place = found
            # A file tool that failed wrote nothing, but a command that failed did run.
            if not (denied or (error is not None and (file or _NEVER_RAN.match(error)))):
                stretch.add_call((tool, file), place)
