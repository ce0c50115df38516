import json
import os
import signal
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest

from guard.audit.processes import map_in_processes
from guard.base.errors import EvidenceError
from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import in_turn
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.session import Session


def audit(where, *options):
    done = where.guard("audit", "--floor", FLOOR, "--json", *options)
    return done.returncode, json.loads(done.stdout)


def only_session(where, status, *options):
    given, found = audit(where, *options)
    (session,) = found["sessions"]
    assert given == status, session
    return session


def answer(transcript, call, content="ok", is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call["id"], "content": content, "is_error": is_error}
    transcript.append(transcript.line("user", message={"content": [block]}, **fields))


def deny(transcript, call):
    message = "Permission to use it has been denied."
    answer(transcript, call, message, True, toolUseResult=f"Error: {message}", toolDenialKind="permission-rule")


def go_on_from(session, line):
    session.leaf = line
    session.prompt("again")
    session.respond(FLOOR, text("done"))


def delegate(session, agent_type="general-purpose"):
    call = tool("Agent", subagent_type=agent_type)
    session.respond(FLOOR, call)
    return call


def test_it_finds_a_weak_subagent_and_its_files_and_counts_a_fork_once(job):
    job.script = job.delegating(job.swapped)
    job.call(job.claude("DELEGATE", "--model", FLOOR))
    original, job.script = job.last_session(), in_turn()
    job.call(job.claude("more", "--model", FLOOR, "--resume", original, "--fork-session"))
    job.call(job.claude("more", "--model", FLOOR, "--resume", original))
    status, found = audit(job)
    assert (status, found["responses"]) == (3, {FLOOR: 4, "claude-haiku-4-5": 2})
    assert Counter(each["verdict"] for each in found["sessions"]) == {"approved": 1, "below_floor": 1}
    (weak,) = (each for each in found["sessions"] if each["session"] == original)
    assert [(each["model"], each["files"]) for each in weak["downgrades"]] == [(WEAK, [str(job.draft)])]


def test_it_gives_the_cause_and_leaves_out_a_write_that_was_stopped(job):
    job.script = job.refusing(FLOOR)
    job.run("write", "--model", FLOOR, options=("--witness", "transcript"))
    said = job.guard("audit", "--floor", FLOOR).stdout
    assert all(fact in said for fact in ("claude-opus-5 to claude-opus-4-8", "safeguard refusal", "1 of 1 session"))
    assert "wrote" not in said
    assert str(next(job.home.glob(".claude/projects/*/*.jsonl"))) in said


@pytest.mark.parametrize("damage", ['{"type":"user","mess\n', "\0\0\0\n", '{"type":"assis'])
def test_a_damaged_file_is_reported_and_the_rest_is_read(session, damage):
    Session(session.root).respond(FLOOR, text("a"), text("b"))
    session.respond(FLOOR, text("a"))
    session.append(damage)
    status, found = audit(session)
    assert (status, found["responses"]) == (4, {FLOOR: 2})
    assert [each["damage"][0]["problem"] for each in found["sessions"] if each["verdict"] == "unverified"] == [
        "line 2 is damaged"
    ]


def test_a_pipe_among_the_transcripts_is_reported(session):
    os.mkfifo(session.path)
    assert audit(session)[0] == 4


def test_a_workflows_journal_is_no_transcript(session):
    child = session.subagent("a1", "worker", "subagents/workflows/wf_1")
    child.respond(FLOOR, text("a"))
    child.path.with_name("journal.jsonl").write_text("not a transcript")
    assert audit(session) == audit(session, str(session.path.parent), str(session.path.parent))
    assert audit(session)[1]["responses"] == {FLOOR: 1}


@pytest.mark.parametrize("since", ["7d", "2021-01-01"])
def test_since_leaves_out_older_responses(session, since):
    session.respond(WEAK, text("a"), timestamp="2020-01-01T00:00:00.000Z")
    session.respond(FLOOR, text("a"))
    assert (audit(session)[0], audit(session, "--since", since)[0]) == (3, 0)


def test_many_sessions_count_each_response_once_and_come_in_the_order_of_their_paths(session):
    for number in range(300):
        other = Session(session.root)
        for response in range(number * 2, number * 2 + 4):
            other.respond(FLOOR, text("a"), response_id=f"msg_{response}", uuid=f"line-{response}")
    found = audit(session)[1]
    assert found["responses"] == {FLOOR: 602}
    assert (paths := [each["path"] for each in found["sessions"]]) == sorted(paths)


def test_a_process_that_dies_fails_the_audit(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    parent, (waiting, signal) = os.getpid(), os.pipe()

    def work(item):
        if os.getpid() == parent:
            return os.read(waiting, 1)  # so the other item is the child's
        os.write(signal, b"..")
        os._exit(9)

    with pytest.raises(EvidenceError, match="not complete"):
        map_in_processes(work, [1, 2], lambda taken: None)


def test_it_does_without_more_processes(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "fork", mock.Mock(side_effect=BlockingIOError))
    assert map_in_processes(str, [1, 2], lambda taken: None) == ["1", "2"]


@pytest.mark.parametrize("start", [lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN), lambda: os.close(2)])
def test_a_parent_that_ignores_its_children_or_closes_standard_error(session, start):
    for each in (session, Session(session.root)):
        each.respond(WEAK, text("a"))
    words = [GUARD, "audit", "--floor", FLOOR, session.path.parent]
    done = subprocess.run(words, env={}, preexec_fn=start, stdout=subprocess.PIPE, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "2 of 2 sessions went below the floor.")


def test_of_two_copies_that_began_together_the_smaller_is_the_original(session):
    session.respond(WEAK, text("a"))
    session.path.with_name("0-copy.jsonl").write_text(session.path.read_text().replace('"a"', '"a and more"'))
    assert only_session(session, 3)["path"] == str(session.path)


def test_a_file_name_that_is_not_utf_8(session):
    session.respond(WEAK, text("a"))
    renamed = session.path.rename(session.path.with_name(os.fsdecode(b"caf\xe9.jsonl")))
    assert only_session(session, 3)["path"] == str(renamed)


@pytest.mark.parametrize(("was_refused", "status"), [(True, 0), (False, 3)])
def test_a_cheaper_agent_may_not_have_written(session, was_refused, status):
    session.configure('[agents]\nlinks = "haiku"')
    child, call = session.subagent("a1", "links"), session.write_call()
    child.respond(WEAK, call)
    (deny if was_refused else answer)(child, call)
    assert audit(session)[0] == status


def test_a_transcript_under_another_name(session):
    session.respond(WEAK, text("a"))
    renamed = session.path.rename(session.root / "saved")
    assert audit(session, str(renamed))[0] == 3


@pytest.mark.parametrize("witness", ["transcript", "auto"])
@pytest.mark.parametrize(("retries", "status"), [("0", 3), ("1", 0)])
@pytest.mark.parametrize("prompt", ["write", "DELEGATE"])
def test_it_agrees_with_run(job, witness, retries, status, prompt):
    work = in_turn(job.writing(model=WEAK), then=job.write_draft)
    job.script = job.delegating(work)
    done = job.run(prompt, "--model", FLOOR, options=("--witness", witness, "--retries", retries, "--retry-wait", "0"))
    assert done.returncode == status
    assert not any(each["files"] for each in only_session(job, status)["downgrades"])


def test_a_plain_resume_and_a_compaction_are_no_rewind(job):
    job.script = in_turn(Answer([tool("Read", file_path="a"), tool("Read", file_path="b")], WEAK))
    for prompt in (["go"], ["more", "--continue"], ["/compact", "--continue"], ["more", "--continue"]):
        job.call(job.claude(*prompt, "--model", FLOOR))
    assert only_session(job, 3)["discarded"] == {}


@pytest.mark.parametrize(("prompt", "status"), [("/draft", 3), ("go", 0)])
def test_only_the_answer_of_a_prompt_that_forks_is_held_to_the_main_floor(job, prompt, status):
    job.put("model-floor.toml", '[agents]\nlinks = "haiku"')
    job.put(".claude/agents/links.md", "---\nname: links\ndescription: d\nmodel: haiku\n---\nCheck.\n")
    job.forking_skill("agent: links\n")
    main = in_turn(Answer([tool("Skill", skill="draft")]))
    job.script = lambda request: Answer([text("fine")]) if "haiku" in request.model else main(request)
    job.call(job.claude(prompt, "--model", FLOOR, "--allowedTools", "Skill"))
    assert any("haiku" in model for model in only_session(job, status)["responses"])


@pytest.mark.parametrize("size", [10, 300_000])
@pytest.mark.parametrize(
    ("end", "status"),
    [(deny, 0), (answer, 3), (lambda *call: answer(*call, "Exit code 1", True), 3), (lambda *_: None, 3)],
)
def test_a_rewind_sets_a_weak_turn_aside_unless_its_call_may_have_run(session, end, status, size):
    session.prompt("x" * size)
    before, call = session.leaf, tool("Bash", command="make")
    session.respond(WEAK, text("a"), call)
    end(session, call)
    go_on_from(session, before)
    found = only_session(session, status)
    assert found["discarded"] == ({} if status else {"claude-haiku-4-5": 1})
    assert [each["other_calls"] for each in found["downgrades"]] == ([{"Bash": 1}] if status else [])


def test_a_weak_turn_counts_until_another_takes_its_place_and_again_if_it_is_taken_up(session):
    session.prompt()
    before = session.leaf
    session.respond(WEAK, text("a"))
    weak, session.leaf = session.leaf, before
    session.prompt("again")
    assert audit(session)[0] == 3
    session.respond(FLOOR, text("b"))
    assert audit(session)[0] == 0
    go_on_from(session, weak)
    assert audit(session)[0] == 3


def test_parallel_results_are_no_rewind(session):
    first, second = tool("Read"), tool("Read")
    session.respond(FLOOR, first, response_id="m")
    early = session.leaf
    session.respond(FLOOR, {"type": "fallback", "to": {"model": WEAK}}, second, response_id="m")
    answer(session, second)
    session.leaf = early
    answer(session, first)
    go_on_from(session, session.leaf)
    assert audit(session)[0] == 3


def test_a_rewound_response_does_not_hide_the_next_with_its_id(session):
    session.prompt()
    before = session.leaf
    for _ in range(2):
        session.leaf = before
        session.prompt()
        session.respond(WEAK, text("a"), response_id="same")
    go_on_from(session, session.leaf)
    assert audit(session)[0] == 3


@pytest.mark.parametrize(("is_rewound", "acts", "status"), [(False, False, 3), (True, False, 0), (True, True, 3)])
def test_a_subagent_goes_with_the_turn_that_started_it(session, is_rewound, acts, status):
    session.prompt()
    before, call = session.leaf, delegate(session)
    session.subagent("a1", "worker").respond(WEAK, session.write_call() if acts else text("a"))
    answer(session, call, toolUseResult={"agentId": "a1"})
    go_on_from(session, before if is_rewound else session.leaf)
    assert audit(session)[0] == status


@pytest.mark.parametrize(
    ("started_on", "agent", "shown", "status"),
    [
        (WEAK, "worker", None, 3),
        (WEAK, "links", None, 4),
        (FLOOR, "worker", None, 4),
        (None, "worker", None, 4),
        (FLOOR, "worker", FLOOR, 0),
        (FLOOR, "worker", WEAK, 3),
        (WEAK, "links", WEAK, 0),
    ],
)
def test_a_subagent_with_no_transcript(session, started_on, agent, shown, status):
    session.configure('[agents]\nlinks = "haiku"')
    call = delegate(session, agent)
    if shown:
        copy = {"type": "assistant", "uuid": "u", "message": {"id": "m", "model": shown, "content": [text("a")]}}
        data = {"type": "agent_progress", "agentId": "a1", "message": copy}
        session.append(session.line("progress", data=data, parentToolUseID=call["id"]))
    answer(session, call, "x" * 300_000, toolUseResult={"agentId": "a1", "resolvedModel": started_on})
    assert audit(session)[0] == status


def test_a_rewound_subagent_with_no_transcript_may_have_acted(session):
    session.prompt()
    before = session.leaf
    answer(session, delegate(session), toolUseResult={"agentId": "a1", "resolvedModel": WEAK})
    go_on_from(session, before)
    assert audit(session)[0] == 4


@pytest.mark.parametrize(("second_line", "count"), [("one", 1), ("two", 2), (None, 2)])
def test_copies_share_both_ids(session, second_line, count):
    session.respond(WEAK, text("a"), response_id="m", uuid=second_line and "one")
    Session(session.root).respond(WEAK, text("a"), response_id="m", uuid=second_line)
    assert [each["verdict"] for each in audit(session)[1]["sessions"]] == ["below_floor"] * count


@pytest.mark.parametrize("size", [10, 300_000])
def test_records_that_share_a_line_are_all_read(session, size):
    session.prompt("x" * size + "\ud83d")
    session.respond(WEAK, text("a"))
    session.prompt("x" * size)
    session.path.write_text(session.path.read_text().replace("\n", "") + "\n")
    assert only_session(session, 3)["damage"] == []


def test_a_handover_before_any_output(session):
    session.respond(WEAK, {"type": "fallback", "from": {"model": FLOOR}, "to": {"model": WEAK}}, text("a"))
    (downgrade,) = only_session(session, 3)["downgrades"]
    assert (downgrade["before"], downgrade["cause"]) == (FLOOR, "api_handover")


def test_an_advisor_is_named_but_not_judged(session):
    usage = {"iterations": [{"type": "advisor_message", "model": WEAK}]}
    session.append(session.line("assistant", message={"id": "m", "model": FLOOR, "usage": usage}))
    assert only_session(session, 0)["advisors"] == [WEAK]
    assert WEAK in session.guard("audit").stdout


def test_a_response_with_no_model_is_not_damage(session):
    session.respond(None, text("a"))
    found = only_session(session, 4)
    assert ("which model" in found["reason"], found["damage"]) == (True, [])


def test_the_effort_floor(session):
    session.respond(FLOOR, text("a"), effort="high", response_id="same")
    assert audit(session, "--effort", "high")[0] == 0
    session.respond(FLOOR, text("a"), effort="low", response_id="same")
    assert audit(session)[0] == 0
    (downgrade,) = only_session(session, 3, "--effort", "high")["downgrades"]
    assert (downgrade["effort"], "--effort high" in downgrade["reason"]) == ("low", True)


@pytest.mark.parametrize(("verdict", "status"), [("below_floor", 3), ("unverified", 4)])
@pytest.mark.parametrize("form", ["API Error: 403 %s", 'API Error: {"error":{"message":"%s"}}'])
def test_a_halt_by_the_relay_stands_until_a_response_follows(session, verdict, status, form):
    session.respond("<synthetic>", text(form % f"model-floor: {verdict}: the reason"), isApiErrorMessage=True)
    assert only_session(session, status)["reason"] == "the reason"
    go_on_from(session, session.leaf)
    assert audit(session)[0] == 0


@pytest.mark.parametrize(("start", "status"), [("", 4), ("PreToolUse:Bash hook error: ", 4), ("Exit code 1\n", 0)])
def test_a_gate_that_failed_but_not_a_command_that_quotes_one(session, start, status):
    session.respond(FLOOR, call := tool("Bash"))
    answer(session, call, start + "model-floor: halted: the gate failed: no proof", True)
    assert audit(session)[0] == status


def test_it_loads_no_slow_library(tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "guard", "audit", "--floor", FLOOR, "."]
    done = subprocess.run(words, cwd=tmp_path, env={}, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert loaded & {"msgspec", "structlog", "pydantic", "rich", "tenacity"} == {"msgspec"}
