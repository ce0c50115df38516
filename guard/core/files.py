"""What a run does to files: the spans of its calls, its artifacts, and under --git its repository."""

import os

from guard.artifacts.authorship import Authorship
from guard.artifacts.git_history import may_pick
from guard.artifacts.patterns import Artifacts
from guard.artifacts.recorded_text import RecordedTexts
from guard.artifacts.spans import Span, Spans, Watch
from guard.client.tools import argument, target_of
from guard.policy.rules import Maker, Policy
from guard.records.state import StateDir
from guard.repository.recording import Recording


class RunFiles:
    def __init__(self, policy: Policy, state: StateDir, spans: Spans, folder: str, client: str) -> None:
        self.artifacts = Artifacts(policy.artifacts, state.path)
        self.artifacts.visit(folder)
        self.spans = spans
        self.texts = RecordedTexts(folder)
        self.repository = Recording(folder, policy, self.spans, state, self.texts) if policy.git else None
        self._watch = Watch(client, folder, [], self.repository.top if self.repository else None)
        self._note_watch()
        self.authorship = Authorship(self.artifacts, self.spans, self.texts)
        self.agent_folder = folder
        self._writing: dict[str, Span] = {}  # by target: the file tools that may still be going
        self._ended: set[str] = set()

    def watch_too(self, policy: Policy) -> None:
        """As patterns, since the job need not make them."""
        self.artifacts.patterns += policy.artifacts
        self._note_watch()
        self.authorship.adopt_present_files()

    def visit(self, folder: str) -> None:
        if folder != self.agent_folder:
            self.agent_folder = folder
            if self.artifacts.visit(folder):
                self._note_watch()
            if self.repository:
                self.repository.visit(folder)

    def call_begins(self, arguments: object, target: str | None, content: str | None, maker: Maker | None) -> Span:
        """What the call finds is not its work, so that is looked at first."""
        for path in {*self._writing, *filter(None, [target])}:
            self._look_at(path)
        if not target:
            self.authorship.look_at_literals()
            if (self.artifacts or self.repository) and (command := argument(arguments, "command")):
                self.texts.remember_named_in(command, self.agent_folder)
                self.spans.may_have_picked |= may_pick(command)
        span = self.spans.open(target=target, content=content)
        if target:
            self._writing[target] = span
        span.maker = maker
        if self.repository:
            self.repository.before_call(span)
        return span

    def tool_returned(self, target: str) -> None:
        """The user's hooks may yet change the file."""
        if target in self._writing:
            self._writing[target].succeeded = True
        self._look_at(target)
        if self.repository:
            self.repository.after_file_tool(target)

    def call_ends(self, span: Span, end: float | None = None) -> None:
        self.spans.close(span, end)
        if span.target:
            self._writing.pop(span.target, None)
            self._ended.add(span.target)
            if end is None:
                self.look_at_ended()

    def look_at_ended(self) -> None:
        """A result is read late, so its file waits until the lines after it have said what else was going."""
        while self._ended:
            self._look_at(self._ended.pop())

    def target(self, tool: str, arguments: object) -> str | None:
        """The file that a file tool writes, with no links in its path."""
        path = target_of(tool, arguments)
        return os.path.realpath(os.path.join(self.agent_folder, os.path.expanduser(path))) if path else None

    def _look_at(self, target: str) -> None:
        if self.artifacts:
            self.authorship.look_at(target)

    def _note_watch(self) -> None:
        self._watch.artifacts = self.artifacts.entries
        self.spans.watch(self._watch)
