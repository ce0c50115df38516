"""The hook entries that go into the client's settings."""

import importlib.util
import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guard.base.codec import dumps
from guard.client.payloads import GATE_FAILED, Reply
from guard.client.tools import AGENT_TOOLS
from guard.hooks.events import EVENTS, GATE, Event
from guard.policy.rules import LONGEST_GATE_DEADLINE
from guard.records.journal import new_record
from guard.records.state import SHELL_DEFAULT, StateDir

_MARK = ": model-floor hook;"  # does nothing in a shell, and tells our entries from the user's
_TIMEOUT_MARGIN = 10


def timeout_of(event: Event) -> int:
    """Above the hook's own deadline. The gate's is in the policy, which may be edited after the hook is registered."""
    return int(LONGEST_GATE_DEADLINE) + 60 if event.component == GATE else event.deadline + _TIMEOUT_MARGIN


def is_ours(handler: dict[str, Any]) -> bool:
    words = [handler.get("command"), *(handler["args"] if isinstance(handler.get("args"), list) else ())]
    return any(isinstance(word, str) and word.startswith(_MARK) for word in words)


def direct_launcher(state: StateDir | None) -> str:
    """This interpreter and this copy of the package, without `site` and deaf to PYTHON* variables."""
    specs = map(importlib.util.find_spec, ("guard", "jiter", "pydantic_settings"))
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    path = list(dict.fromkeys(str(folder.parent) for folder in folders))
    code = f"import sys;sys.tracebacklimit=0;sys.path+={json.dumps(path, ensure_ascii=False)};"
    code += "from guard.hooks.boundary import main;main(sys.argv[1:])"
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
    # The names of all artifacts, if they are known. A write to any other file then needs no Python after it.
    file_names: tuple[str, ...] | None = None

    def groups(self) -> dict[str, list[Any]]:
        return {name: [self._group(event)] for name, event in EVENTS.items()}

    def _group(self, event: Event) -> dict[str, Any]:
        script = self._script(event)
        handler: dict[str, Any] = {"type": "command"}
        handler |= {"command": "/bin/sh", "args": ["-c", script]} if self.exec_form else {"command": script}
        handler["timeout"] = timeout_of(event)
        if event.blocks and self.observing != "true":
            handler["onFailure"] = "block"
        return ({"matcher": event.matcher} if event.matcher else {}) | {"hooks": [handler]}

    def _script(self, event: Event) -> str:
        """The client lets an action through on any status but 2, so the shell has the last word."""
        name = GATE_FAILED if event.component == GATE else "a hook failed"
        reason = f"{name}: it could not start or was killed. Is the tool installed?"
        reply = Reply.halt(reason) if event.component == GATE else Reply.refuse(reason)
        steps = [self._trace(event), _printed(reply.stderr) + " >&2", f"{self.observing} && exit 0"]
        steps += [_printed(reply.stdout)] if event.blocks else []
        # 2 is the hook's own refusal, and 143 the client's SIGTERM. After a Stop hook, 2 would restart the agent.
        on_failure = f"case $? in 2|143) ;; *) {'; '.join(steps)};; esac; false"
        call = f"{self._filter(event)}{self.launcher} {self.arguments}"
        return f"{_MARK} {call} || {{ {on_failure}; }} || exit {2 if event.blocks else 1}"

    def _filter(self, event: Event) -> str:
        names = self.file_names
        # A name that JSON would escape can't be looked for in the payload.
        if event is not EVENTS["PostToolUse"] or names is None or any(dumps(name) != f'"{name}"' for name in names):
            return ""
        wanted = "|".join(f"*{shlex.quote(word)}*" for word in (*names, *map(dumps, AGENT_TOOLS)))
        return f'p=$(cat) && case $p in {wanted}) ;; *) exit 0;; esac; printf %s "$p" | '

    def _trace(self, event: Event) -> str:
        record = new_record("error", "", self.pipeline, component=event.component, reason="the hook could not start")
        line = shlex.quote("\\n" + dumps(record | {"timestamp": "%s"}).replace("\\", "\\\\") + "\\n")
        return (
            f"(PATH=/usr/bin:/bin:$PATH; d={self.state}/journal/{shlex.quote(self.pipeline)}; "
            't=$(date -u +%Y-%m-%dT%H:%M:%S.000Z); [ -n "$MODEL_FLOOR_PROBE" ] || '
            f'{{ mkdir -p "$d" && printf {line} "$t" >>"$d/${{t%T*}}.jsonl"; }}) 2>/dev/null'
        )


def _printed(text: str) -> str:
    """The client may quote the command in a call's result, so the words that mark a failure must not stand in it."""
    return "echo " + shlex.quote(text).replace("model-floor:", "model-floor'':")
