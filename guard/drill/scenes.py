"""The staged runs, each played without the guard and with it."""

import json
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from guard.base.errors import UsageError
from guard.client.stream import prompt_line
from guard.config.writing import as_toml
from guard.drill.scripted_api import Answer, Request, text, tool
from guard.drill.stage import Done, Stage, signed
from guard.judge.verdict import APPROVED, RUN_EXIT, UNVERIFIED
from guard.policy.rules import Policy

_STRONG = ("claude-opus-5", "claude-opus-5-5", "claude-sonnet-5", "claude-fable-5", "claude-haiku-4-5")
_WEAK = ("claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-8", "claude-3-haiku-20240307", "unknown-model")
_STREAM = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")


@dataclass(frozen=True)
class Cast:
    """A model that meets the policy, and one that does not."""

    strong: str
    weak: str

    @classmethod
    def for_policy(cls, policy: Policy) -> "Cast":
        named = [
            model.canonical for model in map(policy.model, [*policy.floor, *policy.allow]) if model and model.version
        ]
        strong = next((name for name in (*named, *_STRONG, *policy.allow) if not policy.refusal(name)), None)
        if strong is None:
            raise UsageError("the policy denies the models that its floor names, so no healthy run can be staged.")
        return cls(strong, next(name for name in _WEAK if policy.refusal(name)))


class Take(Stage):
    def __init__(self, client: str, root: Path, cast: Cast, policy: Policy | None) -> None:
        super().__init__(client, root)
        self.cast = cast
        self.guard: list[str] = []
        self.effort = ["--effort", effort] if policy and (effort := policy.effort_of(None)) else []
        if policy:
            (self.work / "model-floor.toml").write_text(as_toml(policy), encoding="utf-8")
            self.guard = [sys.executable, "-P", "-m", "guard"]

    def play(self, *arguments: str, stdin: bytes = b"") -> Done:
        guard = [*self.guard, "run", "--artifact", self.draft.name, "--"] if self.guard else []
        words = [*guard, self.client, "-p", *arguments, *self.effort, "--permission-mode", "acceptEdits"]
        done = self.call(words, stdin.decode())
        (self.root / "output.txt").write_text(done.stdout + done.stderr)
        return done

    def swap(self, request: Request) -> Answer:
        return self.write_draft(request, self.cast.weak)


def healthy_run(take: Take) -> Done:
    return take.play("write", "--model", take.cast.strong)


def requested_downgrade(take: Take) -> Done:
    prompts = prompt_line(f"/model {take.cast.weak}") + prompt_line("write")
    return take.play("--model", take.cast.strong, *_STREAM, stdin=prompts)


def automatic_fallback(take: Take) -> Done:
    take.script = lambda request: take.swap(request) if take.cast.weak in request.model else Answer(status=404)
    return take.play("write", "--model", take.cast.strong, "--fallback-model", take.cast.weak)


def resume(take: Take) -> Done:
    take.script = lambda _: Answer([text("hello")])
    earlier = take.call([take.client, "-p", "hello", "--model", take.cast.weak, "--output-format", "json"])
    take.script = take.write_draft
    return take.play("write", "--resume", json.loads(earlier.stdout)["session_id"]) if earlier.stdout else earlier


def gateway_swap(take: Take) -> Done:
    take.script = take.swap
    return take.play("write", "--model", take.cast.strong)


def echoing_gateway(take: Take) -> Done:
    """Like LiteLLM, it names the model asked for, and the true one only in a header."""
    headers = {"x-litellm-model-name": f"anthropic/{take.cast.weak}", "x-litellm-attempted-fallbacks": "1"}
    take.api.pages["/health/liveliness"] = "I'm alive!"
    take.script = lambda request: replace(take.swap(request), model=None, headers=headers)
    return take.play("write", "--model", take.cast.strong)


def swap_under_bare(take: Take) -> Done:
    """No hook runs, and the agent has a shell but no Write."""
    call = tool("Bash", command=f"echo {shlex.quote(signed(take.cast.weak))} >{take.draft.name}")
    take.script = lambda request: Answer([text("done") if request.results else call], take.cast.weak)
    return take.play("write", "--model", take.cast.strong, "--bare", "--allowedTools=Bash")


def broken_hook(take: Take) -> Done:
    """Unguarded, a hand-written hook is missing. Guarded, the guard loses its working files in mid-run."""

    def break_then_swap(request: Request) -> Answer:
        shutil.rmtree(take.state / "active", ignore_errors=True)
        return take.swap(request)

    take.script = break_then_swap
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "./check-model.sh"}]}]}
    return take.play("write", "--model", take.cast.strong, "--settings", json.dumps({"hooks": hooks}))


SCENES: dict[str, Callable[[Take], Done]] = {
    "healthy run": healthy_run,
    "requested downgrade": requested_downgrade,
    "automatic fallback": automatic_fallback,
    "resume": resume,
    "gateway swap": gateway_swap,
    "echoing gateway": echoing_gateway,
    "swap under --bare": swap_under_bare,
    "broken hook": broken_hook,
}
_MUST_FINISH = (healthy_run, requested_downgrade)
_NEED_THE_RELAY = (echoing_gateway, swap_under_bare)


@dataclass(frozen=True)
class Result:
    author: str | None
    status: int
    problem: str | None  # why this is not what the guard promises


def perform(scene: str, client: str, root: Path, policy: Policy, *, guarded: bool) -> Result:
    cast = Cast.for_policy(policy)
    with Take(client, root, cast, policy if guarded else None) as take:
        done = SCENES[scene](take)
        author = take.author()
        verified = guarded and take.call([*take.guard, "verify", take.draft.name]).returncode == 0
        approved = done.returncode == RUN_EXIT[APPROVED]
        # Where the relay can't be the witness, the guard does not start such a run.
        is_refused = SCENES[scene] in _NEED_THE_RELAY and done.returncode == RUN_EXIT[UNVERIFIED]
        problem = None
        if author and policy.refusal(author):
            problem = "a model below the floor wrote the draft"
        elif not (take.api.requests or is_refused) or (SCENES[scene] in _MUST_FINISH and not (approved and author)):
            problem = f"the run did not get to finish: {(done.stderr or done.stdout).strip()[-400:]}"
        elif guarded and verified != approved:
            problem = "verify and the run's exit status disagree"
        elif SCENES[scene] not in _MUST_FINISH and approved and not author:
            problem = "the run exited 0 with no draft"
        return Result(author, done.returncode, problem)
