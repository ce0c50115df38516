import hashlib
import signal
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from guard.drill.scripted_api import text, tool
from tests.support.records import FLOOR, WEAK
from tests.support.session import Session, finish, halted, refused, wait_until

HANDOVER = {"type": "fallback", "from": {"model": FLOOR}, "to": {"model": WEAK}}


def test_a_call_by_an_approved_model_gets_no_decision_and_is_journalled(session):
    call = tool("mcp__cms__file", title="é", body="text")
    session.begin().respond(FLOOR, call)
    done = session.gate(call)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    expected = hashlib.sha256(b'{"body":"text","title":"\\u00e9"}').hexdigest()
    assert [(each["model"], each["input_sha256"]) for each in session.journal("call")] == [(FLOOR, expected)]


def test_a_tool_that_only_reads_is_skipped(session):
    assert session.gate(tool("Read", file_path="x")).returncode == 0


@pytest.mark.parametrize("name", ["Write", "Bash", "Skill", "Agent", "mcp__a__b", "NewTool"])
def test_any_other_tool_of_a_weak_model_halts(session, name):
    call = tool(name)
    session.begin().respond(WEAK, call)
    assert halted(session.gate(call, model=FLOOR))
    assert session.verdicts() == ["below_floor"]


def test_the_gate_waits_for_a_response_that_is_still_streaming(session):
    session.configure(deadline="1m")
    call = session.begin().write_call()
    process = session.spawn(session.call_payload(call))
    time.sleep(1.5)
    assert process.poll() is None
    session.respond(FLOOR, call)
    assert finish(process).returncode == 0


def test_the_deadline_halts_as_unverified(session):
    assert halted(session.begin().gate(session.write_call()))
    assert session.verdicts() == ["unverified"]
    assert halted(session.act())


def test_a_missing_transcript_halts(session):
    done = session.gate(session.write_call())
    assert (halted(done), "no transcript" in done.stderr) == (True, True)


def waiting_gate(session):
    """The switch is on record once the gate has read the transcript."""
    session.configure(deadline="1h")
    for model in (FLOOR, "claude-fable-5"):
        (session if session.prompt_id else session.begin()).respond(model, text("first"))
    process = session.spawn(session.call_payload(session.write_call()))
    wait_until(lambda: session.journal("switch"))
    return process


def test_a_cancelled_call_is_no_error_and_no_halt(session):
    process = waiting_gate(session)
    process.send_signal(signal.SIGTERM)
    assert finish(process).returncode == 2
    assert session.act().returncode == 0
    assert not session.journal("error")


@pytest.mark.parametrize("blocks", [[text("no call")], [tool("Read")]])
def test_an_earlier_weak_response_of_the_run_stops_a_strong_call(session, blocks):
    session.begin().respond(WEAK, *blocks)
    assert halted(session.act())


def test_a_handover_gives_the_rest_of_the_response_to_the_second_model(session):
    call = session.begin().write_call()
    session.respond(FLOOR, text("a"), HANDOVER, call)
    assert halted(session.gate(call))
    assert [(each["source"], each["cause"]) for each in session.journal("switch")] == [("auto", "api_handover")]


def test_a_handover_that_only_the_usage_shows_is_judged(session):
    call = session.begin().write_call()
    usage = {"iterations": [{"type": "message", "model": FLOOR}, {"type": "fallback_message", "model": WEAK}]}
    session.append(session.line("assistant", message={"id": "m", "model": FLOOR, "content": [call], "usage": usage}))
    assert halted(session.gate(call))


@pytest.mark.parametrize("announced", [True, False])
def test_turns_from_before_the_run_are_noted_but_do_not_count(session, announced):
    session.prompt("earlier")
    session.respond(WEAK, text("hello"))
    session.begin() if announced else session.prompt("now")
    assert session.act().returncode == 0
    session.stop()
    assert [(seal["verdict"], seal["earlier_below_floor"]) for seal in session.sidecar("seal")] == [
        ("approved", {WEAK: 1})
    ]


@pytest.mark.parametrize(("model", "status"), [(FLOOR, 0), (WEAK, 2)])
def test_a_deferred_call_is_judged_however_old(session, model, status):
    call = session.write_call()
    session.prompt("earlier")
    session.respond(model, call)
    session.begin().respond(FLOOR, text("later"))
    done = session.gate(call)
    assert (done.returncode, "below the floor" in done.stderr) == (status, bool(status))


def test_a_halt_for_a_deferred_call_holds_for_later_prompts(session):
    call = session.write_call()
    session.prompt("earlier")
    session.respond(WEAK, call)
    session.hook("SessionStart", source="resume")
    assert halted(session.gate(call))
    assert halted(session.begin().act())


def test_a_reused_id_approves_one_call_only(session):
    call = session.begin().write_call() | {"id": "call_0"}
    session.respond(FLOOR, call)
    assert session.gate(call).returncode == 0
    assert halted(session.gate(call))


@pytest.mark.parametrize("earlier", ["answered", "another tool", "dangling in history"])
def test_an_older_occurrence_of_an_id_proves_nothing(session, earlier):
    old = (tool("Bash") if earlier == "another tool" else session.write_call(content="old")) | {"id": "call_0"}
    if earlier != "dangling in history":
        session.begin()
    session.respond(FLOOR, old)
    if earlier == "answered":
        session.result(old)
    if earlier == "dangling in history":
        session.begin()
    assert halted(session.gate(session.write_call(content="new") | {"id": "call_0"}))


def test_an_input_that_the_client_tidied_still_matches(session):
    session.configure(deadline="1m")
    call = tool("Edit", file_path="draft.md", old_string="a", new_string="b ")
    session.begin().respond(FLOOR, call)
    tidied = {"file_path": str(session.work / "draft.md"), "old_string": "a", "new_string": "b", "replace_all": False}
    assert session.gate(call | {"input": tidied}).returncode == 0


@pytest.mark.parametrize("folder", ["subagents", "subagents/workflows/wf_1"])
def test_a_weak_subagent_stops_its_parent(session, folder):
    session.begin().subagent("a1", "general-purpose", folder).respond(WEAK, text("report"))
    assert halted(session.act())


def test_a_cheaper_agent_may_read_and_use_what_it_is_granted(session):
    session.configure('[agents]\ntester = { floor = "haiku", tools = ["Bash"] }')
    child = session.begin().subagent("a1", "tester")
    shell, write = tool("Bash", command="make"), session.write_call()
    child.respond(WEAK, shell, write)
    assert session.gate(shell, agent_id="a1", agent_type="tester").returncode == 0
    assert refused(session.gate(write, agent_id="a1", agent_type="tester"))
    assert session.act().returncode == 0
    assert not session.switches()


def test_the_main_conversation_does_not_get_an_agents_floor(session):
    session.configure('[agents]\ntester = { floor = "haiku", tools = ["Bash"] }')
    call = tool("Bash")
    session.begin().respond(WEAK, call)
    assert halted(session.gate(call, agent_type="tester"))


def test_a_forked_subagent_does_not_count_its_parents_response_again(session):
    session.begin().respond(FLOOR, text("fork"), response_id="shared")
    session.subagent("a1", "fork").respond(FLOOR, text("fork"), response_id="shared")
    session.stop()
    assert session.journal("usage")[0]["responses"] == {FLOOR: 2}


@pytest.mark.parametrize("agent_id", ["hook-agent-1", "a-summariser"])
def test_a_call_that_no_transcript_will_hold_is_refused_without_a_halt(session, agent_id):
    assert refused(session.begin().gate(tool("Bash"), agent_id=agent_id))
    assert session.act().returncode == 0


def test_an_agent_asked_for_on_a_weak_family_is_refused_without_a_halt(session):
    assert refused(session.begin().gate(tool("Agent", model="haiku")))
    assert session.act().returncode == 0


@pytest.mark.parametrize("path", ["draft.md.models.jsonl", "X.Models.JSONL", "model-floor.toml", "../state/x", "link"])
def test_file_tools_cannot_write_the_guards_files(session, path):
    (session.work / "link").symlink_to(session.policy)
    assert refused(session.begin().act(name=path))


def test_the_transcript_is_found_after_it_has_moved(session):
    session.begin().act()
    stale, session.path = session.path, session.path.parent.with_name("worktree") / session.path.name
    session.path.parent.mkdir()
    stale.rename(session.path)
    call = session.write_call()
    session.respond(FLOOR, call)
    assert session.gate(call, transcript_path=str(stale)).returncode == 0


def test_unknown_lines_and_half_an_emoji_do_no_harm(session):
    session.begin().append('{"type":"new","message":7}\n\n')
    session.result({"id": "x"}, "cut \ud83d")
    assert session.act(content="text").returncode == 0


@pytest.mark.parametrize("line", ['{"type":"assistant","mess\n', "[]\n", '{"type":"assistant","message":{"id":"m"}}\n'])
def test_a_damaged_line_halts(session, line):
    session.begin().append(line)
    assert halted(session.act())
    assert session.verdicts() == ["unverified"]


def test_the_client_may_retract_its_latest_response_but_nothing_older(session):
    session.begin().act()
    before = session.path.read_bytes()
    session.act()
    session.path.write_bytes(before)
    assert session.act().returncode == 0
    session.path.write_bytes(before[: before.index(b"\n") + 1])
    assert halted(session.act())


def test_a_halted_conversation_goes_on_only_once_it_is_rewound(session):
    session.begin()
    before_the_weak_response = session.leaf
    assert halted(session.act(WEAK))
    done = session.begin().act()
    assert (halted(done), "Rewind" in done.stderr) == (True, True)
    session.leaf = before_the_weak_response
    assert session.begin().act().returncode == 0


def test_observe_mode_neither_waits_nor_stops_but_records(session):
    session.configure('mode = "observe"', deadline="1h")
    assert session.begin().gate(session.write_call()).returncode == 0
    assert session.act(WEAK).returncode == 0
    session.stop(WEAK)
    assert (session.verdicts(), session.journal("halt")) == (["below_floor"], [])
    assert [record["model"] for record in session.journal("call")] == [WEAK]


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.floats(0, 1))
def test_a_transcript_cut_at_any_byte_never_approves_a_weak_call(tmp_path_factory, share):
    session = Session(tmp_path_factory.mktemp("cut"))
    session.configure(deadline="50ms")
    strong, weak = session.write_call() | {"id": "call_0"}, session.write_call(content="weak") | {"id": "call_0"}
    session.begin().respond(FLOOR, strong)
    session.result(strong)
    session.respond(FLOOR, text("a"), HANDOVER, weak)
    whole = session.path.read_bytes()
    session.path.write_bytes(whole[: round(share * len(whole))])
    assert halted(session.gate(weak))


def test_a_rewind_does_not_clear_the_subagent_that_went_weak(session):
    child = session.begin().subagent("a1", "worker")
    child.respond(WEAK, text("weak"))
    assert halted(session.act())
    session.leaf = None
    assert session.begin().act().returncode == 0
    child.respond(FLOOR, text("as I said"))
    assert halted(session.act())


def test_a_refusal_names_no_account(session):
    arn = "arn:aws:bedrock:us-east-2:123456789012:application-inference-profile/prod"
    session.configure(f'[names]\n"{arn}" = "{FLOOR}"', floor=arn)
    assert refused(session.begin().gate(tool("Agent", model="haiku")))
    assert "123456789012" not in str(session.sidecar("denial"))


def test_the_gate_stops_waiting_when_the_client_is_gone(session):
    process = waiting_gate(session)
    session.client.kill()
    assert (finish(process).returncode, len(session.journal("start"))) == (2, 1)


def test_a_halt_for_an_unknown_name_ends_once_the_name_is_mapped(session):
    assert halted(session.begin().act("prod"))
    session.configure(f'[names]\nprod = "{FLOOR}"')
    assert session.begin().act("prod").returncode == 0


def test_a_call_by_a_tools_other_name_goes_through(session):
    call = tool("Task", description="d", prompt="p")
    session.begin().respond(FLOOR, call)
    assert session.gate(call | {"name": "Agent"}).returncode == 0


def test_a_remote_agent_is_refused_without_a_halt(session):
    assert refused(session.begin().gate(tool("Agent", prompt="p", isolation="remote")))
    assert session.act().returncode == 0


def test_a_response_that_names_no_model_is_said_to_be_that(session):
    call = session.begin().write_call()
    session.append(session.line("assistant", message={"id": "m", "content": [call]}))
    done = session.gate(call)
    assert (halted(done), "does not say which model" in done.stderr) == (True, True)


def test_a_halt_holds_on_a_runner_that_kept_only_the_clients_folder(session):
    assert halted(session.begin().act(WEAK))
    later = Session(session.root, state=session.root / "other-state")
    later.id, later.path, later.leaf = session.id, session.path, session.leaf
    assert halted(later.begin().act())


def test_a_subagent_may_act_where_a_gateway_gives_every_response_one_id(session):
    start, write = tool("Agent", prompt="p"), session.write_call()
    session.begin().respond(FLOOR, start, response_id="always")
    assert session.gate(start).returncode == 0
    session.subagent("a1", "worker").respond(FLOOR, write, response_id="always")
    assert session.gate(write, agent_id="a1", agent_type="worker").returncode == 0


def test_a_forked_subagents_copy_of_its_parents_call_admits_no_call(session):
    start, write = tool("Agent", prompt="p"), session.write_call()
    session.begin().respond(FLOOR, write, start, response_id="shared")
    session.subagent("a1", "fork").respond(FLOOR, write, start, response_id="shared")
    assert session.gate(write).returncode == 0
    assert halted(session.gate(write, agent_id="a1", agent_type="fork"))


@pytest.mark.parametrize("ending", ["approved", "weak response", "deadline"])
def test_a_call_that_waits_into_the_next_prompt_is_judged_in_its_run(session, ending):
    session.configure(deadline="4s" if ending == "deadline" else "1m")
    child, call = session.begin().subagent("a1", "worker"), session.write_call()
    for model in (FLOOR, "claude-fable-5"):
        child.respond(model, text("first"))
    process = session.spawn(session.call_payload(call, agent_id="a1", agent_type="worker"))
    wait_until(lambda: session.journal("switch"))
    session.begin()
    if ending == "weak response":
        session.respond(WEAK, text("weak"))
    if ending != "deadline":
        child.respond(FLOOR, call)
    done = finish(process)
    assert (done.returncode == 0, halted(done)) == (ending == "approved", ending != "approved")
    assert ("gate_deadline" in done.stderr) == (ending == "deadline")
