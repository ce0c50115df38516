"""An exchange that records what it is told, and the real client behind a relay with no judge."""

import importlib.util
import json
import os
from pathlib import Path

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import Stage
from guard.relay.exchange import Go
from guard.relay.route import plan_route
from guard.relay.server import Relay
from tests.support.providers import stage_on

BUNDLED = str(Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude")
CLIENT = os.environ.get("RELAY_TEST_CLIENT", BUNDLED)
STRONG = "claude-opus-5"
WEAK = "claude-haiku-4-5-20251001"


class Recorder:
    """A witness. Each keyword names a method of the exchange, and gives a function that decides in its place."""

    def __init__(self, **deciders):
        self.deciders = deciders
        self.requests = []
        self.reports = []

    def __call__(self, request):
        self.requests.append(request)
        return _Exchange(self)

    def of(self, method):
        return [report[1:] for report in self.reports if report[0] == method]

    def methods(self):
        return [report[0] for report in self.reports]


class _Exchange:
    may_repeat = False

    def __init__(self, recorder):
        self._recorder = recorder

    def __getattr__(self, method):
        def report(*arguments, **named):
            self._recorder.reports.append((method, *arguments, *named.values()))
            return self._recorder.deciders.get(method, lambda *_: Go.ON)(*arguments, *named.values())

        return report


def in_order(*decisions):
    """A decider that gives these, and then `Go.ON`."""
    remaining = iter(decisions)
    return lambda *_: next(remaining, Go.ON)


def running(command, model=None):
    """The script of an agent that runs one command."""
    return lambda request: Answer([text("done") if request.results else tool("Bash", command=command)], model)


class RelayStage(Stage):
    def __init__(self, root, set_up):
        super().__init__(CLIENT, root)
        self.env["PATH"] = "/usr/bin:/bin"
        stage_on(self, set_up)
        self.private = self.root / "private"
        self.private.mkdir(mode=0o700)

    def unguarded(self, *flags, settings=None):
        words = [self.client, "-p", "go", "--model", STRONG, "--allowedTools", "Bash,mcp__cms", *flags]
        return self.call([*words, "--permission-mode", "acceptEdits", "--settings", json.dumps(settings or {})])

    def relayed(self, witness, *flags, settings=None, settings_env=None, **options):
        """`settings_env` is what the project's settings add to the environment."""
        own = self.env
        relay = Relay(plan_route(own | (settings_env or {}), {}, []), witness, str(self.private), **options)
        self.env = own | relay.variables
        try:
            return self.unguarded(*flags, settings=(settings or {}) | {"env": relay.variables})
        finally:
            self.env = own
            relay.close()
