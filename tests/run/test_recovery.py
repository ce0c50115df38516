"""Retries with the transcript as witness, which rewind the conversation."""

import json

import pytest

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.support.job import POLICY, STREAM, in_turn, prompts, results
from tests.support.providers import stage_on
from tests.support.records import FLOOR, WEAK

RETRY = ("--retries", "2", "--retry-wait", "0.1")
ON_FLOOR = ("THE-TASK", "--model", FLOOR)


@pytest.fixture
def job(job):
    job.env["MODEL_FLOOR_WITNESS"] = "transcript"
    return job


def weak_once(job):
    return in_turn(job.writing(model=WEAK), then=job.write_draft)


def assert_recovered(job, done, discarded=(WEAK,)):
    assert (done.returncode, job.verify(), job.verdicts()[-1]) == (0, 0, "approved"), done.stderr
    assert "haiku" not in job.author()
    assert not job.api.requests[-1].mentions("written by claude-haiku")
    assert [each["model"] for each in job.sidecar("seal")[-1]["discarded"]] == list(discarded)


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (ON_FLOOR, ""),
        (("--model", FLOOR), "THE-TASK"),
        (("--model", FLOOR, *STREAM), prompts("THE-TASK")),
        ((*ON_FLOOR, "--session-id", "0b9e3a52-6f0c-4c58-9d57-0d5c2f6f7a11"), ""),
    ],
    ids=["argument", "standard input", "streamed", "own session ID"],
)
def test_a_swap_in_the_first_response_is_rewound(job, arguments, stdin):
    job.script = weak_once(job)
    assert_recovered(job, job.run(*arguments, options=RETRY, stdin=stdin))
    assert json.dumps(job.api.requests[-1].body["messages"]).count("THE-TASK") == 1
    assert (job.switches(), len(job.sidecar("retry"))) == ([("silent", "below")], 1)


def test_a_stream_shows_only_the_last_attempts_result(job):
    job.script = weak_once(job)
    done = job.run(*ON_FLOOR, "--output-format", "stream-json", "--verbose", options=RETRY)
    assert [result["is_error"] for result in results(done)] == [False]


def test_a_weak_answer_is_replaced_and_earlier_work_is_not_repeated(job):
    job.script = in_turn(job.writing(), Answer([text(signed(WEAK))], WEAK), Answer([text("good")]))
    done = job.run(*ON_FLOOR, options=RETRY)
    assert_recovered(job, done)
    assert (done.stdout, len(job.journal("call")), len(job.api.requests[-1].results)) == ("good\n", 1, 1)


def test_a_swap_in_a_subagent_rewinds_its_parent(job):
    job.script = job.delegating(weak_once(job))
    assert_recovered(job, job.run("DELEGATE", "--model", FLOOR, options=RETRY), discarded=(FLOOR, WEAK))


def test_a_resume_onto_a_weak_model_goes_on_with_the_one_it_was_switched_from(job):
    job.script = job.once_switched(job.write_draft)
    assert_recovered(job, job.run("write", "--resume", job.earlier_session(WEAK), options=RETRY))


def test_an_overload_that_passes(job):
    job.script = in_turn(Answer(status=404), then=job.write_draft)
    assert_recovered(job, job.run(*ON_FLOOR, "--fallback-model", WEAK, options=RETRY))


def test_a_lost_stream(job):
    job.put("model-floor.toml", 'gate_deadline = "4s"')
    stalled = iter([Answer(job.writing().blocks, pause=12, complete=False)])
    job.script = lambda request: (
        next(stalled, None) or job.writing() if not job.draft.exists() else Answer([text("done")])
    )
    done = job.run(*ON_FLOOR, options=RETRY)
    assert (done.returncode, job.verify(), len(job.sidecar("retry"))) == (0, 0, 1), done.stderr


def test_retries_run_out(job):
    job.script = job.swapped
    done = job.run(*ON_FLOOR, options=RETRY)
    assert (done.returncode, job.api.served, job.verdicts()) == (3, [WEAK] * 3, ["below_floor"])


def test_nothing_is_filed_twice(job):
    job.script = job.delegating(in_turn(job.writing("filed.md"), job.writing(model=WEAK)))
    done = job.run("DELEGATE", "--model", FLOOR, options=RETRY)
    assert (done.returncode, "would forget: Write filed.md" in done.stderr, job.sidecar("retry")) == (3, True, [])
    again = job.run("go on", "--continue", "--model", FLOOR)
    assert (again.returncode, "Write filed.md" in again.stderr, len(job.api.served)) == (3, True, 3)


@pytest.mark.parametrize("cause", ["safeguard", "--model", "maps"])
def test_what_waiting_cannot_cure_is_not_retried(job, cause):
    job.script = job.refusing(FLOOR)
    job.env |= {"ANTHROPIC_DEFAULT_OPUS_MODEL": WEAK} if cause == "maps" else {}
    model = {"safeguard": FLOOR, "--model": WEAK, "maps": "opus"}[cause]
    done = job.run("write", "--model", model, options=RETRY)
    assert (done.returncode, cause in done.stderr, job.sidecar("retry")) == (3, True, [])


@pytest.mark.parametrize("how", ["--continue", "--resume", "--fork-session"])
def test_resuming_a_halted_conversation_rewinds_it(job, how):
    job.script = weak_once(job)
    assert job.run(*ON_FLOOR).returncode == 3
    resume = {"--continue": [how], "--resume": [how, job.last_session()], "--fork-session": ["--continue", how]}[how]
    assert_recovered(job, job.run("go on", *resume), discarded=())
    job.script = in_turn(Answer([tool("Write", file_path="notes.md", content="more")]))
    assert job.run("and more", "--continue").returncode == 0
    assert len(job.sidecar("rewind")) == 1


def test_a_swap_in_a_background_agent(job):
    job.script = job.delegating(weak_once(job), run_in_background=True)
    done = job.run("DELEGATE", "--model", FLOOR, options=RETRY)
    assert (done.returncode, job.verify(), job.author()) == (0, 0, FLOOR), done.stderr


def test_a_halt_in_a_command_that_forks_cannot_be_resumed(job):
    job.forking_skill()
    job.script = in_turn(Answer([text(signed(WEAK))], WEAK), then=job.write_draft)
    assert job.run("/draft", "--model", FLOOR, options=RETRY).returncode == 3
    assert (job.run("file it", "--continue", "--model", FLOOR).returncode, job.api.served) == (3, [WEAK])


def test_a_retry_does_not_make_up_for_damaged_evidence(job):
    def damage_then_swap(request):
        with next(job.home.glob(".claude/projects/*/*.jsonl")).open("a") as transcript:
            transcript.write("junk\n")
        return Answer([text("done")], WEAK)

    job.script = in_turn(job.writing(), then=damage_then_swap)
    done = job.run(*ON_FLOOR, options=RETRY)
    assert (done.returncode, "damaged" in done.stderr, job.sidecar("retry")) == (3, True, [])


def test_a_retry_that_gets_no_response_is_not_approved(job):
    reject = {"type": "command", "command": "grep -q THE-TASK || exit 2"}
    job.put(".claude/settings.json", {"hooks": {"UserPromptSubmit": [{"hooks": [reject]}]}})
    job.script = in_turn(job.writing(), Answer([text("done")], WEAK))
    assert job.run(*ON_FLOOR, options=RETRY).returncode == 1


def test_a_run_that_began_on_a_weak_model_is_not_retried(job):
    done = job.run("write", "--model", "opusplan", options=RETRY)
    assert (done.returncode, "began on that model" in done.stderr, job.sidecar("retry")) == (3, True, [])


def test_retries_keep_what_a_slash_command_allowed(job):
    job.put(".claude/commands/draft.md", "---\nallowed-tools: Write, Bash(touch a b)\n---\nwrite")
    touch = Answer(
        [tool("Bash", command="touch a b"), tool("Bash", command="touch own"), tool("Bash", command="touch no")]
    )
    job.script = in_turn(job.writing(model=WEAK), job.writing(model=WEAK), job.writing(), touch)
    client = [job.client, "-p", "/draft", "--model", FLOOR, "--allowedTools", "Bash(touch own)"]
    assert (job.guard("run", *POLICY, *RETRY, "--", *client).returncode, job.author()) == (0, FLOOR)
    assert [(job.work / name).exists() for name in ("b", "own", "no")] == [True, True, False]


@pytest.mark.parametrize("limit", ["disallowed-tools: Bash(rm *)", "hooks:\n  PreToolUse: []"], ids=["tools", "hooks"])
@pytest.mark.parametrize("prompt", ["/draft", "use the skill"])
def test_a_turn_is_not_retried_without_its_skills_limits(job, prompt, limit):
    job.put(".claude/skills/draft/SKILL.md", f"---\ndescription: d\nallowed-tools: Bash\n{limit}\n---\nwrite\n")
    calling = [] if prompt == "/draft" else [Answer([tool("Skill", skill="draft")])]
    job.script = in_turn(*calling, job.writing(model=WEAK))
    done = job.run(prompt, "--model", FLOOR, "--allowedTools", "Skill", options=RETRY)
    assert (done.returncode, "would run without the hooks" in done.stderr) == (3, True), done.stderr


def test_a_module_that_is_gone_when_it_is_needed_ends_the_run_as_unverified(newest_job):
    job = newest_job
    job.env["PYTHONPATH"] = str(job.put("../broken/cryptography.py", "raise ImportError('gone')").parent)
    stage_on(job, "anthropic")  # where the relay needs a certificate
    done = job.run(*ON_FLOOR)
    assert (done.returncode, "Traceback" in done.stderr, job.author()) == (4, False, None), done.stderr


def test_a_halted_conversation_is_rewound_when_it_is_resumed_by_name(job):
    job.script = weak_once(job)
    assert job.run(*ON_FLOOR, "--name", "nightly").returncode == 3
    assert_recovered(job, job.run(*ON_FLOOR, "--resume", "nightly"), discarded=())
