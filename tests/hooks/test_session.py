import subprocess
import time

import pytest

from guard.base.files import is_locked
from guard.drill.scripted_api import text
from guard.evidence.ledger import Ledger
from guard.evidence.seal import seal
from guard.policy.rules import Policy
from tests.support.records import FLOOR
from tests.support.session import finish, halted, wait_until


def test_hooks_that_end_a_session_together_do_not_trip_over_each_other(session):
    for _ in range(5):
        session.begin().act()
        session.stop()
        hooks = [session.spawn(session.payload("SessionEnd")) for _ in range(8)]
        assert [finish(hook).stderr for hook in hooks] == [""] * 8
    assert (session.journal("error"), session.verdicts()) == ([], ["approved"] * 5)
    assert not list(session.state.glob("active/*/"))


@pytest.mark.parametrize("whose", ["main", "subagent"])
def test_a_prompt_whose_transcript_is_gone_is_not_approved_but_the_next_may_be(session, whose):
    child = session.begin().subagent("a1", "worker")
    session.act()
    (session if whose == "main" else child).path.unlink()
    session.hook("Stop")
    assert session.verify()["verdict"] == "unverified"
    session.begin().act(content="again")
    session.stop()
    assert session.verdicts() == ["unverified", "approved"]


def test_a_subagents_answer_may_be_slow_to_reach_the_disk(session):
    session.configure(deadline="1m")
    child = session.begin().subagent("a1", "worker")
    hook = session.spawn(session.payload("SubagentStop", agent_id="a1", last_assistant_message="report"))
    time.sleep(12)
    child.respond(FLOOR, text("report"))
    finish(hook)
    assert session.act().returncode == 0


def test_a_parent_does_not_act_on_an_answer_that_never_reached_the_disk(session):
    session.begin().subagent("a1", "worker")
    session.hook("SubagentStop", agent_id="a1", last_assistant_message="report")
    assert halted(session.act())
    assert session.verdicts() == ["unverified"]


def test_a_seal_after_the_clients_death_amends_the_death(session):
    with subprocess.Popen(["sleep", "600"]) as client:
        session.env["CLAUDE_PID"] = str(client.pid)
        session.begin().act()
        client.kill()
    (start,) = session.journal("start")
    wait_until(lambda: not is_locked(f"{session.state}/locks/{start['lock']}"))
    with Ledger.open(str(next(session.state.glob("active/*/")))) as ledger:
        seal(ledger, Policy(floor=[FLOOR]))
    assert [each["amends"] for each in session.journal("seal")] == ["unverified"]
