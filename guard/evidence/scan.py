"""Read what is new in a run's transcripts, and judge it."""

from __future__ import annotations

import os

from guard.base.clock import timestamp
from guard.base.codec import digest_bytes, object_in
from guard.base.errors import EvidenceError
from guard.base.files import reading, size_of
from guard.client.folders import find_transcript, is_subagent, subagent_facts, subagent_transcripts
from guard.client.transcript import LONGEST_LINE, Entry
from guard.evidence.ledger import Thread
from guard.evidence.observer import Observer
from guard.records.verdict import BELOW_FLOOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from guard.client.payloads import Payload
    from guard.evidence.ledger import Ledger
    from guard.policy.rules import Policy

_LONGEST_ANSWER_WAIT = 80.0  # seconds; within the deadline of the hooks that wait
_ANCHOR = 512
_MISSING = "a transcript of the run is missing"


def follow(ledger: Ledger, payload: Payload) -> None:
    """Take the payload's session into the run, and mark where earlier runs end in its files."""
    session, hint = payload.required("session_id"), payload.transcript
    if (folder := payload.text("cwd")) and folder != ledger.last_folder:
        from guard.evidence.artifacts import visit

        visit(ledger, folder)
    if not payload.agent_id:
        ledger.main_agent = payload.text("agent_type") or ledger.main_agent
    if payload.event == "SessionStart" and payload.text("source") == "resume":
        ledger.history_is_clean = False
    if session in ledger.sessions:
        ledger.sessions[session]["path"] = hint if os.path.exists(hint) else ledger.sessions[session]["path"]
        return
    path, source = find_transcript(session, hint), payload.text("source")
    # A fork's file is filled with the old turns only after this hook. Their timestamps alone tell them apart.
    copied = payload.event == "SessionStart" and (source == "fork" or (source == "resume" and not path))
    ledger.sessions[session] = {"path": path or hint, "since": timestamp(), "copied": copied, "prompted": False}
    ledger.history_is_clean = not (path or copied)
    if path and payload.event in ("SessionStart", "UserPromptSubmit"):
        for agent_id, file in _files(path).items():
            _start_at(_thread(ledger, session, agent_id), file, size_of(file))
    elif path:  # the hooks came in the middle of a prompt
        from guard.client.history import last_prompt

        offset, since = last_prompt(path, payload.prompt_id)
        _start_at(_thread(ledger, session, None), path, offset)
        ledger.sessions[session]["since"] = since
        for agent_id in subagent_transcripts(path):
            _thread(ledger, session, agent_id).in_history = True


def is_helper(ledger: Ledger, payload: Payload) -> bool:
    """An agent that no transcript will hold. It has no type, or on 2.1.358 under --agent the main conversation's."""
    if not payload.agent_id or payload.agent_id.startswith("hook-agent-"):
        return bool(payload.agent_id)
    if payload.agent_type not in (None, ledger.main_agent):
        return False
    path = find_transcript(payload.session, payload.transcript)
    return not (path and is_subagent(path, payload.agent_id))


def scan(ledger: Ledger, policy: Policy, *, final: bool = False) -> dict[tuple[str, str | None], str]:
    """Returns each thread's file. `final` means that the client has ended, so nothing more will be written."""
    paths = _locate(ledger)
    for key, path in paths.items():
        thread = _thread(ledger, *key)
        try:
            if final or size_of(path) != thread.cursor[0]:
                _read(ledger, policy, thread, path, final)
        except FileNotFoundError:
            pass  # it may be on its way to a worktree. If it is gone, `require_evidence` finds that
    if final:
        if any(session["prompted"] and (name, None) not in paths for name, session in ledger.sessions.items()):
            _lose_proof(ledger, _MISSING)
        require_evidence(ledger)
        judge_forked_answer(ledger, policy)
    _judge(ledger, policy)
    return paths


def _locate(ledger: Ledger) -> dict[tuple[str, str | None], str]:
    paths: dict[tuple[str, str | None], str] = {}
    for name, session in ledger.sessions.items():
        if path := find_transcript(name, session["path"]):
            session["path"] = path
            paths |= {(name, agent_id): file for agent_id, file in _files(path).items()}
    return paths


def answer_deadline(policy: Policy) -> float:
    """Seconds for a response that the client has finished to reach the disk, on a machine that stalls."""
    return min(policy.gate_deadline, _LONGEST_ANSWER_WAIT)


def require_evidence(ledger: Ledger) -> None:
    """Before a seal: each transcript is still there, and holds the last answer that the client reported."""
    for key in set(ledger.threads) - {key for key, path in _locate(ledger).items() if os.path.isfile(path)}:
        _lose_proof(ledger, _MISSING)
        del ledger.threads[key]  # the loss is this run's, and not the next prompt's too
    require_answers(ledger)


def require_answers(ledger: Ledger) -> None:
    if ledger.awaited:
        _lose_proof(ledger, "the last response never reached the transcript")


def judge_forked_answer(ledger: Ledger, policy: Policy) -> None:
    """At the end of a turn. The answer stands as the main conversation's, so no agent's own floor applies."""
    ledger.seen |= {(None, thread.served) for thread in ledger.forks if thread.served}
    _judge(ledger, policy)


def judge_responses(ledger: Ledger, policy: Policy, earlier_line: str | None = None) -> None:
    """`earlier_line` is that of a response from before this run, which counts because its call is made now."""
    for agent, model in ledger.seen:
        refusal = policy.refusal(model, agent)
        if refusal and ledger.condemn(BELOW_FLOOR, refusal) and ledger.enforcing:
            from guard.evidence.halts import mark_halted

            mark_halted(ledger, policy, earlier_line)


def _judge(ledger: Ledger, policy: Policy) -> None:
    judge_responses(ledger, policy)
    unreviewed = ledger.first and not ledger.history_is_clean and ledger.earlier_weak is None
    if unreviewed and os.listdir(ledger.state.halted):
        from guard.evidence.halts import review_history

        review_history(ledger, policy)


def _lose_proof(ledger: Ledger, reason: str) -> None:
    if not ledger.proof_lost:
        ledger.fail("transcript", reason)


def _files(path: str) -> dict[str | None, str]:
    files: dict[str | None, str] = {None: path}
    return files | subagent_transcripts(path)


def _thread(ledger: Ledger, session: str, agent_id: str | None) -> Thread:
    thread = ledger.threads.get((session, agent_id))
    if thread is None:
        thread = ledger.threads[session, agent_id] = Thread(session, agent_id)
        thread.in_history = ledger.sessions[session]["copied"]
    return thread


def _start_at(thread: Thread, path: str, offset: int) -> None:
    with reading(path) as file:
        thread.cursor = thread.last_response = _place(file, offset)


def _place(file: BinaryIO, offset: int) -> tuple[int, str]:
    length = min(offset, _ANCHOR)
    return offset, digest_bytes(os.pread(file.fileno(), length, offset - length)) if offset else ""


def _read(ledger: Ledger, policy: Policy, thread: Thread, path: str, final: bool) -> None:
    if thread.agent_id and not (thread.agent_type and thread.origin):
        agent_type, call_id = subagent_facts(path)
        thread.agent_type = thread.agent_type or agent_type
        thread.started_by_call = call_id is not None
        thread.origin = thread.origin or ledger.spawns.get(call_id) or ledger.spawns.get(None)
    observer = Observer(ledger, policy, thread)
    with reading(path) as file:
        if _place(file, thread.cursor[0]) != thread.cursor:
            _take_back(ledger, thread, file, final)
        offset, response_offset = file.seek(thread.cursor[0]), thread.last_response[0]
        while line := file.readline(LONGEST_LINE):
            entry = object_in(line)
            if entry is None and not line.endswith(b"\n") and len(line) < LONGEST_LINE and not final:
                break  # still being written
            start, offset, response = offset, offset + len(line), thread.current
            thread.in_history = thread.in_history and _is_history(entry, ledger.sessions[thread.session]["since"])
            try:
                if not thread.in_history and (entry is not None or line.strip()):
                    thread.read(entry, observer)
            except EvidenceError as error:
                _lose_proof(ledger, str(error))
            if thread.in_history or thread.current is not response:
                response_offset = offset if thread.in_history else start
        thread.cursor, thread.last_response = _place(file, offset), _place(file, response_offset)


def _take_back(ledger: Ledger, thread: Thread, file: BinaryIO, final: bool) -> None:
    """The client may retract its latest response, after a refusal or a broken stream. It changes nothing older."""
    if (final and thread.answered) or _place(file, thread.last_response[0]) != thread.last_response:
        _lose_proof(ledger, "the transcript was cut short or replaced")
        thread.last_response = (0, "")
        thread.in_history = True
    thread.cursor, thread.calls, thread.answered = thread.last_response, {}, False


def _is_history(entry: Entry | None, since: str) -> bool:
    return not entry or entry.get("type") not in ("user", "assistant") or str(entry.get("timestamp", since)) < since
