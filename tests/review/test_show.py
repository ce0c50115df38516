import json
import shutil

import pytest

from guard.drill.scripted_api import tool
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK


def test_one_screen_tells_a_halted_run(job):
    job.script = in_turn(job.writing("notes.md"), then=job.once_switched(job.refusing(FLOOR)))
    job.run("write", "--model", FLOOR)
    screens = {job.guard("show", *which).stdout for which in (["--last"], ["--run", job.journal()[0]["run_id"]])}
    (screen,) = screens
    assert max(map(len, screen.splitlines())) <= 80
    assert len(screen.splitlines()) <= 24
    for fact in (
        "below_floor",
        "claude-opus-5 to claude-opus-4-8 (auto: refusal)",
        "Write notes.md by claude-opus-5",
        "Cache     $",
    ):
        assert fact in screen


def test_an_artifact_is_shown_from_its_sidecar_alone(session):
    session.begin().act()
    session.stop()
    assert f"Write draft.md by {FLOOR}" in session.guard("show", "draft.md").stdout
    shutil.rmtree(session.state)
    session.put("draft.md", "changed")
    shown = json.loads(session.guard("show", "draft.md", "--format", "json").stdout)
    assert (shown["verdict"], shown["responses"][0]["count"], shown["calls"]) == ("unverified", 2, None)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_control_codes_and_markup_stay_text(session, form):
    call = tool("mcp__\x1b[2J\n# <img src=x>`[a](b)|@me")
    session.begin().respond(FLOOR, call)
    session.gate(call)
    session.stop("\x1b]0;title\x07" + WEAK)
    shown = session.guard("show", "--last", "--format", form).stdout
    assert "mcp" in shown
    assert not any(code in shown for code in ("\x1b", "\x07", "\n# "))
    assert form == "text" or not any(markup in shown for markup in ("<img", "[a](b)", "@me"))


def test_a_run_with_no_seal_is_unverified(session):
    session.begin()
    assert "unverified" in session.guard("show", "--last", "--pipeline", "blog").stdout


@pytest.mark.parametrize("which", [[], ["--run", "nope"], ["--last"], ["missing.md"], ["a.md", "--last"]])
def test_what_cannot_be_found_is_a_clear_error(session, which):
    done = session.guard("show", *which)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_a_switch_refused_between_two_prompts_is_the_last_thing_shown(session):
    session.begin().act()
    session.stop()
    session.switch(WEAK)
    shown = json.loads(session.guard("show", "--last", "--format", "json").stdout)
    assert (shown["verdict"], [each["to"] for each in shown["denials"]]) == ("not_started", [WEAK])
