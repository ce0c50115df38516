"""The real client under the real command, against a scripted API."""

import json
import subprocess

from guard.client.stream import prompt_line
from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import Stage, signed
from tests.support.records import CLIENTS, FLOOR, GUARD, WEAK, Records
from tests.support.session import wait_until

STREAM = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
POLICY = ("--floor", FLOOR, "--pipeline", "blog", "--artifact", "draft.md")


class Job(Stage, Records):
    def __init__(self, client, root):
        super().__init__(client, root)
        self.env["PATH"] = "/usr/bin:/bin"

    @property
    def has_relay(self):
        return self.client != CLIENTS["2.1.251"] and self.env.get("MODEL_FLOOR_WITNESS") != "transcript"

    def guard(self, *arguments, stdin=""):
        return self.call([GUARD, *arguments], stdin)

    def claude(self, *arguments):
        return [self.client, "-p", *arguments, "--permission-mode", "acceptEdits"]

    def run(self, *arguments, policy=POLICY, options=(), stdin=""):
        """`model-floor run POLICY OPTIONS -- claude -p ARGUMENTS`."""
        return self.guard("run", *policy, *options, "--", *self.claude(*arguments), stdin=stdin)

    def converse(self, texts, *arguments, guarded=True):
        """As an SDK host does: each prompt waits for the last one's result, or the client would join them."""
        words = [*([GUARD, "run", *POLICY, "--"] if guarded else []), *self.claude(*arguments, *STREAM)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        lines = []
        with subprocess.Popen(words, cwd=self.work, env=self.env, text=True, **pipes) as process:
            for prompt in texts:
                print(prompts(prompt), end="", file=process.stdin, flush=True)
                for line in process.stdout:
                    lines.append(line)
                    if json.loads(line)["type"] == "result":
                        break
            process.stdin.close()
            lines += process.stdout
            stderr = process.stderr.read()
        return subprocess.CompletedProcess(process.args, process.returncode, "".join(lines), stderr)

    def verify(self, artifact="draft.md", *options):
        return self.guard("verify", artifact, *options).returncode

    def earlier_session(self, model):
        """Leaves an unguarded session behind, and returns its ID."""
        script, self.script = self.script, lambda _: Answer([text("hello")])
        done = self.call([self.client, "-p", "hello", "--model", model, "--output-format", "json"])
        self.script = script
        self.api.served.clear()
        return json.loads(done.stdout)["session_id"]

    def last_session(self):
        return max(self.home.glob(".claude/projects/*/*.jsonl"), key=lambda path: path.stat().st_mtime).stem

    def commit(self):
        """Makes the work folder a git repository that holds its files."""
        script = (
            "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm s --allow-empty"
        )
        assert self.call(["sh", "-c", script]).returncode == 0

    def forking_skill(self, more=""):
        self.put(
            ".claude/skills/draft/SKILL.md", f"---\nname: draft\ndescription: d\ncontext: fork\n{more}---\nwrite\n"
        )

    def writing(self, name="draft.md", model=FLOOR, **overrides):
        return Answer([tool("Write", file_path=str(self.work / name), content=signed(model)) | overrides], model)

    def swapped(self, request):
        """A gateway that answers with another model than the one asked for."""
        return self.write_draft(request, WEAK)

    def failing(self, model, status=404):
        return lambda request: Answer(status=status) if request.model == model else self.write_draft(request)

    def refusing(self, model):
        """A safeguard refusal, which the client retries on an older model."""
        return lambda request: (
            Answer([text("no")], refusal=True) if request.model == model else self.write_draft(request)
        )

    def once_switched(self, script):
        """Holds a weak answer back until the recorder has run, which the client does not wait for."""

        def held(request):
            wait_until(lambda: request.model == FLOOR or self.journal("switch"))
            return script(request)

        return held

    def delegating(self, child=None, **agent):
        """A parent, prompted with DELEGATE, that hands the work to a subagent."""
        call = {"description": "draft", "prompt": "write it", "subagent_type": "general-purpose"}
        call["run_in_background"] = False

        def script(request):
            if not request.mentions("DELEGATE"):
                return (child or self.write_draft)(request)
            return Answer([text("done") if request.results else tool("Agent", **call | agent)])

        return script


def in_turn(*answers, then=lambda _: Answer([text("done")])):
    remaining = iter(answers)
    return lambda request: next(remaining, None) or then(request)


def prompts(*texts):
    return b"".join(map(prompt_line, texts)).decode()


def results(done):
    return [message for message in map(json.loads, done.stdout.splitlines()) if message["type"] == "result"]
