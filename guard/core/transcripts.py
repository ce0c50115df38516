"""The transcript as witness. Where the relay is the witness, it only tells how calls ended and what came before."""

import os
from contextlib import suppress
from dataclasses import dataclass

from guard.base.clock import timestamp
from guard.base.codec import loads
from guard.base.errors import EvidenceError, describe_for_record
from guard.base.files import size_of
from guard.client.folders import find_transcript, is_subagent, subagent_facts, subagent_transcripts
from guard.client.gateways import is_behind_litellm
from guard.client.history import last_prompt
from guard.client.lines import LONGEST_LINE, Line
from guard.client.setup import Setup
from guard.core.client import Client
from guard.core.conversation import Conversation
from guard.core.halts import Halts
from guard.core.tail import Tail
from guard.judge import events
from guard.judge.verdict import UNVERIFIED, Judgement

_MISSING = "a transcript of the run is missing"
_LATE = "the last response never reached the transcript"
_LONGEST_ANSWER_WAIT = 80.0  # seconds; within the deadline of the hooks that wait
_LONGEST_BESIDE_THE_RELAY = 2 << 20  # no proof rests on such a line, so it is not worth the memory
_BESIDE_THE_RELAY = (events.CallEnded, events.BackgroundEnded, events.ClientError)


@dataclass
class Session:
    path: str
    since: str  # when the run's part of it began
    is_copy: bool  # a fork's file is filled with the old turns only after its first hook
    was_prompted: bool = False


@dataclass
class Progress:
    """In one conversation's file."""

    tail: Tail
    last_text: str = ""  # as `last_line_of` gives it
    answered: bool = False  # that text ended a turn, and nothing has followed
    handed_back: bool = False  # a subagent answered through a tool
    is_awaited: bool = False  # it gave an answer that is not on disk yet


def last_line_of(text: str) -> str:
    """A Stop payload holds a message's text blocks joined by newlines and trimmed, so the last line is comparable."""
    return text.strip().rpartition("\n")[2].strip()[-200:]


def hidden_models(setup: Setup) -> str | None:
    """Why this client's transcript would prove nothing, if it would not."""
    if not is_behind_litellm(setup.variables):
        return None
    return (
        "LiteLLM names the model asked for whatever answers, so the transcript proves nothing. Use `model-floor run` "
        "with the relay as witness, use LiteLLM's /anthropic pass-through, or set trust_gateway = true"
    )


class Transcripts:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.halts = Halts(client)
        self.sessions: dict[str, Session] = {}
        self.progress: dict[Conversation, Progress] = {}
        self.paths: dict[Conversation, str] = {}  # as of the last scan

    @property
    def answer_deadline(self) -> float:
        """Seconds for a response that the client has finished to reach the disk, on a machine that stalls."""
        return min(self._client.run.policy.gate_deadline, _LONGEST_ANSWER_WAIT)

    def follow(self, name: str, hint: str, *, resumed: bool = False) -> None:
        """Take a session into the run from here on. What its files hold now belongs to earlier runs."""
        if name in self.sessions:
            self.sessions[name].path = hint if os.path.exists(hint) else self.sessions[name].path
            self.halts.history_is_clean &= not resumed or self._client.on_wire
            return
        path = find_transcript(name, hint)
        self.sessions[name] = Session(path or hint, timestamp(), is_copy=resumed)
        self.halts.history_is_clean = not (path or resumed)
        for conversation, file in self._files(name, path).items() if path else ():
            self._progress(conversation).tail.start_at(file, size_of(file))

    def follow_from_prompt(self, name: str, hint: str, prompt_id: str | None) -> None:
        """The hooks came in the middle of a prompt."""
        if name in self.sessions or not (path := find_transcript(name, hint)):
            self.follow(name, hint)
            return
        offset, since = last_prompt(path, prompt_id)
        self.sessions[name], self.halts.history_is_clean = Session(path, since, is_copy=bool(since)), False
        main = self.progress[self._client.conversation(name)] = Progress(Tail(None))
        main.tail.start_at(path, offset)

    def scan(self, *, final: bool = False, in_passing: bool = False) -> None:
        """Read what is new. `final`: the client has ended. `in_passing`: skip a file that is being rewritten."""
        try:
            self._scan(final, in_passing)
        except Exception as error:  # the line that was being read will not come again
            self._client.run.add_finding(Judgement(UNVERIFIED, f"evidence was lost: {describe_for_record(error)}"))
            raise

    def catch_up(self) -> None:
        """Between hooks, so that other runs soon learn when a command has ended."""
        if self._client.run.spans.any_open():
            with suppress(Exception):  # it is a finding of the run now
                self.scan(in_passing=True)

    def _scan(self, final: bool, in_passing: bool) -> None:
        self.paths = {}
        for name, session in self.sessions.items():
            if path := find_transcript(name, session.path):
                session.path = path
                self.paths |= self._files(name, path)
        for conversation, path in self.paths.items():
            tail = self._progress(conversation).tail
            with suppress(FileNotFoundError):  # it may be on its way to a worktree. If it is gone, that is found later
                if (final or size_of(path) != tail.size_read) and not (in_passing and tail.was_rewritten(path)):
                    self._read(conversation, path, final)
        if self._client.run.has_started:
            self._client.run.files.look_at_ended()
        if final:
            found = {conversation.session for conversation in self.paths}
            if any(session.was_prompted and name not in found for name, session in self.sessions.items()):
                self._lose_proof(_MISSING)
            self.require_evidence()
            self.judge_forked_answer()
        self.halts.review({name: session.path for name, session in self.sessions.items()})

    def require_evidence(self) -> None:
        """Before a seal: each transcript is still there, and holds the last answer that the client reported."""
        for conversation in [each for each in self.progress if not os.path.isfile(self.paths.get(each, ""))]:
            self._lose_proof(_MISSING)
            del self.progress[conversation]  # the loss is this run's, and not the next prompt's too
        self.require_answers()

    def require_answers(self) -> None:
        for progress in (each for each in self.progress.values() if each.is_awaited):
            progress.is_awaited = False
            self._lose_proof(_LATE)

    @property
    def awaits_an_answer(self) -> bool:
        return any(progress.is_awaited for progress in self.progress.values())

    def begin_turn(self) -> None:
        for progress in self.progress.values():
            progress.answered = False

    def knows_subagent(self, name: str, agent_id: str) -> bool:
        path = find_transcript(name, self.sessions[name].path)
        return bool(path and is_subagent(path, agent_id))

    def expect_answer(self, conversation: Conversation) -> None:
        self._progress(conversation).is_awaited = True

    @property
    def forks(self) -> list[Conversation]:
        """A command that forks has no response of its own. It hands in that of a subagent that no call started."""
        if self._client.main_responses > self._client.prompted_after:
            return []
        answered = (each for each, progress in self.progress.items() if each.agent_id and progress.answered)
        return [each for each in answered if not (each.origin or each.started_by_call)]

    def judge_forked_answer(self) -> None:
        """At the end of a turn. The answer stands as the main conversation's, so no agent's own floor applies."""
        for maker in filter(None, (each.maker for each in self.forks if not self._client.on_wire)):
            self._client.run.add_maker(maker._replace(agent=None))

    def _files(self, name: str, path: str) -> dict[Conversation, str]:
        files = [(None, path), *subagent_transcripts(path).items()]
        return {self._client.conversation(name, agent_id): file for agent_id, file in files}

    def _progress(self, conversation: Conversation) -> Progress:
        if conversation not in self.progress:
            session = self.sessions[conversation.session]
            self.progress[conversation] = Progress(Tail(session.since if session.is_copy else None))
        return self.progress[conversation]

    def _read(self, conversation: Conversation, path: str, final: bool) -> None:
        client, progress = self._client, self._progress(conversation)
        if conversation.agent_id and not (conversation.agent_type and conversation.origin) and not client.on_wire:
            agent_type, call_id = subagent_facts(path)
            conversation.agent_type, conversation.started_by_call = conversation.agent_type or agent_type, bool(call_id)
            client.note_origin(conversation, call_id)
        if progress.tail.was_rewritten(path):
            self._take_back(conversation, path, final)
        longest = _LONGEST_BESIDE_THE_RELAY if client.on_wire else LONGEST_LINE
        for line in progress.tail.new_lines(path, longest, final=final):
            try:
                for event in progress.tail.reader.events(line):
                    self._see(conversation, line or Line(), event)
            except EvidenceError as error:
                self._lose_proof(str(error))

    def _take_back(self, conversation: Conversation, path: str, final: bool) -> None:
        progress, since = self._progress(conversation), self.sessions[conversation.session].since
        try:
            progress.tail.take_back(path, since, may_retract=not (final and progress.answered))
        except EvidenceError as error:
            self._lose_proof(str(error))
        progress.answered = False
        if not self._client.on_wire:
            self._client.calls.end_turn(conversation, results_follow=False)

    def _see(self, conversation: Conversation, line: Line, event: events.Event) -> None:
        client = self._client
        if isinstance(event, events.Response):
            self.halts.saw_response(conversation, event.position)
            client.version = client.version or line.version
        if client.on_wire and not isinstance(event, _BESIDE_THE_RELAY):
            client.switches.seen_beside_the_relay(event, conversation)
            return
        if conversation.agent_id:
            conversation.agent_type = conversation.agent_type or line.attribution_agent
        _note_answer(self._progress(conversation), event)
        client.see(conversation, event)

    def _lose_proof(self, reason: str) -> None:
        if not self._client.on_wire:
            self._client.run.fail("transcript", reason)


def _note_answer(progress: Progress, event: events.Event) -> None:
    match event:
        case events.Call(tool="SubagentHandback"):
            progress.handed_back = progress.answered = True
        case events.Text() if not progress.handed_back and (text := last_line_of(str(loads(event.text) or ""))):
            progress.last_text, progress.answered = text, event.ends_turn
            progress.is_awaited &= not event.ends_turn
        case events.CallEnded() | events.Prompt() if not progress.handed_back:
            progress.answered = False
