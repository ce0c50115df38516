"""Going on after a halt: whether it can help, and with which command."""

from dataclasses import dataclass
from itertools import takewhile

from guard.client.command import Command
from guard.client.configured_models import outside_plan_mode
from guard.client.definitions import definitions, granted_tools, invoked_names, text_in
from guard.client.folders import find_transcript
from guard.client.history import branch, latest_session, session_named
from guard.client.setup import Setup
from guard.client.stream import prompt_line
from guard.core.run import Run
from guard.judge.events import REFUSAL
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED
from guard.policy.remedies import remedy
from guard.policy.rules import Maker, Policy
from guard.records import types
from guard.records.halt_marks import Origin, Rewind
from guard.run.job import Guard
from guard.run.member import Member

_START_ANEW = "Start a new conversation"
_READ_ONCE = ("/dev/fd/", "/proc/self/fd/", "/dev/stdin")
_CARRY_ON = "The last attempt was interrupted. Continue the task from here, and do not repeat what is already done."
# The client refuses these beside --resume-session-at, or they would start another conversation.
_CHOOSE_A_SESSION = ("--continue", "--resume", "--resume-session-at", "--from-pr", "--teleport")


class NoRecoveryError(Exception):
    """Says why the conversation can't go on. `detail` may hold paths, so it stays out of records."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


@dataclass(frozen=True)
class Retry:
    command: Command
    feed: bytes
    first_dropped: int  # the number of a response in the main conversation


def plan_retry(command: Command, member: Member, number: int) -> Retry:
    client, halts = member.client, member.transcripts.halts
    run, setup = client.run, client.setup
    if number > run.policy.retries or member.wire.retries_ran_out:
        raise NoRecoveryError("no retries are left")
    if sum(finding.verdict == UNVERIFIED for finding in run.findings) > bool(halts.lost_response):
        raise NoRecoveryError("evidence is missing or damaged, which waiting would not cure")
    rewind = halts.plan_rewind()
    origin = _origin(rewind)
    is_below = bool(run.fault and run.fault.verdict == BELOW_FLOOR)
    if is_below:
        _check_curable(run, setup)
    if client.prompted_after >= origin.number:
        raise NoRecoveryError("later prompts followed the halt, and they can't be sent again")
    if any(word.startswith(_READ_ONCE) for word in command.words):
        raise NoRecoveryError("an argument is a pipe, like <(...), which can't be read again. Use a file")
    if not (path := member.transcripts.paths.get(client.conversation(origin.session))):
        raise NoRecoveryError("the client kept no transcript to resume")
    if is_below or rewind.model:
        command = _on_approved_model(command, rewind, setup, run.policy)
    command = _rewound(_with_grants(command, setup, path, origin), rewind, origin.session, path)
    command = command.without("--fork-session", "--session-id")
    if command.streams_input:
        return Retry(command, prompt_line(_CARRY_ON), origin.number)
    return Retry(command.with_prompt(_CARRY_ON), b"", origin.number)


def _with_grants(command: Command, setup: Setup, path: str, origin: Origin) -> Command:
    """The retry's own prompt ends what the turn's slash command or skills allowed, and what they forbade."""
    turn = []
    for line in branch(path, origin.parent):
        turn.append(line)
        if line.is_prompt and _CARRY_ON not in text_in(line):
            break
    defined = list(definitions(setup.folder, setup.config_folder))
    known = [[each for each in defined if each.answers_to(name)] for line in turn for name in invoked_names(line)]
    if any(each.restricts_tools for files in known for each in files):
        raise NoRecoveryError("a retry would run without the hooks or disallowed-tools of the turn's command or skill")
    # Nothing is granted for a file that wasn't found, as its limits are unknown.
    return command.allowing([rule for line in turn for rule in granted_tools(line)] if known and all(known) else [])


def _check_curable(run: Run, setup: Setup) -> None:
    last_attempt = list(takewhile(lambda event: not isinstance(event, types.Retry), reversed(run.log.events)))
    switches = [event for event in last_attempt if isinstance(event, types.SwitchRecord | types.SwitchDetail)]
    if any(switch.cause == REFUSAL for switch in switches):
        raise NoRecoveryError("a safeguard refused the request, and would refuse it again")
    asked = setup.resolve(setup.command.value("--model") or "")
    if run.policy.refusal_of_request(asked) and not setup.names_deployments:
        raise NoRecoveryError(f"the configuration maps the model asked for to {run.policy.recorded(asked)}")
    if not any(run.policy.refusal(maker.model, maker.agent) for maker in run.weak_makers):
        raise NoRecoveryError("the client would ask for the same effort again")
    # 2.1.251 shows no switch when an alias falls back within its own family.
    if not setup.command.has("--fallback-model") and not switches:
        raise NoRecoveryError("the run began on that model, and would again. Give the client a stronger --model")


def checked_command(guard: Guard, member: Member) -> Command:
    """Raises NoRecoveryError if the client is bound to go below the floor. A halted conversation is rewound."""
    setup, policy = member.client.setup, guard.job.policy
    command, model = setup.command, setup.command.value("--model") or ""
    refusal = policy.refusal_of_request(model) and policy.refusal_of_request(setup.resolve(model))
    if refusal and not setup.names_deployments:
        raise NoRecoveryError(f"--model: {refusal}", remedy(policy, Maker(model)).removeprefix(". "))
    # A halt that this misses is found after the first response.
    session, path = _resumed(setup)
    rewind = path and member.transcripts.halts.pending(branch(path, command.value("--resume-session-at")))
    if not (path and rewind):
        return command
    command = _on_approved_model(_rewound(command, rewind, session, path), rewind, setup, policy)
    guard.job.tell(f"rewinding to before the weak response that halted run {rewind.run_id}")
    guard.run.log.write(types.Rewound(halted_run=rewind.run_id))
    return command


def _resumed(setup: Setup) -> tuple[str, str | None]:
    """The session that --resume or --continue takes up, and its transcript."""
    project = setup.project_transcripts
    session = latest_session(project) if setup.command.has("--continue") else setup.command.value("--resume")
    if not session:
        return "", None
    if not _transcript_of(project, session):
        session = session_named(project, session) or session
    return session, _transcript_of(project, session)


def _transcript_of(project: str, session: str) -> str | None:
    return find_transcript(session, session if session.endswith(".jsonl") else f"{project}/{session}.jsonl")


def _origin(rewind: Rewind) -> Origin:
    if rewind.origin is None:
        raise NoRecoveryError(f"the weak work came from a forked command or an earlier turn. {_START_ANEW}")
    return rewind.origin


def _on_approved_model(command: Command, rewind: Rewind, setup: Setup, policy: Policy) -> Command:
    """Without --model, the client would restore the weak one. A deployment is asked for by the name that pins it."""
    if command.has("--model"):
        return command
    known = rewind.model and policy.model(rewind.model)
    pinned = known.family if known and setup.resolve(known.family) != known.family else None
    for model in filter(None, (setup.configured_model, pinned, rewind.model)):
        if setup.names_deployments or not policy.refusal_of_request(outside_plan_mode(setup.resolve(model))):
            return command.with_options({"--model": model})
    raise NoRecoveryError("no approved model is known to go on with. Give the client --model")


def _rewound(command: Command, rewind: Rewind, session: str, path: str) -> Command:
    origin = _origin(rewind)
    if rewind.forgotten:
        raise NoRecoveryError(
            f"a rewind would forget calls that went through, so they might be made twice. {_START_ANEW}",
            f"a rewind would forget: {', '.join(rewind.forgotten)}",
        )
    options = {"--resume": session}
    if origin.uuid:  # else the relay held it back or its stream was lost, and there is nothing to drop
        dropped = takewhile(lambda line: line.uuid != origin.uuid, branch(path))
        if not origin.parent or any(line.is_compaction for line in dropped):
            raise NoRecoveryError(f"the conversation was compacted after the weak response. {_START_ANEW}")
        options["--resume-session-at"] = origin.parent
    # The session knows its worktree, and a second --worktree would make another.
    return command.without(*_CHOOSE_A_SESSION, "--worktree").with_options(options)
