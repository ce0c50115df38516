import json

import pytest

from guard.drill.scripted_api import text
from tests.support.records import FLOOR, WEAK
from tests.support.session import finish, refused

POST = "PostModelSwitch"


def test_a_switch_within_the_floor_gets_no_decision(session):
    done = session.switch("claude-fable-5", unheard_of={"a": 1})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("fields", [{"to_model": WEAK}, {"to_model": WEAK, "reason": "user_request"}])
def test_the_barest_published_payload_is_refused_for_its_model(session, fields):
    done = session.send(json.dumps({"hook_event_name": "PreModelSwitch"} | fields))
    assert refused(done)
    assert "below the floor" in done.stderr


def test_one_request_that_fires_twice_is_one_denial_with_no_cost(session):
    for model in (WEAK, "claude-sonnet-5"):
        assert refused(session.switch(model, requested_model="haiku", estimated_cache_write_usd=1.5))
    assert [record["event"] for record in session.sidecar()] == ["denial"]
    session.switch(WEAK, requested_model="haiku")
    assert len(session.journal("denial")) == 2


def test_the_cost_limit_refuses_what_is_over_it_or_unknown(session):
    session.configure("[cost]\nmax_switch_usd = 0.5")
    assert session.switch("claude-fable-5", estimated_cache_write_usd=0.5).returncode == 0
    assert refused(session.switch("claude-fable-5", estimated_cache_write_usd=0.51))
    assert refused(session.switch("claude-fable-5"))


def test_over_the_limit_it_may_ask_but_never_for_a_weak_model(session):
    session.configure('[cost]\nmax_switch_usd = 0.5\nover_limit = "ask"')
    asked = json.loads(session.switch("claude-fable-5", estimated_cache_write_usd=2).stdout)
    assert asked["hookSpecificOutput"]["permissionDecision"] == "ask"
    assert refused(session.switch(WEAK, estimated_cache_write_usd=2))


def test_an_edit_of_the_policy_counts_on_the_next_call(session):
    assert session.switch("claude-opus-5-5").returncode == 0
    session.configure(floor="claude-opus-6")
    assert refused(session.switch("claude-opus-5-5"))


def test_a_hook_takes_no_policy_from_variables_or_the_folder(session):
    session.env |= {"MODEL_FLOOR_FLOOR": "haiku", "MODEL_FLOOR_MODE": "observe"}
    assert refused(session.switch(WEAK))
    session.command = session.command[:2]
    assert "no floor is set" in session.switch(FLOOR).stderr


def test_observe_mode_lets_a_weak_switch_through(session):
    session.configure('mode = "observe"')
    assert session.switch(WEAK).returncode == 0
    assert not session.journal("denial")


def test_the_recorder_tells_the_agent_of_a_fallback_only(session):
    assert "stop" in session.switch(WEAK, POST, source="auto").stdout
    assert session.switch("claude-fable-5", POST).stdout == ""
    assert session.switches() == [("auto", "below"), ("command", "met")]


def test_a_change_of_spelling_is_no_switch(session):
    session.switch(FLOOR, POST, source="resume", from_model="claude-opus-5[1m]")
    assert not session.switches()


def test_a_failing_recorder_reports_and_counts_but_does_not_block(session):
    done = session.hook(POST)
    assert (done.returncode, "to_model" in done.stderr) == (0, True)
    assert [record["component"] for record in session.journal("error")] == ["recorder"]


@pytest.mark.parametrize("hook_first", [True, False])
def test_a_fallback_that_both_hook_and_transcript_show_counts_once(session, hook_first):
    session.begin()

    def hook():
        session.switch("claude-fable-5", POST, source="auto", estimated_cache_write_usd=0.25)

    def transcript():
        cause = {"subtype": "model_refusal_fallback", "originalModel": FLOOR, "fallbackModel": "claude-fable-5"}
        session.append(session.line("system", **cause))
        session.act("claude-fable-5")

    for step in (hook, transcript) if hook_first else (transcript, hook):
        step()
    shown = json.loads(session.guard("show", "--last", "--format", "json").stdout)
    assert [(each["source"], each["cause"], each["cache_write_usd"]) for each in shown["timeline"]] == [
        ("auto", "refusal", 0.25)
    ]
    assert shown["cache_write_usd"] == 0.25


def test_an_allowed_switch_is_not_silent_when_the_recorder_was_lost(session):
    session.begin().act()
    session.switch("claude-fable-5")
    session.act("claude-fable-5")
    assert session.switches() == [("command", "met")]


def test_a_swap_counts_once_and_the_way_back_not_at_all(session):
    session.begin()
    for model in (FLOOR, "claude-opus-5-5", "claude-opus-5-5", FLOOR):
        session.respond(model, text("thinking"))
    session.stop()
    assert session.switches() == [("silent", "met")]


def test_hooks_that_append_at_once_lose_and_mix_nothing(session):
    models = [f"claude-opus-5-{minor}" for minor in range(1, 17)]
    payloads = [session.payload(POST, from_model=FLOOR, to_model=model, session_id=model[-1]) for model in models]
    assert {finish(process).returncode for process in list(map(session.spawn, payloads))} == {0}
    for records in (session.journal("switch"), session.sidecar("switch")):
        assert sorted(record["to"] for record in records) == sorted(models)


def test_records_hold_no_account_id(session):
    arn = "arn:aws:bedrock:us-east-2:123456789012:application-inference-profile/"
    session.configure(f'[names]\n"{arn}prod" = "claude-fable-5"')
    session.switch(arn + "prod", POST)
    assert f'"{arn}other" = ' in session.switch(arn + "other").stderr
    assert session.sidecar("switch")[0]["to"] == "claude-fable-5"
    assert "123456789012" not in json.dumps(session.sidecar())
