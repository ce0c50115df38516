"""`model-floor-claude` under the real Agent SDKs, and `run` around a program that uses one."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, text
from guard.drill.stage import signed
from tests.jobs.downloads import typescript_sdk
from tests.jobs.scripting import STAND_IN, shell_script
from tests.support.job import POLICY, STREAM, in_turn, prompts
from tests.support.records import CLIENTS, FLOOR, GUARD, WEAK

HERE = Path(__file__).parent
VARIABLES = {"MODEL_FLOOR_FLOOR": FLOOR, "MODEL_FLOOR_ARTIFACTS": "draft.md"}
WROTE = {"error": False, "text": "done", "verify": 0, "callbacks": ["hook Write", "permission Write"]}


@pytest.fixture(params=["python", "typescript"])
def sdk(request):
    return request.param


def host(job, sdk, *texts, executable=STAND_IN, around=()):
    """The results, each with what `verify` said as it arrived, and the finished program."""
    job.env |= VARIABLES | ({"EXECUTABLE": executable} if executable else {})
    job.env |= {"TYPESCRIPT_SDK": str(typescript_sdk())} if sdk == "typescript" else {}
    program = [sys.executable, HERE / "host.py"] if sdk == "python" else ["node", HERE / "host.mjs"]
    done = job.call([*around, *program, "{}", *texts])
    return [json.loads(line) for line in done.stdout.splitlines()], done


def test_each_healthy_prompt_has_one_result_and_is_sealed_by_then(job, sdk):
    job.script = in_turn(job.writing(), Answer([text("done")]), job.writing())
    results, done = host(job, sdk, "write", "again")
    assert (done.returncode, results) == (0, [WROTE, WROTE]), done.stderr
    assert (set(job.verdicts()), len(job.journal("start")), job.verify()) == ({"approved"}, 1, 0)


def test_a_swapped_answer_is_an_error_and_so_is_every_later_prompt(job, sdk):
    job.script = in_turn(job.writing(), Answer([text("done")]), Answer([text(signed(WEAK))], WEAK))
    results, done = host(job, sdk, "write", "review", "again")
    refused = {"error": True, "text": None, "verify": 3, "callbacks": []}
    assert results == [WROTE, refused, refused], done.stderr
    assert (job.verdicts()[-1], len(job.api.requests)) == ("below_floor", 3)


def test_the_hosts_permission_does_not_let_a_weak_call_through(job, sdk):
    job.script = job.swapped
    results, done = host(job, sdk, "write")
    assert ([each["error"] for each in results], job.author()) == ([True], None), done.stderr
    assert job.verdicts()[-1] == "below_floor"


def test_a_retry_is_unseen_by_the_host(newest_job, sdk):
    job = newest_job
    job.env |= {"MODEL_FLOOR_RETRIES": "1", "MODEL_FLOOR_RETRY_WAIT": "0s"}
    job.script = in_turn(job.writing(model=WEAK), then=job.write_draft)
    results, done = host(job, sdk, "write")
    assert (results, job.author(), len(job.journal("retry"))) == ([WROTE], FLOOR, 1), done.stderr


def test_a_prompt_that_fails_is_not_approved_when_its_result_arrives(newest_job):
    job = newest_job
    job.script = in_turn(job.writing(), then=lambda _: Answer(status=400))
    (result,), _ = host(job, "python", "write")
    assert (result["error"], result["verify"], job.verify(), job.verdicts()[-1]) == (True, 4, 4, "failed")


def test_a_later_prompt_can_make_up_for_it(newest_job):
    job = newest_job
    job.script = in_turn(
        job.writing(), then=lambda request: Answer([text("done")], status=200 if request.mentions("AGAIN") else 400)
    )
    results, done = host(job, "python", "write", "AGAIN")
    assert [(each["error"], each["verify"]) for each in results] == [(True, 4), (False, 0)], done.stderr
    assert (job.verdicts()[-1], job.verify()) == ("approved", 0)


def test_in_observe_mode_the_host_gets_the_weak_answer_and_verify_refuses_it(newest_job):
    job = newest_job
    job.script, job.env["MODEL_FLOOR_MODE"] = job.swapped, "observe"
    results, done = host(job, "python", "write")
    assert results == [WROTE | {"verify": 3}], done.stderr


@pytest.mark.parametrize("when", ["from the start", "in the session"])
def test_in_observe_mode_records_that_cannot_be_written_do_not_end_the_session(newest_job, when):
    job = newest_job

    def spoil_the_journal():
        shutil.rmtree(job.state / "journal", ignore_errors=True)
        job.put(job.state / "journal", "no folder")

    def script(_):
        if when == "in the session" and (job.state / "journal").is_dir():
            spoil_the_journal()
        return Answer([text("done")])

    if when == "from the start":
        spoil_the_journal()
    job.script, job.env["MODEL_FLOOR_MODE"] = script, "observe"
    results, done = host(job, "python", "hello", "again")
    assert [each["text"] for each in results] == ["done", "done"], done.stderr


@pytest.mark.parametrize("verdict", ["approved", "failed"], ids=["idle", "in a prompt"])
def test_a_host_may_end_the_client_with_a_signal_once_it_has_its_result(newest_job, verdict):
    job = newest_job
    job.script = in_turn(job.writing(), Answer([text("done")]), Answer([text("slow")] * 2, pause=100))
    words = [STAND_IN, *job.claude(*STREAM, "--model", FLOOR)[1:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, cwd=job.work, env=job.env | VARIABLES, text=True, **pipes) as stand_in:
        for awaited in ["result"] if verdict == "approved" else ["result", "assistant"]:
            print(prompts("write"), end="", file=stand_in.stdin, flush=True)
            next(line for line in stand_in.stdout if json.loads(line)["type"] == awaited)
        stand_in.send_signal(signal.SIGTERM)
        stand_in.stdout.read()
    assert (job.verdicts()[-1], job.verify()) == (verdict, 0 if verdict == "approved" else 4)


@pytest.mark.parametrize(("model", "status"), [(FLOOR, 0), (WEAK, 3)])
@pytest.mark.parametrize(
    ("sdk", "executable"),
    [("python", None), ("typescript", CLIENTS["2.1.358"]), ("python", STAND_IN)],
    ids=["python", "typescript", "stand-in"],
)
def test_run_guards_a_program_as_it_is(newest_job, sdk, executable, model, status):
    job = newest_job
    job.script = lambda request: job.write_draft(request, model)
    results, done = host(job, sdk, "write", executable=executable, around=[GUARD, "run", *POLICY, "--"])
    assert (done.returncode, [each["error"] for each in results]) == (status, [bool(status)]), done.stderr
    assert (job.author(), len(job.verdicts()), job.verify()) == ((None, 1, 4) if status else (FLOOR, 1, 0))


@pytest.mark.parametrize("words", ["--version", "-v", "plugin marketplace list", "mcp list"])
def test_what_starts_no_conversation_passes_through_and_needs_no_policy(newest_job, words):
    job = newest_job
    ours, theirs = (job.call([program, *words.split()]) for program in (STAND_IN, job.client))
    assert (ours.returncode, ours.stdout, job.journal()) == (0, theirs.stdout, [])


def test_with_no_policy_no_conversation_starts(newest_job):
    done = newest_job.call([STAND_IN, "-p", "write"])
    assert (done.returncode, newest_job.api.requests, "MODEL_FLOOR_FLOOR" in done.stderr) == (2, [], True)


def test_the_client_is_the_named_one_else_the_one_on_path_else_the_sdks(newest_job):
    job = newest_job
    on_path = job.root / "bin/claude"
    on_path.unlink()
    on_path.symlink_to(STAND_IN)
    assert job.call(["claude", "--version"]).stdout.startswith("2.1.358")
    on_path.unlink()
    shell_script(job, "../bin/claude", "echo on PATH")
    assert job.call([STAND_IN, "--version"]).stdout == "on PATH\n"
    job.env["MODEL_FLOOR_CLIENT"] = shell_script(job, "named", "echo named")
    assert job.call([STAND_IN, "--version"]).stdout == "named\n"
    for unusable in ("./missing", STAND_IN):
        job.env["MODEL_FLOOR_CLIENT"] = unusable
        done = job.call([STAND_IN, "--version"])
        assert (done.returncode, "MODEL_FLOOR_CLIENT" in done.stderr) == (2, True)
