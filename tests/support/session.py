"""A made-up session: transcripts written by hand, and hooks called as the client would call them."""

import json
import subprocess
import time
import uuid
import weakref
from pathlib import Path

from guard.base.clock import timestamp
from guard.drill.scripted_api import text, tool
from tests.support.records import FLOOR, GUARD, Records


class Transcript:
    def __init__(self, path):
        self.path = path
        self.leaf = None
        path.parent.mkdir(parents=True, exist_ok=True)

    def line(self, kind, **fields):
        entry = {"parentUuid": self.leaf, "type": kind, "uuid": str(uuid.uuid4()), "timestamp": timestamp(), **fields}
        self.leaf = entry["uuid"]
        return json.dumps(entry, separators=(",", ":")) + "\n"

    def append(self, lines):
        with self.path.open("a") as file:
            file.write(lines)

    def prompt(self, words="write", **fields):
        self.append(self.line("user", message={"role": "user", "content": words}, **fields))

    def respond(self, model, *blocks, response_id=None, **fields):
        """One line a block, as the client writes them."""
        stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
        message = {"id": response_id or f"msg_{uuid.uuid4().hex}", "model": model, "stop_reason": stop}
        self.append("".join(self.line("assistant", message=message | {"content": [b]}, **fields) for b in blocks))

    def result(self, call, content="ok", **fields):
        block = {"type": "tool_result", "tool_use_id": call["id"], "content": content, **fields}
        self.append(self.line("user", message={"role": "user", "content": [block]}))


class Session(Transcript, Records):
    def __init__(self, root, work=None, state=None):
        self.id = str(uuid.uuid4())
        self.root = root.resolve()
        self.work = work or self.root / "work"
        self.state = state or self.root / "state"
        self.work.mkdir(parents=True, exist_ok=True)
        super().__init__(self.root / f"home/.claude/projects/work/{self.id}.jsonl")
        self.env = {"HOME": str(self.root / "home"), "PATH": "/usr/bin:/bin", "MODEL_FLOOR_STATE_DIR": str(self.state)}
        self.start_client()
        self.prompt_id = None
        self.configure()

    def start_client(self):
        """A process that stands for the client, whose end ends the guard process. It ends with this object."""
        self.client = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        weakref.finalize(self, self.client.communicate)
        self.env["CLAUDE_PID"] = str(self.client.pid)

    def configure(self, more="", deadline="1s", artifacts=("draft.md",), floor=FLOOR):
        policy = f'floor = "{floor}"\npipeline = "blog"\nartifacts = {json.dumps(artifacts)}\n'
        self.policy = self.put("model-floor.toml", f'{policy}gate_deadline = "{deadline}"\n{more}')
        self.command = [GUARD, "hook", "--config", str(self.policy)]

    def guard(self, *arguments):
        return subprocess.run([GUARD, *arguments], cwd=self.work, env=self.env, capture_output=True, text=True)

    def payload(self, event, **fields):
        base = {"session_id": self.id, "transcript_path": str(self.path), "cwd": str(self.work)}
        return json.dumps(base | {"hook_event_name": event, "prompt_id": self.prompt_id} | fields)

    def spawn(self, payload):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        source = self.root / f"payload-{uuid.uuid4().hex}"
        source.write_bytes(payload if isinstance(payload, bytes) else payload.encode())
        with source.open() as stdin:
            return subprocess.Popen(self.command, cwd=self.work, env=self.env, stdin=stdin, text=True, **pipes)

    def send(self, payload):
        return finish(self.spawn(payload))

    def hook(self, event, **fields):
        return self.send(self.payload(event, **fields))

    def call_payload(self, call, event="PreToolUse", **fields):
        return self.payload(event, tool_name=call["name"], tool_input=call["input"], tool_use_id=call["id"], **fields)

    def gate(self, call, **fields):
        return self.send(self.call_payload(call, **fields))

    def switch(self, to, event="PreModelSwitch", **fields):
        return self.hook(event, **{"from_model": FLOOR, "to_model": to, "source": "command"} | fields)

    def begin(self):
        self.prompt_id = str(uuid.uuid4())
        self.hook("UserPromptSubmit", prompt="write")
        self.prompt(promptId=self.prompt_id)
        return self

    def write_call(self, name="draft.md", content="text", kind="Write"):
        return tool(kind, file_path=str(self.work / name), content=content)

    def act(self, model=FLOOR, name="draft.md", content="text", kind="Write"):
        """A whole call that changes a file, if the gate lets it. `Bash` names no file."""
        call = tool("Bash", command=content) if kind == "Bash" else self.write_call(name, content, kind)
        self.respond(model, call)
        done = self.gate(call)
        if done.returncode == 0:
            self.put(name, content)
            if kind != "Bash":
                self.send(self.call_payload(call, "PostToolUse"))
        self.result(call, is_error=done.returncode != 0)
        return done

    def stop(self, model=FLOOR):
        self.respond(model, text("done"))
        return self.hook("Stop", last_assistant_message="done")

    def subagent(self, agent_id, agent_type, folder="subagents"):
        child = Transcript(self.path.with_suffix("") / folder / f"agent-{agent_id}.jsonl")
        child.path.with_suffix(".meta.json").write_text(json.dumps({"agentType": agent_type}))
        child.prompt()
        return child

    def guard_processes(self):
        return [pid for pid, words in processes_with_home(self.env["HOME"]).items() if is_guard_process(words)]

    def verify(self, artifact="draft.md", *options):
        return json.loads(self.guard("verify", artifact, "--json", *options).stdout)[0]


def processes_with_home(home):
    """By PID, the command lines of all that a test has started. They alone have its home."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if f"HOME={home}\0".encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_bytes().decode(errors="replace").split("\0")
        except OSError:
            continue
    return found


def is_guard_process(words):
    return any("from guard.hooks.process" in word for word in words)


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def halted(done):
    return done.returncode == 2 and json.loads(done.stdout or "{}").get("continue") is False


def refused(done):
    """Without a halt."""
    return done.returncode == 2 and "continue" not in json.loads(done.stdout) and len(done.stderr.splitlines()) == 1


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
