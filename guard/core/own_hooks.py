"""When the user's own hooks could change files: before a prompt's first request, and from a response to the next."""

import time

from guard.artifacts.spans import Span, Spans
from guard.client.setup import ANY_EVENT, Setup

_BEFORE_A_REQUEST = {ANY_EVENT, "Setup", "SessionStart", "UserPromptSubmit", "UserPromptExpansion"}
_ABOUT_NO_WORK = {"Notification", "PreModelSwitch", "PostModelSwitch"}


class OwnHooks:
    """Of one client, in one run."""

    def __init__(self, setup: Setup, spans: Spans) -> None:
        self._setup = setup
        self._spans = spans
        self._span: Span | None = None
        self._follows_a_response = False
        self._idle_since = time.time()

    def prompted(self, prompt: str) -> None:
        """A slash command's file may hold shell lines, which run with no tool call too."""
        if prompt.startswith("/") or self._setup.own_hooks & _BEFORE_A_REQUEST or self._setup.may_have_host_hooks:
            self._open(self._idle_since)
            self._follows_a_response = False

    def responded(self, when: float) -> None:
        self._idle_since = when
        if self._setup.own_hooks - _ABOUT_NO_WORK or self._setup.may_have_host_hooks:
            self._open(when)
            self._follows_a_response = True
        else:
            self.close(when)

    def line_followed(self, when: float) -> None:
        """A result or an interrupt, which is stamped after its hooks. A response may have several results."""
        if self._span and self._follows_a_response and when >= (self._span.end or self._span.start):
            self._spans.close(self._span, when)

    def close(self, when: float | None = None) -> None:
        self._follows_a_response = False
        if self._span and self._span.end is None:
            self._spans.close(self._span, when and max(when, self._span.start))

    def _open(self, start: float) -> None:
        if not self._span or self._span.end is not None:
            self._span = self._spans.open(start)
            self._spans.note(self._span)
