import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from guard.base.codec import digest
from guard.cli.show import command
from guard.drill.scripted_api import Answer, tool
from tests.metrics.history import History
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK


def test_one_screen_tells_a_halted_run(job):
    job.script = in_turn(job.writing("notes.md"), then=job.once_switched(job.refusing(FLOOR)))
    job.run("write", "--model", FLOOR)
    screens = {job.guard("show", *which).stdout for which in (["--last"], ["--run", job.journal()[0]["run_id"]])}
    (screen,) = screens
    assert [line.split()[0] for line in screen.splitlines() if len(line) > 80] == ["Withheld"]  # a path stays whole
    assert Path(screen.split()[-1]).is_file()
    assert len(screen.splitlines()) <= 24
    for fact in (
        "below_floor",
        "claude-opus-5 to claude-opus-4-8 (auto: refusal)",
        "Write notes.md by claude-opus-5",
        "Cache     $",
    ):
        assert fact in screen


def test_a_real_run_gives_its_session_and_a_subagents_command_that_no_record_holds(job):
    job.script = job.delegating(in_turn(Answer([tool("Bash", command="echo marker")])))
    assert job.run("DELEGATE", "--model", FLOOR, "--allowedTools", "Bash", policy=("--floor", FLOOR)).returncode == 0
    shown = json.loads(job.guard("show", "--last", "--format", "json").stdout)
    assert shown["sessions"] == [job.last_session()]
    assert [call["what"] for call in shown["calls"] if call["tool"] == "Bash"] == ["echo marker"]
    assert "marker" not in json.dumps(job.journal())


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


def test_a_run_with_no_seal_is_in_progress_until_its_lock_is_free(tmp_path):
    history = History(tmp_path)
    held = history.start("r")
    assert "in_progress" in show(history, "--last", "--pipeline", "blog")
    os.close(held)
    assert "unverified" in show(history, "--last", "--pipeline", "blog")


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


def show(history, *flags):
    return CliRunner().invoke(command, ["--state-dir", history.state.path, *flags], catch_exceptions=False).stdout


def test_the_transcripts_tell_what_each_call_was_while_they_last(tmp_path, monkeypatch):
    history, project = History(tmp_path), tmp_path / "config/projects/work"
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    for path, name, given in (
        (project / "s1.jsonl", "Bash", {"command": "make\npost"}),
        (project / "s1/subagents/agent-a.jsonl", "mcp__cms", {"slug": "post"}),
    ):
        path.parent.mkdir(parents=True)
        block = {"type": "tool_use", "id": f"id-{name}", "name": name, "input": given}
        path.write_text('damaged "tool_use"\n' + json.dumps({"type": "assistant", "message": {"content": [block]}}))
        history.add("call", tool=name, model=FLOOR, call_id=f"id-{name}")
    history.add("seal", verdict="failed", sessions=["s1"])
    Path(history.state.withheld, "r").write_text("an answer")

    def calls():
        return [call["what"] for call in json.loads(show(history, "--last", "--format", "json"))["calls"]]

    assert calls() == ["make\\npost", '{"slug":"post"}']
    text, markdown = show(history, "--last"), show(history, "--last", "--format", "markdown")
    assert all(fact in text for fact in ("Session   s1", f"Bash by {FLOOR}: make", f"{history.state.withheld}/r"))
    assert not any(private in markdown for private in ("make", "withheld"))
    shutil.rmtree(project)
    assert calls() == [None, None]


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_an_artifact_is_shown_with_the_verdict_and_remarks_of_verify(tmp_path, monkeypatch, form):
    history = History(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    served = {"model": FLOOR, "agent": None, "count": 1, "met": True, "effort": "medium"}
    change = {"change": "edited", "sha256_before": digest("old"), "sha256_after": digest("new"), "by_command": True}
    run = {"verdict": "approved", "floor": [FLOOR], "responses": [served], "witness": "relay", "advisors": [WEAK]}
    Path("a.md").write_text("new")
    Path("a.md.models.jsonl").write_text(history.line("seal", tainted=False, exact=False, **change, **run))
    shown = show(history, "a.md", "--format", form)
    facts = ("approved", "a command of the run made", "no guarded run recorded", "medium", "relay", WEAK)
    assert [fact for fact in facts if fact not in shown] == []
    Path("model-floor.toml").write_text('effort = "high"')
    assert "below_floor" in show(history, "a.md", "--format", form)
