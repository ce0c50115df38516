"""Going on after a halt: whether it can help, and with which command."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from guard.client.command import Command
from guard.client.definitions import definitions, granted_tools, invoked_names
from guard.client.folders import find_transcript
from guard.client.history import branch, is_compaction, latest_session, project_folder, session_named
from guard.client.stream import prompt_line
from guard.client.transcript import REFUSAL, is_prompt
from guard.evidence.activity import Activity
from guard.evidence.halts import pending_rewind
from guard.evidence.ledger import Ledger
from guard.evidence.rewind import Rewind, plan_rewind
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.records.verdict import BELOW_FLOOR

if TYPE_CHECKING:
    from guard.evidence.shapes import Origin

_START_ANEW = "Start a new conversation"
_READ_ONCE = ("/dev/fd/", "/proc/self/fd/", "/dev/stdin")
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
    first_dropped: int  # the number of a response in the main conversation


def plan_retry(command: Command, ledger: Ledger, policy: Policy, asked: str | None) -> Retry:
    """`asked` is the model that the command resolves to, if that is known."""
    assert ledger.fault
    if ledger.proof_lost:
        raise NoRecoveryError("evidence is missing or damaged, which waiting would not cure")
    activity = Activity(ledger.folder)
    rewind = plan_rewind(ledger, policy, activity)
    origin = _origin(rewind)
    if ledger.fault["verdict"] == BELOW_FLOOR:
        _check_curable(command, policy, activity, asked)
    if any(after >= origin["number"] for after in activity.prompts_after):
        raise NoRecoveryError("later prompts followed the halt, and they can't be sent again")
    if any(word.startswith(_READ_ONCE) for word in command.words):
        raise NoRecoveryError("an argument is a pipe, like <(...), which can't be read again. Use a file")
    if ledger.fault["verdict"] == BELOW_FLOOR or rewind.model:
        command = _on_approved_model(command, rewind, policy)
    path = ledger.sessions[origin["session"]]["path"]
    command = _rewound(_with_grants(command, path, origin), rewind, origin["session"], path)
    command = command.without("--fork-session", "--session-id")
    if command.value("--input-format") == "stream-json":
        return Retry(command, prompt_line(_CARRY_ON), origin["number"])
    return Retry(command.with_prompt(_CARRY_ON), b"", origin["number"])


def _with_grants(command: Command, path: str, origin: Origin) -> Command:
    """The retry's own prompt ends what the turn's slash command or skills allowed, and what they forbade."""
    turn = []
    for line in branch(path, origin["parent"]):
        turn.append(line)
        if is_prompt(line) and _CARRY_ON not in str(line.get("message")):
            break
    names = {name for line in turn for name in invoked_names(line)}
    known = {name: [each for each in definitions(os.getcwd()) if each.answers_to(name)] for name in names}
    if any(each.restricts_tools for files in known.values() for each in files):
        raise NoRecoveryError("a retry would run without the hooks or disallowed-tools of the turn's command or skill")
    # Nothing is granted for a file that wasn't found, as its limits are unknown.
    grants = [rule for line in turn for rule in granted_tools(line)] if known and all(known.values()) else []
    return command.allowing(grants)


def _check_curable(command: Command, policy: Policy, activity: Activity, asked: str | None) -> None:
    last_attempt = list(takewhile(lambda record: record["event"] != "retry", reversed(activity.records)))
    if any(record.get("cause") == REFUSAL for record in last_attempt):
        raise NoRecoveryError("a safeguard refused the request, and would refuse it again")
    if asked and policy.refusal_of_request(asked):
        raise NoRecoveryError(f"the configuration maps the model asked for to {policy.recorded(asked)}")
    # 2.1.251 shows no switch when an alias falls back within its own family.
    if not command.has("--fallback-model") and not any(record["event"] == "switch" for record in last_attempt):
        raise NoRecoveryError("the run began on that model, and would again. Give the client a stronger --model")


def rewind_if_halted(command: Command, policy: Policy, state: StateDir) -> tuple[Command, Rewind | None]:
    """For --resume and --continue. Where this misses a halt, the gate finds it in the conversation."""
    session = latest_session(os.getcwd()) if command.has("--continue") else command.value("--resume")
    if not session or not os.listdir(state.halted):
        return command, None
    if not _transcript_of(session):
        session = session_named(os.getcwd(), session) or session
    path = _transcript_of(session)
    rewind = pending_rewind(state, policy, branch(path, command.value("--resume-session-at"))) if path else None
    if path is None or rewind is None:
        return command, None
    return _on_approved_model(_rewound(command, rewind, session, path), rewind, policy), rewind


def _transcript_of(session: str) -> str | None:
    hint = session if session.endswith(".jsonl") else f"{project_folder(os.getcwd())}/{session}.jsonl"
    return find_transcript(session, hint)


def _origin(rewind: Rewind) -> Origin:
    if rewind.origin is None:
        raise NoRecoveryError(f"the weak work came from a forked command or an earlier turn. {_START_ANEW}")
    return rewind.origin


def _on_approved_model(command: Command, rewind: Rewind, policy: Policy) -> Command:
    """Without --model, the client would restore the weak one."""
    if command.has("--model"):
        return command
    if not rewind.model or policy.refusal(rewind.model):
        raise NoRecoveryError("no approved model is known to go on with. Give the client --model")
    return command.with_options({"--model": rewind.model})


def _rewound(command: Command, rewind: Rewind, session: str, path: str) -> Command:
    origin = _origin(rewind)
    if rewind.forgotten:
        raise NoRecoveryError(
            f"a rewind would forget calls that went through, so they might be made twice. {_START_ANEW}",
            f"a rewind would forget: {', '.join(rewind.forgotten)}",
        )
    options = {"--resume": session}
    if origin["uuid"]:  # else the stream was lost, and left nothing to drop
        dropped = takewhile(lambda line: line.get("uuid") != origin["uuid"], branch(path))
        if not origin["parent"] or any(map(is_compaction, dropped)):
            raise NoRecoveryError(f"the conversation was compacted after the weak response. {_START_ANEW}")
        options["--resume-session-at"] = origin["parent"]
    # The session knows its worktree, and a second --worktree would make another.
    return command.without(*_CHOOSE_A_SESSION, "--worktree").with_options(options)
