import os
import shutil
import signal
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from guard.drill.scripted_api import ScriptedApi, text, tool
from guard.hooks.boundary import SILENCE
from tests.support.records import FLOOR, WEAK
from tests.support.session import finish, halted, refused, wait_until


def test_hooks_that_end_a_session_together_do_not_trip_over_each_other(session):
    for _ in range(5):
        session.begin().act()
        session.stop()
        hooks = [session.spawn(session.payload("SessionEnd")) for _ in range(8)]
        assert [finish(hook).stderr for hook in hooks] == [""] * 8
    assert (session.journal("error"), session.verdicts()) == ([], ["approved"] * 5)
    assert not list(session.state.glob("locks/*"))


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


def test_a_client_that_is_killed_gets_a_seal_and_leaves_no_process(session):
    session.begin().act()
    assert len(session.guard_processes()) == 1
    session.client.kill()
    wait_until(lambda: not session.guard_processes())
    assert (session.verdicts(), session.verify()["verdict"]) == (["failed"], "failed")


def test_hooks_that_start_together_share_one_guard_process(session):
    hooks = [session.spawn(session.payload("SessionStart", source="startup")) for _ in range(8)]
    assert ([finish(hook).stderr for hook in hooks], len(session.guard_processes())) == ([""] * 8, 1)


def test_a_payload_with_no_client_is_answered_and_leaves_no_process_for_long(session):
    del session.env["CLAUDE_PID"]
    assert (refused(session.switch(WEAK)), session.switch("claude-fable-5").returncode) == (True, 0)
    wait_until(lambda: not session.guard_processes())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_after_the_guard_process_dies_nothing_passes_until_the_next_prompt(session, number):
    session.begin().act()
    os.kill(*session.guard_processes(), number)
    wait_until(lambda: not session.guard_processes())
    assert (session.switch("claude-fable-5").returncode, halted(session.act(content="more"))) == (2, True)
    assert (session.stop().returncode, session.guard("verify", "draft.md").returncode) == (0, 4)
    assert session.begin().act(content="again").returncode == 0


def test_a_guard_process_that_is_stuck_blocks_a_switch_before_the_clients_timeout(session):
    session.begin()
    (pid,) = session.guard_processes()
    os.kill(pid, signal.SIGSTOP)
    try:
        done = session.switch("claude-fable-5")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (done.returncode, "deadline passed" in done.stderr) == (2, True)


def test_a_gate_outwaits_the_stubs_patience_while_the_guard_is_at_work(session):
    session.configure(deadline="5m")
    call = session.begin().write_call()
    process = session.spawn(session.call_payload(call))
    time.sleep(SILENCE + 3)
    session.respond(FLOOR, call)
    assert finish(process).returncode == 0


def test_a_socket_folder_that_others_can_reach_is_not_used(session, short_folder):
    session.env["TMPDIR"] = short_folder
    os.mkdir(f"{short_folder}/model-floor-{os.getuid()}", 0o755)
    done = session.switch("claude-fable-5")
    assert (done.returncode, "open to other users" in done.stderr) == (2, True)


def test_the_socket_comes_back_when_the_temporary_folder_is_cleaned(session, short_folder):
    session.env["TMPDIR"] = short_folder
    session.begin()
    shutil.rmtree(f"{short_folder}/model-floor-{os.getuid()}")
    wait_until(lambda: list(Path(short_folder).glob("*/*")))
    assert (session.act().returncode, len(session.guard_processes())) == (0, 1)


@pytest.fixture
def short_folder():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield folder


def test_a_compaction_does_not_make_up_for_a_guard_process_that_died(session):
    session.begin().act()
    os.kill(*session.guard_processes(), signal.SIGKILL)
    wait_until(lambda: not session.guard_processes())
    session.hook("SessionStart", source="compact")
    assert halted(session.act())


def test_a_failure_between_hooks_does_not_lose_the_response_that_was_being_read(session):
    build = tool("Bash", command="make", run_in_background=True)
    session.begin().respond(FLOOR, build)
    session.gate(build)
    session.result(build)
    (journal,) = session.state.glob("journal/*/*.jsonl")
    journal.rename(journal.with_suffix(".aside"))
    journal.mkdir()
    session.respond(WEAK, text("weak"))
    time.sleep(1.5)  # for the guard to read it unasked
    journal.rmdir()
    assert halted(session.act())


def test_a_gateway_may_give_every_response_one_id(session):
    session.put("draft.md", "old")
    for _ in range(2):
        session.begin().respond(FLOOR, text("done"), response_id="always")
        session.hook("Stop", last_assistant_message="done")
    assert session.verdicts() == ["approved", "approved"]


@pytest.fixture
def behind_litellm(session):
    with closing(ScriptedApi(None)) as gateway:
        gateway.pages["/health/liveliness"] = "I'm alive!"
        session.env["ANTHROPIC_BASE_URL"] = gateway.url
        yield


def test_trust_in_a_gateway_can_be_taken_back_in_mid_session(session, behind_litellm):
    for trusted in ("true", "false"):
        session.configure(f"trust_gateway = {trusted}")
        session.begin().act(content=trusted)
        session.stop()
    assert (session.verdicts()[0], session.verdicts()[-1]) == ("approved", "unverified")


def test_a_start_that_cannot_be_recorded_does_not_skip_the_look_for_litellm(session, behind_litellm):
    blocked = session.put("../state/journal/blog", "a file in the folder's place")
    session.begin()
    blocked.unlink()
    assert halted(session.act())
