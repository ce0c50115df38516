"""A weak response in a transcript keeps its conversation halted, in later runs too, until it is rewound."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping

from guard.client.history import branch, responses_in
from guard.client.lines import Line
from guard.core.client import Client
from guard.core.conversation import Conversation, descends
from guard.judge.events import Position
from guard.judge.verdict import BELOW_FLOOR, Judgement
from guard.records.halt_marks import HaltMark, HaltMarks, Origin, Rewind


class Halts:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._marks = HaltMarks(client.run.state, client.setup.config_folder)
        self.history_is_clean = False  # so there is no need to read it for weak turns
        self.prompt_id: str | None = None
        self.lost_response: Origin | None = None  # one that the gate gave up on, and that may have come after all
        self.begin_run()

    def begin_run(self) -> None:
        self._first: tuple[str, Position] | None = None  # the session and place of the run's first response
        self._is_reviewed = self._is_marked = False
        self._agents: set[Conversation] = set()
        self.lost_response = None

    def saw_response(self, conversation: Conversation, position: Position) -> None:
        run = self._client.run
        if not conversation.agent_id:
            self._first = self._first or (conversation.session, position)
        elif conversation not in self._agents and run.policy.enforcing:
            self._agents.add(conversation)
            # A rewind cuts the main conversation alone. The subagent's own still holds its weak turn.
            if self._marks.pending(run.policies, [conversation.agent_id]):
                reason = "a subagent that was halted for a weak response was called on again"
                run.add_finding(Judgement(BELOW_FLOOR, reason))

    def review(self, transcripts: Mapping[str, str]) -> None:
        """After each scan."""
        if self._first and not (self.history_is_clean or self._is_reviewed):
            session, position = self._first
            has_history = position.parent and os.path.isfile(transcripts[session])
            self._review_history(branch(transcripts[session], position.parent) if has_history else ())
            self._is_reviewed = True
        if self._client.run.fault:
            self.history_is_clean = False
            if not self._is_marked:
                self.mark()

    def mark(self, earlier_line: str | None = None) -> None:
        """`earlier_line` is that of a response from before this run, which counts because its call is made now."""
        client, run = self._client, self._client.run
        if client.on_wire or not run.policy.enforcing or not (weak := run.weak_makers):
            return  # the relay keeps a weak response out of the conversation
        self._is_marked, rewind = True, self.plan_rewind()
        agents = {each.conversation.agent_id for each in run.responses if run.refusal(each.maker)}
        keys = (rewind.origin.uuid if rewind.origin else self.prompt_id, earlier_line, *agents)
        mark = HaltMark(rewind, [(each.agent, each.model) for each in weak], [each.effort for each in weak])
        self._marks.write(mark, filter(None, keys))

    def pending(self, lines: Iterable[Line]) -> Rewind | None:
        """The earliest halt on a branch."""
        keys = (key for line in lines for key in (line.uuid, line.prompt_id))
        return self._marks.pending(self._client.run.policies, keys)

    def plan_rewind(self) -> Rewind:
        run, own = self._client.run, set(self._client.conversations.values())
        responses = [each for each in run.responses if each.conversation in own]
        origins = [each.origin for each in responses if run.refusal(each.maker)]
        if lost := self.lost_response:
            origins.append(next((each.origin for each in responses if descends(each, lost.number)), lost))
        if not origins or None in origins:
            return Rewind(None, [], None, run.id)
        origin = min(filter(None, origins), key=lambda each: each.number)
        # A subagent that was still at work has not reported what it did, wherever it was started.
        at_work = {each.conversation for each in responses if each.timestamp > origin.timestamp}
        calls = (call for call in run.calls if call.span and call.conversation in own)
        forgotten = [
            call.label
            for call in calls
            if descends(call, origin.number) or (call.conversation.agent_id and call.conversation in at_work)
        ]
        return Rewind(origin, forgotten, self._approved_model(), run.id)

    def _approved_model(self) -> str | None:
        """As it was asked for if that is known, since a provider may not take the name that it answers with."""
        run = self._client.run
        main = [each for each in (*run.discarded, *run.responses) if not each.conversation.agent_id]
        requested = (each.requested for each in reversed(main) if each.requested)
        named = reversed([*(each.maker.model for each in main), *self._client.switches.left_models])
        candidates = [name for name in requested if not run.policy.refusal_of_request(name)]
        return next(iter(candidates or [name for name in named if not run.policy.refusal(name)]), None)

    def _review_history(self, lines: Iterable[Line]) -> None:
        """Note the weak turns that this run goes on from, and halt if one of them halted an earlier run."""
        run, weak, keys = self._client.run, defaultdict(set), []
        for line in lines:
            keys += [line.uuid, line.prompt_id]
            for response in responses_in(line):
                if run.policy.refusal(response.model):
                    weak[run.policy.recorded(response.model)].add(response.id)
        rewind = self._marks.pending(run.policies, keys)
        run.earlier_weak |= {model: len(ids) for model, ids in weak.items()}
        self.history_is_clean = not (rewind or weak)
        if rewind and run.policy.enforcing:
            reason = (
                f"this conversation still holds the weak response that halted run {rewind.run_id}. "
                "Rewind it to before that response, or start a new one"
            )
            run.add_finding(Judgement(BELOW_FLOOR, reason))
