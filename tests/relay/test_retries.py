"""`run --retries` with the relay as witness."""

import json
import subprocess

import pytest

from guard.drill.scripted_api import Answer, message_of, server_sent, text, tool
from tests.support.job import POLICY, in_turn
from tests.support.providers import stage_on
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.wire import Upstream, fallback, story, stream, whole

RETRY = ("--retries", "2", "--retry-wait", "0")
ON_FLOOR = ("--model", FLOOR, "--allowedTools", "Bash")
NEWER = "claude-opus-5-5"


def filing(step):
    return tool("Bash", command=f"echo {step} >> draft.md")


def handed_over():
    return Answer([text("so far"), fallback(FLOOR, WEAK), text("WEAK WORDS"), filing("weak")])


TROUBLES = {
    "overload": (lambda: [Answer(status=529) for _ in range(4)], ()),
    "404 with a weak fallback": (lambda: [Answer(status=404)], ("--fallback-model", WEAK)),
    "529 with a weak fallback": (lambda: [Answer(status=529) for _ in range(4)], ("--fallback-model", WEAK)),
    "swap": (lambda: [Answer([text("WEAK WORDS"), filing("weak")], WEAK)], ()),
    "early handover": (lambda: [Answer([fallback(FLOOR, WEAK), text("WEAK WORDS"), filing("weak")], WEAK)], ()),
    "late handover": (lambda: [handed_over()], ()),
}


def two_steps(*troubles):
    """An agent that files each step that its conversation does not show as done. Trouble comes between the two."""
    remaining = iter(troubles)

    def script(request):
        if not request.mentions("echo one"):
            return Answer([filing("one")])
        return next(remaining, None) or Answer([text("done") if request.mentions("echo two") else filing("two")])

    return script


def filed(job):
    return job.draft.read_text().split()


def assert_finished(job, done):
    assert (done.returncode, done.stdout, filed(job)) == (0, "done\n", ["one", "two"]), done.stderr
    assert not any(request.mentions("WEAK WORDS") or request.model == WEAK for request in job.api.requests)
    assert job.journal("retry")
    assert {each["model"] for each in job.journal("seal")[-1]["responses"]} == {FLOOR}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_the_job_is_finished_with_no_call_repeated_or_forgotten(job, trouble):
    answers, flags = TROUBLES[trouble]
    job.script = two_steps(*answers())
    assert_finished(job, job.run("file", *ON_FLOOR, *flags, options=RETRY))


@pytest.mark.parametrize("trouble", [name for name in TROUBLES if name != "late handover"])
def test_so_is_a_subagents(job, trouble):
    answers, flags = TROUBLES[trouble]
    job.script = job.delegating(two_steps(*answers()))
    assert_finished(job, job.run("DELEGATE", *ON_FLOOR, *flags, options=RETRY))


def test_a_late_handover_in_a_subagent_that_has_changed_nothing_is_resumed(job):
    job.script = delegating_until_reported(job, in_turn(handed_over(), then=two_steps()))
    assert_finished(job, job.run("DELEGATE", *ON_FLOOR, options=RETRY))


def test_a_late_handover_in_a_subagent_does_not_repeat_its_calls(job):
    job.script = delegating_until_reported(job, two_steps(handed_over()))
    done = job.run("DELEGATE", *ON_FLOOR, options=RETRY)
    assert (done.returncode, filed(job), "would forget: Bash" in done.stderr) == (3, ["one"], True), done.stderr


def delegating_until_reported(job, child):
    """The parent delegates again unless its conversation holds the subagent's report."""
    call = {"description": "d", "prompt": "file", "subagent_type": "general-purpose", "run_in_background": False}

    def script(request):
        if not request.mentions("DELEGATE"):
            return child(request)
        is_reported = any(not result.get("is_error") and "done" in str(result) for result in request.results)
        return Answer([text("done") if is_reported else tool("Agent", **call)])

    return script


@pytest.mark.parametrize("flags", [(), ("--bare",)], ids=["hooks", "bare"])
def test_a_call_made_before_a_late_handover_is_not_repeated(job, flags):
    blocks = [filing("one"), fallback(FLOOR, WEAK), text("WEAK WORDS")]
    job.script = in_turn(Answer(blocks, pause=1), then=two_steps())
    done = job.run("file", *ON_FLOOR, *flags, options=RETRY)
    assert (done.returncode, filed(job)) in [(0, ["one", "two"]), (3, ["one"])], done.stderr


def test_a_late_handover_is_resumed_without_hooks(job):
    job.script = two_steps(handed_over())
    assert_finished(job, job.run("file", *ON_FLOOR, "--bare", options=RETRY))


def test_retries_run_out(job):
    job.script = job.swapped
    done = job.run("write", *ON_FLOOR, options=RETRY)
    assert (done.returncode, job.api.served, job.author()) == (3, [WEAK] * 3, None)
    assert job.switches() == [("silent", "below")]


def test_they_run_out_too_if_each_unstreamed_response_begins_well_and_is_handed_over(job):
    reply = whole(json.dumps(message_of(handed_over(), FLOOR)).encode(), content_type="application/json")
    with Upstream(*[reply] * 5, whole(b"{}", 400)) as api:
        job.env["ANTHROPIC_BASE_URL"] = api.url
        done = job.run("write", *ON_FLOOR, options=RETRY)
    assert (done.returncode, len(api.requests)) == (3, 3), done.stderr


def test_a_safeguard_refusal_is_never_retried(job):
    job.script = job.refusing(FLOOR)
    done = job.run("write", *ON_FLOOR, options=RETRY)
    assert (done.returncode, job.journal("retry"), job.author(), "safeguard" in done.stderr) == (3, [], None, True)
    assert job.api.served[:-1] == [FLOOR, FLOOR]  # the client itself asks twice before it falls back


@pytest.mark.parametrize("status", [404, 529])
def test_a_fallback_within_the_floor_is_left_alone(job, status):
    job.script = job.failing(FLOOR, status)
    done = job.run("write", *ON_FLOOR, "--fallback-model", NEWER, options=RETRY)
    assert (done.returncode, job.author(), job.journal("retry")) == (0, NEWER, []), done.stderr
    assert job.switches() == [("auto", "met")]


@pytest.mark.parametrize("answer", [Answer([text("done")], WEAK), Answer(status=404)], ids=["swap", "error"])
def test_sigterm_ends_a_wait_that_would_last_an_hour(job, answer):
    job.script = lambda _: answer
    words = [GUARD, "run", *POLICY, "--retries", "1", "--retry-wait", "3600", "--"]
    words += job.claude("write", *ON_FLOOR, "--fallback-model", WEAK)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=job.work, env=job.env, text=True, **pipes) as run:
        assert "retry 1 of 1" in run.stderr.readline()
        run.terminate()
        output, errors = run.communicate(timeout=60)
    assert (output, len(job.api.requests), "Traceback" in errors) == ("", 1, False)
    assert job.verdicts() == ["below_floor" if answer.model else "failed"]


PINS = {
    "bedrock-url": "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/team",
    "foundry-url": "team",
}


@pytest.mark.parametrize("set_up", PINS)
@pytest.mark.parametrize(
    ("witness", "trouble"), [("relay", "swap"), ("relay", "late handover"), ("transcript", "swap")]
)
def test_a_pinned_deployment_survives_a_retry(job, set_up, witness, trouble):
    stage_on(job, set_up)
    job.env |= {"ANTHROPIC_MODEL": "opus", "ANTHROPIC_DEFAULT_OPUS_MODEL": PINS[set_up]}
    job.script = served_by(FLOOR, two_steps(*TROUBLES[trouble][0]()))
    assert_finished(job, job.run("file", "--allowedTools", "Bash", options=(*RETRY, "--witness", witness)))
    assert {request.model for request in job.api.requests} == {"team"}


@pytest.mark.parametrize("witness", ["relay", "transcript"])
def test_a_foundry_deployment_is_judged_by_what_it_serves_and_not_by_its_name(job, witness):
    stage_on(job, "foundry-url")
    job.script = served_by(FLOOR, job.write_draft)
    done = job.run("write", "--model", "claude-opus-4-1", options=("--witness", witness))
    assert (done.returncode, job.verify(), job.switches()) == (0, 0, []), done.stderr


def served_by(model, script):
    def serving(request):
        answer = script(request)
        return Answer(answer.blocks, answer.model or model)

    return serving


def test_an_overload_just_after_the_opening_is_asked_again(job):
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    cut_short = whole(server_sent(story(model=FLOOR)[0]) + server_sent(overload))
    with Upstream(*[cut_short] * 3, whole(stream(text("done"), model=FLOOR))) as upstream:
        job.env["ANTHROPIC_BASE_URL"] = upstream.url
        flags = ("--fallback-model", WEAK, "--no-session-persistence")
        done = job.run("say", *ON_FLOOR, *flags, policy=("--floor", FLOOR), options=RETRY)
    assert (done.returncode, done.stdout, len(job.journal("retry"))) == (0, "done\n", 1), done.stderr
