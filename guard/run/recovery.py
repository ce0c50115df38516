"""Going on after a halt: whether it can help, and with which command."""

import os
from dataclasses import dataclass

from guard.client.command import Command
from guard.client.folders import find_transcript
from guard.client.history import branch, latest_session, project_folder
from guard.client.stream import prompt_line
from guard.client.transcript import REFUSAL
from guard.evidence.activity import Activity
from guard.evidence.ledger import Ledger
from guard.evidence.rewind import Rewind, pending_rewind, plan_rewind
from guard.policy.rules import Policy
from guard.records.journal import Record
from guard.records.state import StateDir
from guard.records.verdict import BELOW_FLOOR

_CARRY_ON = "The last attempt was interrupted. Continue the task from here, and do not repeat what is already done."
# The client refuses these beside --resume-session-at, or they would start another conversation.
_CHOOSE_A_SESSION = ("--continue", "--resume", "--resume-session-at", "--from-pr", "--teleport")


class NoRecoveryError(Exception):
    """Says why the conversation can't go on. `detail` may hold paths, so it stays out of records."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(reason)
        self.detail = detail


@dataclass(frozen=True)
class Retry:
    command: Command
    feed: bytes
    rewind: Rewind


def plan_retry(command: Command, ledger: Ledger, policy: Policy) -> Retry:
    activity = Activity(ledger.folder)
    rewind = plan_rewind(ledger, policy, activity)
    assert ledger.fault
    if rewind is None:
        raise NoRecoveryError("waiting would not cure this")
    if ledger.fault["verdict"] == BELOW_FLOOR:
        _check_curable(command, policy, activity)
    if any(after >= rewind.origin["number"] for after in activity.prompts_after):
        raise NoRecoveryError("later prompts followed the halt, and they can't be sent again")
    if ledger.fault["verdict"] == BELOW_FLOOR or rewind.model:
        command = _on_approved_model(command, rewind, policy)
    command = _rewound(command, rewind, rewind.origin["session"]).without("--fork-session", "--session-id")
    if command.value("--input-format") == "stream-json":
        return Retry(command, prompt_line(_CARRY_ON), rewind)
    return Retry(command.with_prompt(_CARRY_ON), b"", rewind)


def _check_curable(command: Command, policy: Policy, activity: Activity) -> None:
    since_retry: list[Record] = []
    for record in activity.records:
        since_retry = [] if record["event"] == "retry" else [*since_retry, record]
    if any(record.get("cause") == REFUSAL for record in since_retry):
        raise NoRecoveryError("a safeguard refused the request, and would refuse it again")
    model = command.value("--model") or ""
    if (remapped := remapped_alias(model)) and policy.refusal_of_request(remapped):
        raise NoRecoveryError(f"a variable maps --model {model} to {policy.recorded(remapped)}")


def remapped_alias(model: str) -> str | None:
    return os.environ.get(f"ANTHROPIC_DEFAULT_{model.upper().removesuffix('[1M]')}_MODEL")


def rewind_if_halted(command: Command, policy: Policy, state: StateDir) -> tuple[Command, Rewind | None]:
    """For --resume and --continue. Where this misses a halt, the gate finds it in the conversation."""
    session = latest_session(os.getcwd()) if command.has("--continue") else command.value("--resume")
    if not session or not os.listdir(state.halted):
        return command, None
    hint = session if session.endswith(".jsonl") else f"{project_folder(os.getcwd())}/{session}.jsonl"
    path = find_transcript(session, hint)
    rewind = pending_rewind(state, branch(path, command.value("--resume-session-at"))) if path else None
    if rewind is None:
        return command, None
    return _rewound(_on_approved_model(command, rewind, policy), rewind, session), rewind


def _on_approved_model(command: Command, rewind: Rewind, policy: Policy) -> Command:
    """Without --model, the client would restore the weak one."""
    if command.has("--model"):
        return command
    if not rewind.model or policy.refusal(rewind.model):
        raise NoRecoveryError("no approved model is known to go on with. Give the client --model")
    return command.with_options({"--model": rewind.model})


def _rewound(command: Command, rewind: Rewind, session: str) -> Command:
    if rewind.forgotten:
        raise NoRecoveryError(
            "a rewind would forget calls that went through, so they might be made twice. Start a new conversation",
            f"a rewind would forget: {', '.join(rewind.forgotten)}",
        )
    options = {"--resume": session}
    if rewind.origin["parent"]:
        options["--resume-session-at"] = rewind.origin["parent"]
    elif rewind.origin["uuid"]:
        raise NoRecoveryError("the transcript shows no line to rewind to")
    # The session knows its worktree, and a second --worktree would make another.
    return command.without(*_CHOOSE_A_SESSION, "--worktree").with_options(options)
