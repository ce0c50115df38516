"""The hook entries that go into the client's settings."""

import importlib.util
import json
import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from guard.base.codec import dumps
from guard.client.payloads import GATE_FAILED, Reply
from guard.client.settings import HOOK_MARK
from guard.hooks.events import GATE, HookEvent
from guard.policy.rules import LONGEST_GATE_DEADLINE
from guard.records.state import SHELL_DEFAULT, StateDir
from guard.records.types import FORMAT_VERSION, Error

_TIMEOUT_MARGIN = 10


def timeout_of(event: HookEvent) -> int:
    """Above the hook's own deadline. The gate's is in the policy, which may be edited after the hook is registered."""
    return int(LONGEST_GATE_DEADLINE) + 60 if event is GATE else event.deadline + _TIMEOUT_MARGIN


def package_folders() -> list[Path]:
    """This package's, and that of the libraries that it needs."""
    specs = map(importlib.util.find_spec, ("guard", "msgspec", "pydantic_settings"))
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def direct_launcher(state: StateDir | None, module: str = "guard.hooks.boundary") -> str:
    """This interpreter and this copy of the package, without `site` and deaf to PYTHON* variables."""
    folders = package_folders()
    path = list(dict.fromkeys(str(folder.parent) for folder in folders))
    code = f"import sys;sys.tracebacklimit=0;sys.path+={json.dumps(path, ensure_ascii=False)};"
    code += f"from {module} import main;main(sys.argv[1:])"
    # A read-only install without bytecode would be compiled anew on every call.
    uncached = not os.access(folders[0], os.W_OK) and not (folders[0] / "hooks/__pycache__").exists()
    cache = ["-X", f"pycache_prefix={state.path}/bytecode"] if uncached and state else []
    return shlex.join([sys.executable, "-I", "-S", *cache, "-c", code])


@dataclass(frozen=True)
class Registration:
    """Its strings are shell text, quoted already."""

    launcher: str
    arguments: str
    pipeline: str
    state: str = SHELL_DEFAULT
    observing: str = "false"  # a command that succeeds if the policy only observes
    # The exec form is out of reach of CLAUDE_CODE_SHELL_PREFIX, which a project's settings can set.
    exec_form: bool = False
    failure_mark: str | None = None  # a file to make when the gate fails, for a `run` that it could not reach

    def groups(self, events: Mapping[str, HookEvent]) -> dict[str, list[Any]]:
        return {name: [self._group(event)] for name, event in events.items()}

    def _group(self, event: HookEvent) -> dict[str, Any]:
        script = self._script(event)
        handler: dict[str, Any] = {"type": "command"}
        handler |= {"command": "/bin/sh", "args": ["-c", script]} if self.exec_form else {"command": script}
        handler["timeout"] = timeout_of(event)
        if event.blocks and self.observing != "true":
            handler["onFailure"] = "block"
        return ({"matcher": event.matcher} if event.matcher else {}) | {"hooks": [handler]}

    def _script(self, event: HookEvent) -> str:
        """The client lets an action through on any status but 2, so the shell has the last word."""
        name = GATE_FAILED if event is GATE else "a hook failed"
        reason = f"{name}: it could not start or was killed. Is the tool installed?"
        reply = Reply.halt(reason) if event is GATE else Reply.refuse(reason)
        steps = [f"true >{self.failure_mark}"] if self.failure_mark and event is GATE else []
        steps += [self._trace(event), _printed(reply.stderr) + " >&2", f"{self.observing} && exit 0"]
        steps += [_printed(reply.stdout)] if event.blocks else []
        # 2 is the hook's own refusal, and 143 the client's SIGTERM. After a Stop hook, 2 would restart the agent.
        on_failure = f"case $? in 2|143) ;; *) {'; '.join(steps)};; esac; false"
        call = f"{self.launcher} {self.arguments}"
        return f"{HOOK_MARK} {call} || {{ {on_failure}; }} || exit {2 if event.blocks else 1}"

    def _trace(self, event: HookEvent) -> str:
        record = Error(component=event.component, reason="the hook could not start, or reached no guard process")
        record.v, record.timestamp, record.pipeline = FORMAT_VERSION, "%s", self.pipeline
        line = shlex.quote("\\n" + dumps(msgspec.to_builtins(record)).replace("\\", "\\\\") + "\\n")
        return (
            f"(PATH=/usr/bin:/bin:$PATH; d={self.state}/journal/{shlex.quote(self.pipeline)}; "
            't=$(date -u +%Y-%m-%dT%H:%M:%S.000Z); [ -n "$MODEL_FLOOR_PROBE" ] || '
            f'{{ mkdir -p "$d" && printf {line} "$t" >>"$d/${{t%T*}}.jsonl"; }}) 2>/dev/null'
        )


def _printed(text: str) -> str:
    """The client may quote the command in a call's result, so the words that mark a failure must not stand in it."""
    return "echo " + shlex.quote(text).replace("model-floor:", "model-floor'':")
