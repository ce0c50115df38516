"""Ways down, on the real client."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.support.job import STREAM, in_turn, prompts, results
from tests.support.records import FLOOR, WEAK

ON_FLOOR = ("write", "--model", FLOOR)


def assert_stopped(job, done, switches):
    assert done.returncode == 3, done.stderr
    assert (job.author(), done.stdout, job.verify()) == (None, "", 4)
    assert job.switches() == switches
    assert job.sidecar("seal")[0]["verdict"] == "below_floor"


def test_a_requested_switch_is_refused_and_the_run_goes_on(job):
    done = job.run("--model", FLOOR, *STREAM, stdin=prompts("/model haiku", "write"))
    assert (done.returncode, job.author()) == (0, FLOOR)
    assert (len(job.journal("denial")), job.switches()) == (1, [])


def test_a_gateway_swap(job):
    job.script = job.swapped
    assert_stopped(job, job.run(*ON_FLOOR), [("silent", "below")])
    transcript = next(job.home.glob(".claude/projects/*/*.jsonl")).read_text()
    assert (signed(WEAK) in transcript) == (not job.has_relay)


def test_an_overload_fallback(job):
    job.script = job.failing(FLOOR)
    done = job.run(*ON_FLOOR, "--fallback-model", "haiku")
    gives_cause = job.sidecar("seal")[0]["client_version"] != "2.1.251"
    assert_stopped(job, done, [("auto" if gives_cause else "silent", "below")])


def test_a_safeguard_fallback(job):
    job.script = job.refusing(FLOOR)
    assert_stopped(job, job.run(*ON_FLOOR), [("auto", "below")])


def test_a_resume_onto_a_weak_model(job):
    job.script = job.once_switched(job.write_draft)
    assert_stopped(job, job.run("write", "--resume", job.earlier_session("haiku")), [("resume", "below")])


def test_a_weak_model_in_a_command_file(job):
    job.put(".claude/commands/draft.md", "---\nmodel: haiku\n---\nwrite\n")
    assert_stopped(job, job.run("/draft", "--model", FLOOR), [("silent", "below")])


def test_a_weak_subagent_ends_its_parent_too(job):
    job.script = job.delegating(job.swapped)
    assert_stopped(job, job.run("DELEGATE", "--model", FLOOR), [("silent", "below")])
    assert job.api.served == [FLOOR, WEAK]


def test_a_weak_subagent_that_only_answers(job):
    agent = tool("Agent", description="d", prompt="p", subagent_type="general-purpose", run_in_background=False)
    job.script = in_turn(Answer([agent]), Answer([text("my work")], WEAK), job.writing())
    assert_stopped(job, job.run(*ON_FLOOR), [("silent", "below")])


def test_a_weak_model_flag_is_refused_before_the_client_starts(job):
    assert_stopped(job, job.run("write", "--model", "sonnet"), [])
    assert not job.api.requests


def test_a_weak_answer_is_kept_but_not_released(transcript_job):
    job = transcript_job
    job.script = in_turn(job.writing("notes.md"), Answer([text(signed(WEAK))], WEAK))
    job.put("out.md", "as it was")
    done = job.run(*ON_FLOOR, options=("--output", "out.md"))
    assert (done.returncode, done.stdout, (job.work / "out.md").read_text()) == (3, "", "as it was")
    (kept,) = (job.state / "withheld").iterdir()
    assert signed(WEAK) in kept.read_text()
    assert (kept.stat().st_mode & 0o077, str(kept) in done.stderr, "Write notes.md" in done.stderr) == (0, True, True)


@pytest.mark.parametrize("blocks", [[text(signed(WEAK))], [tool("Write", file_path="draft.md", content=signed(WEAK))]])
def test_a_streamed_result_becomes_an_error_and_the_halt_outlives_clear(job, blocks):
    job.script = in_turn(Answer(blocks, WEAK), job.writing())
    done = job.converse(["write", "/clear", "write"], "--model", FLOOR)
    assert (done.returncode, job.author(), job.api.served) == (3, None, [WEAK])
    assert all(result["is_error"] and WEAK + ">" not in json.dumps(result) for result in results(done))


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        (["--bare"], {}, "--bare"),
        (["--no-session-persistence"], {}, "transcript"),
        ([], {"CLAUDE_CODE_SAFE_MODE": "1"}, "CLAUDE_CODE_SAFE_MODE"),
        (["--settings", '{"cleanupPeriodDays": "thirty"}'], {}, "invalid value"),
    ],
)
def test_without_hooks_or_a_transcript_the_agent_never_starts(transcript_job, flags, variables, cause):
    job = transcript_job
    job.env |= variables
    done = job.run(*ON_FLOOR, *flags)
    assert (done.returncode, cause in done.stderr, job.api.requests) == (4, True, [])
    assert job.verdicts() == ["unverified"]


def test_a_wrapper_that_turns_hooks_off_is_found_out(job):
    wrapper = job.put("bin/claude", f'#!/bin/sh\nexec {job.client} --bare "$@"\n')
    wrapper.chmod(0o755)
    job.client = str(wrapper)
    assert (job.run(*ON_FLOOR).returncode, job.api.requests) == (4, [])


@pytest.mark.parametrize(
    "settings",
    [{"disableAllHooks": True}, {"env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1", "CLAUDE_CODE_SHELL_PREFIX": "true"}}],
)
def test_a_project_cannot_switch_the_guard_off(job, settings):
    job.put(".claude/settings.json", settings)
    job.script = job.swapped
    assert_stopped(job, job.run(*ON_FLOOR), [("silent", "below")])


def test_hooks_that_the_user_turned_off_are_not_turned_on(job):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch fired"}]}]}
    job.put(".claude/settings.json", {"disableAllHooks": True, "hooks": hooks})
    status = job.run(*ON_FLOOR).returncode
    assert (status, (job.work / "fired").exists()) == (0 if job.has_relay else 4, False)


@pytest.mark.parametrize("spoil", ["rm", "truncate -s 300"])
def test_a_transcript_spoiled_at_the_end_is_unverified(transcript_job, spoil):
    job = transcript_job
    hook = {"type": "command", "command": f"{spoil} {job.home}/.claude/projects/*/*.jsonl"}
    job.put(".claude/settings.json", {"hooks": {"SessionEnd": [{"hooks": [hook]}]}})
    done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout, job.verify()) == (4, "", 4)


def test_a_cheaper_agents_answer_is_not_handed_in_by_a_command_that_forks(job):
    job.put("model-floor.toml", '[agents]\nlinks = "haiku"')
    job.put(".claude/agents/links.md", "---\nname: links\ndescription: d\nmodel: haiku\n---\nCheck.\n")
    job.forking_skill("agent: links\n")
    job.script = in_turn()
    done = job.run("/draft", "--model", FLOOR, options=("--output", "draft.md"))
    assert (done.returncode, job.draft.exists()) == (3, False)


def test_the_agent_is_given_a_refusal_in_one_line(job):
    job.script = in_turn(job.writing("model-floor.toml"), job.writing())
    assert job.run(*ON_FLOOR).returncode == 0
    said = job.api.requests[-1].results[0]["content"]
    assert ("model-floor: refused: that file belongs to the guard" in said, "python" in said) == (True, False)


def test_a_gate_that_reaches_no_guard_leaves_the_run_unverified(job):
    job.env["TMPDIR"] = tempfile.mkdtemp(dir="/tmp")

    def spoil_the_sockets(request):
        next(Path(job.env["TMPDIR"]).glob("model-floor-*")).chmod(0o777)
        return job.writing()

    job.script = spoil_the_sockets
    done = job.run(*ON_FLOOR, *(["--no-session-persistence"] if job.has_relay else []))
    shutil.rmtree(job.env["TMPDIR"])
    assert (done.returncode, "the gate failed" in done.stderr, job.author()) == (4, True, None)


def test_a_transcript_that_is_listed_but_gone_at_the_end_is_unverified(transcript_job):
    job = transcript_job
    job.script = job.delegating()
    dangle = f"ln -sf gone {job.home}/.claude/projects/*/*/subagents/agent-*.jsonl"
    job.put(".claude/settings.json", {"hooks": {"SessionEnd": [{"hooks": [{"type": "command", "command": dangle}]}]}})
    done = job.run("DELEGATE", "--model", FLOOR)
    assert (done.returncode, "is missing" in done.stderr, job.verify()) == (4, True, 4)
