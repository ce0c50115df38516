import os
import signal
import subprocess
import threading

import pytest

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.session import finish

ON_FLOOR = ("write", "--model", FLOOR)
OBSERVE = ("--mode", "observe")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--floor"),
        (("--config", "missing.toml"), "missing.toml"),
        (("--floor", "opsu"), "opsu"),
        (("--floor", FLOOR, "--state-dir", "/dev/null/state"), "state folder"),
        (("--floor", FLOOR, "--state-dir", "."), "holds its work"),
        (("--floor", FLOOR, "--artifact", "."), "not a regular file"),
        (("--floor", FLOOR, "--config", "nul.toml"), "NUL"),
        (("--floor", FLOOR, "--artifact", "linked.md"), "linked.md.models.jsonl"),
    ],
)
def test_a_bad_setup_is_a_clear_error_before_the_client_starts(newest_job, options, message):
    (newest_job.work / "linked.md.models.jsonl").symlink_to("elsewhere")
    newest_job.put("nul.toml", 'artifacts = ["a\\u0000"]')
    done = newest_job.run(*ON_FLOOR, policy=options)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not newest_job.api.requests


def test_a_client_that_is_too_old_is_refused(newest_job):
    old = newest_job.put("claude", "#!/bin/sh\necho '2.1.200 (Claude Code)'\n")
    old.chmod(0o755)
    newest_job.client = str(old)
    done = newest_job.run(*ON_FLOOR)
    assert (done.returncode, "2.1.200 is too old" in done.stderr) == (4, True)


def test_the_clients_own_error_stays_visible(job):
    job.script = job.failing(FLOOR)
    done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout, "issue with the selected model" in done.stderr) == (1, "", True)


def test_a_missing_artifact_is_a_failure(job):
    job.script = in_turn()
    done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout, "draft.md does not exist" in done.stderr) == (1, "", True)


def started(job):
    """A guarded run that is waiting for its first response, and the means to let that come."""
    asked, release = threading.Event(), threading.Event()
    job.script = lambda request: (asked.set(), release.wait(60), job.write_draft(request))[-1]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = [GUARD, "run", *POLICY, "--", *job.claude(*ON_FLOOR)]
    process = subprocess.Popen(words, cwd=job.work, env=job.env, text=True, start_new_session=True, **pipes)
    assert asked.wait(60)
    return process, release


def test_sigterm_stops_the_client_and_is_sealed(job):
    process, release = started(job)
    process.send_signal(signal.SIGTERM)
    done = finish(process)
    release.set()
    assert (done.returncode, job.verdicts()) == (1, ["failed"])
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_client_that_outlives_a_killed_run_changes_nothing(job):
    process, release = started(job)
    process.kill()
    process.wait()
    release.set()
    finish(process)  # the client holds the pipe until it ends
    assert (job.author(), job.verdicts()) == (None, [])
    assert 'verdict="unverified"} 1' in job.guard("exporter", "--once").stdout


def test_the_policy_is_frozen_at_the_start(job):
    job.put("model-floor.toml", f'floor = "{FLOOR}"')
    job.script = lambda request: (job.put("model-floor.toml", 'floor = "haiku"'), job.swapped(request))[-1]
    assert job.run(*ON_FLOOR, policy=()).returncode == 3


def test_observe_mode_prints_and_exits_as_the_client_did(job):
    done = job.run("write", "--model", WEAK, options=OBSERVE)
    assert (done.returncode, done.stdout, job.author(), job.verify()) == (0, "done\n", WEAK, 3)


@pytest.mark.parametrize(("options", "flags"), [((), ("--bare",)), (("--state-dir", "/dev/null/state"), ())])
def test_observe_mode_does_not_stop_a_run_that_it_cannot_see(transcript_job, options, flags):
    job = transcript_job
    job.script = in_turn(Answer([text("answer")]))
    done = job.run(*ON_FLOOR, *flags, options=(*OBSERVE, *options))
    assert (done.returncode, done.stdout, "unverified" in done.stderr) == (0, "answer\n", True)


def test_redirecting_the_output_to_an_artifact_points_to_the_option(newest_job):
    done = newest_job.call(
        ["sh", "-c", '"$@" >draft.md', "sh", GUARD, "run", *POLICY, "--", *newest_job.claude(*ON_FLOOR)]
    )
    assert (done.returncode, "--output" in done.stderr, newest_job.api.requests) == (2, True, [])


def test_a_file_that_something_else_replaced_is_not_approved(newest_job):
    job = newest_job
    job.script = in_turn(job.writing(), then=lambda _: (job.put("draft.md", "foreign"), Answer([text("done")]))[-1])
    assert (job.run(*ON_FLOOR).returncode, job.verify()) == (4, 4)


def redirected(job, redirection):
    return job.call(["sh", "-c", f'"$@" {redirection}', "sh", GUARD, "run", *POLICY, "--", *job.claude(*ON_FLOOR)])


def test_an_answer_that_standard_output_cannot_take_is_kept(newest_job):
    done = redirected(newest_job, ">/dev/full")
    assert (done.returncode, "standard output could not be written" in done.stderr) == (1, True)
    assert [path.read_text() for path in newest_job.state.glob("withheld/*")] == ["done\n"]


def test_a_full_log_does_not_change_the_exit_status(newest_job):
    done = redirected(newest_job, "2>/dev/full")
    assert (done.returncode, done.stdout) == (0, "done\n")


@pytest.mark.parametrize(("options", "expected"), [((), (4, None)), (OBSERVE, (0, FLOOR))])
def test_a_relay_that_cannot_record_halts_a_run_but_not_one_that_observes(newest_job, options, expected):
    job = newest_job

    def spoil_the_journal(_):
        (journal,) = job.state.glob("journal/*/*.jsonl")
        journal.unlink()
        journal.mkdir()
        return Answer([tool("Bash", command=f"echo '{signed(FLOOR)}' >draft.md")])

    job.script = lambda request: Answer([text("done")]) if request.results else spoil_the_journal(request)
    done = job.run(*ON_FLOOR, "--bare", "--allowedTools=Bash", options=options)
    assert ((done.returncode, job.author()), "unverified" in done.stderr) == (expected, True), done.stderr
