import json
import os
from collections import Counter

import pytest

from guard.drill.scripted_api import text
from guard.policy.rules import Policy
from guard.review import audit as auditing
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK
from tests.support.session import Session


def audit(where, *options):
    done = where.guard("audit", "--floor", FLOOR, "--json", *options)
    return done.returncode, json.loads(done.stdout)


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
    job.run("write", "--model", FLOOR)
    said = job.guard("audit", "--floor", FLOOR).stdout
    assert all(fact in said for fact in ("claude-opus-5 to claude-opus-4-8", "safeguard refusal", "1 of 1 session"))
    assert "wrote" not in said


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


def test_several_processes_and_passes_give_the_same_totals(session, monkeypatch):
    for number in range(6):
        other = Session(session.root)
        for response in range(number * 10, number * 10 + 20):
            other.respond(FLOOR, text("a"), response_id=f"msg_{response}")
    monkeypatch.setattr(auditing, "_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(auditing, "_IDS_AT_ONCE", 25)
    policy, sizes = Policy(floor=[FLOOR]), auditing.find_transcripts([str(session.path.parent)], None)
    sessions = auditing.judge_sessions(list(auditing.read_transcripts(sizes, policy, None)), policy)
    assert sum(each.responses[FLOOR] for each in sessions) == 70


@pytest.mark.parametrize(("was_refused", "status"), [(True, 0), (False, 3)])
def test_a_cheaper_agent_may_not_have_written(session, was_refused, status):
    session.configure('[agents]\nlinks = "haiku"')
    child, call = session.subagent("a1", "links"), session.write_call()
    child.respond(WEAK, call)
    child.result(call, is_error=was_refused)
    assert audit(session)[0] == status


def test_a_transcript_under_another_name(session):
    session.respond(WEAK, text("a"))
    renamed = session.path.rename(session.root / "saved")
    assert audit(session, str(renamed))[0] == 3
