"""`run` around a script or a wrapper, and the clients that join it."""

import os
import signal
import subprocess
import threading

import pytest

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.jobs.scripting import shell_script
from tests.support.job import POLICY, in_turn, results
from tests.support.providers import SET_UPS, stage_on
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.session import wait_until

CLAUDE = f"claude --model {FLOOR} --permission-mode acceptEdits -p"
WRITE = [*CLAUDE.split(), "write"]


def run(job, *words, options=(), stdin=""):
    return job.guard("run", *POLICY, *options, "--", *words, stdin=stdin)


def run_script(job, body, **more):
    return run(job, shell_script(job, "job.sh", body), **more)


def responses(job):
    (seal,) = job.journal("seal")
    return {each["model"]: each["count"] for each in seal["responses"]}


def reviewing(job, reviewer):
    """Writes the draft, and answers the prompt REVIEW as the model given."""
    return lambda request: (
        Answer([text(signed(reviewer))], reviewer) if request.mentions("REVIEW") else job.write_draft(request)
    )


def test_the_clients_of_a_script_are_one_run(job):
    job.script = reviewing(job, FLOOR)
    done = run_script(job, f"set -e\n{CLAUDE} write\n{CLAUDE} REVIEW >>draft.md\necho published")
    assert (done.returncode, done.stdout) == (0, "done\npublished\n"), done.stderr
    assert (responses(job), job.verify()) == ({FLOOR: 3}, 0)


@pytest.mark.parametrize("reviewer", [FLOOR, WEAK])
def test_make_runs_several_clients_at_once(job, reviewer):
    both_asked = threading.Barrier(2, timeout=60)

    def script(request):
        if not request.results:
            both_asked.wait()
        return reviewing(job, reviewer)(request)

    job.script = script
    job.put("Makefile", f"post: draft review\ndraft:\n\t{CLAUDE} write\nreview:\n\t{CLAUDE} REVIEW >review.md\n")
    done = run(job, "make", "-j2", "post")
    review = (job.work / "review.md").read_text()
    expected = (0, signed(FLOOR) + "\n", ["approved"]) if reviewer == FLOOR else (3, "", ["below_floor"])
    assert (done.returncode, review, job.verdicts()) == expected, done.stderr


def test_a_script_that_fails_is_a_failed_run(newest_job):
    job = newest_job
    done = run_script(job, f"{CLAUDE} write\nexit 7")
    assert (done.returncode, job.verdicts(), job.verify()) == (1, ["failed"], 4)
    assert "the script exited with status 7" in done.stderr


def test_a_script_that_starts_no_client_is_not_approved(newest_job):
    assert run_script(newest_job, "echo text >draft.md").returncode == 1
    assert newest_job.verify() == 4


def test_a_script_is_started_once_even_if_it_looks_like_the_client_and_may_retry(newest_job):
    job = newest_job
    job.script = job.swapped
    script = shell_script(job, "job.sh", f'echo "$@" >>../starts\n{CLAUDE} write')
    done = run(job, script, "-p", "blog", options=("--retries", "1", "--retry-wait", "0"))
    assert (done.returncode, (job.root / "starts").read_text(), job.author()) == (3, "-p blog\n", None)


def test_standard_input_reaches_the_script_and_its_client(newest_job):
    job = newest_job
    done = run_script(job, f'read -r first\necho "$first"\n{CLAUDE}', stdin="heading\nthe PROMPT\n")
    assert (done.returncode, done.stdout) == (0, "heading\ndone\n"), done.stderr
    assert job.api.requests[0].mentions("the PROMPT")


def test_after_a_halt_no_client_gets_an_answer(job):
    job.script = reviewing(job, WEAK)
    done = run_script(job, f'{CLAUDE} REVIEW\necho "$?"\n{CLAUDE} write\necho "$?"\n../bin/{CLAUDE} write >&2\ntrue')
    assert (done.returncode, done.stdout, len(job.api.requests), job.author()) == (3, "3\n3\n", 1, None), done.stderr


@pytest.mark.parametrize(("model", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_a_client_that_the_script_starts_by_its_path_is_judged(job, model, status):
    job.script = lambda request: job.write_draft(request, model)
    done = run_script(job, f"../bin/{CLAUDE} write")
    assert (done.returncode, job.author()) == (status, None if status else FLOOR), done.stderr


@pytest.mark.parametrize(
    ("options", "flags"),
    [((), ""), ((), "--bare --no-session-persistence"), (("--witness", "transcript"), ""), (("--mode", "observe"), "")],
    ids=["plain", "bare", "transcript", "observe"],
)
def test_a_client_that_goes_round_the_relay_leaves_the_run_unverified(job, options, flags):
    job.script = lambda request: Answer([text("done")]) if request.mentions("SEEN") else Answer([text("weak")], WEAK)
    unseen = f"ANTHROPIC_BASE_URL={job.api.url} ../bin/{CLAUDE} write {flags} >draft.md"
    done = run_script(job, f"{CLAUDE} SEEN\n{unseen}", options=options)
    assert (job.verdicts(), job.verify(), "round the relay" in done.stderr) == (["unverified"], 4, True), done.stderr
    run_script(job, f"{CLAUDE} SEEN >>draft.md")
    assert job.verify() == 4


@pytest.mark.parametrize("set_up", SET_UPS)
def test_no_client_that_the_relay_serves_is_taken_for_one_that_goes_round_it(newest_job, set_up):
    job = newest_job
    stage_on(job, set_up)
    done = run_script(job, f"set -e\n../bin/{CLAUDE} write\n../bin/{CLAUDE} again --continue")
    assert (done.returncode, job.verify()) == (0, 0), done.stderr


def test_a_session_beside_the_script_is_not_its_client_and_the_users_own_diagnostics_are_kept(newest_job):
    job = newest_job
    log = job.root / "diagnostics"
    job.env["CLAUDE_CODE_DIAGNOSTICS_FILE"] = str(log)

    def script(request):
        if not (request.mentions("BESIDE") or request.results):
            job.call([*CLAUDE.split(), "BESIDE"])
        return Answer([text("done")]) if request.mentions("BESIDE") else job.write_draft(request)

    job.script = script
    done = run_script(job, f"../bin/{CLAUDE} write")
    assert (done.returncode, log.read_text().count("cli_api_route_observed")) == (0, 2), done.stderr


def test_settings_that_would_go_round_the_relay_stop_the_script_from_starting(newest_job):
    job = newest_job
    job.put(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": job.api.url}})
    done = run_script(job, f"touch started\n{CLAUDE} write")
    assert (done.returncode, (job.work / "started").exists(), job.verdicts()) == (4, False, ["unverified"])
    assert "ANTHROPIC_BASE_URL" in done.stderr
    assert run(job, "./job.sh", options=("--witness", "transcript")).returncode == 0


def test_installed_hooks_count_nothing_twice(job):
    assert job.guard("install", *POLICY).returncode == 0
    done = run_script(job, f"{CLAUDE} write")
    assert (done.returncode, responses(job), len(job.journal("start")), job.verify()) == (0, {FLOOR: 2}, 1, 0)


def test_installed_hooks_count_nothing_twice_for_a_client_started_by_its_path(newest_job):
    job = newest_job
    assert job.guard("install", *POLICY).returncode == 0
    done = run_script(job, f"../bin/{CLAUDE} write")
    assert (done.returncode, job.verdicts(), job.verify()) == (0, ["approved"], 0), done.stderr
    assert responses(job) == {FLOOR: 2}


def test_the_floor_of_installed_hooks_holds_for_such_a_client_too(newest_job):
    job = newest_job
    assert job.guard("install", "--floor", "claude-opus-5-5").returncode == 0
    assert (run_script(job, f"../bin/{CLAUDE} write").returncode, job.author()) == (3, None)


@pytest.mark.parametrize("start", [CLAUDE, f"../bin/{CLAUDE}"], ids=["from PATH", "by its path"])
def test_a_signal_reaches_the_clients_of_a_script_and_the_run_is_sealed(newest_job, start):
    job = newest_job
    job.script = in_turn(Answer([tool("Bash", command="echo $CLAUDE_PID >../pid; sleep 100")]))
    # A shell runs its trap only once the command in the foreground has ended.
    script = shell_script(job, "job.sh", f"trap 'touch trapped; exit 1' TERM\n{start} write --allowedTools Bash")
    words, pid = [GUARD, "run", *POLICY, "--", script], job.root / "pid"
    with subprocess.Popen(words, cwd=job.work, env=job.env, stdin=subprocess.DEVNULL, start_new_session=True) as guard:
        wait_until(lambda: pid.exists() and pid.read_text())
        guard.send_signal(signal.SIGTERM)
    assert (guard.returncode, job.verdicts(), (job.work / "trapped").exists()) == (1, ["failed"], True)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_a_wrapper_is_started_once_for_each_attempt(job):
    job.env["MODEL_FLOOR_WITNESS"] = "transcript"  # the relay would ask again within the attempt
    job.script = in_turn(Answer(status=404), job.writing(model=WEAK), then=job.write_draft)
    wrapper = shell_script(job, "wrapper", 'echo start >>../starts\nexec "$@"')
    words = [wrapper, "timeout", "1h", *WRITE, "--fallback-model", WEAK]
    done = run(job, *words, options=("--retries", "1", "--retry-wait", "0"))
    assert (done.returncode, job.author(), (job.root / "starts").read_text()) == (0, FLOOR, "start\n" * 2), done.stderr


@pytest.mark.parametrize(("reviewer", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_every_client_of_a_wrapper_that_starts_several_is_judged(job, reviewer, status):
    job.script = reviewing(job, reviewer)
    options = ("--retries", "1", "--retry-wait", "0")
    done = run(job, "xargs", "-P2", "-n1", *CLAUDE.split(), stdin="REVIEW write", options=options)
    assert (done.returncode, signed(reviewer) in done.stdout) == (status, not status), done.stderr


@pytest.mark.parametrize("at_once", ["-P1", "-P2"])
@pytest.mark.parametrize(("reviewer", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_each_of_them_may_stream_its_output(job, reviewer, status, at_once):
    job.script = reviewing(job, reviewer)
    streaming = [*CLAUDE.split(), "--output-format", "stream-json", "--verbose"]
    done = run(job, "xargs", at_once, "-n1", *streaming, stdin="write REVIEW")
    answers = [each["result"] for each in results(done) if not each["is_error"]]
    assert (done.returncode, signed(reviewer) in answers) == (status, not status), done.stderr


def test_a_claude_that_a_wrapper_starts_by_itself_joins(newest_job):
    job = newest_job
    job.script = reviewing(job, WEAK)
    done = run(job, shell_script(job, "wrapper", f'"$@"\n{CLAUDE} REVIEW'), *WRITE)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr


def test_that_claude_may_stream_its_output_too(job):
    job.script, streaming = reviewing(job, FLOOR), "--output-format stream-json --verbose"
    done = run(job, shell_script(job, "wrapper", f'"$@"\n{CLAUDE} REVIEW {streaming}'), *WRITE, *streaming.split())
    assert (done.returncode, [each["is_error"] for each in results(done)]) == (0, [False, False]), done.stderr


def test_in_observe_mode_a_client_that_cannot_be_guarded_still_starts(newest_job):
    job = newest_job
    done = run_script(job, f"{CLAUDE} write --settings missing.json", options=("--mode", "observe"))
    assert (done.returncode, "Settings file not found" in done.stderr, job.verdicts()) == (1, True, ["unverified"])


def test_a_client_that_outlives_the_script_delivers_nothing(job):
    def script(request):
        if request.mentions("REVIEW"):
            job.put("asked", "")
            wait_until(job.verdicts)
        return reviewing(job, WEAK)(request)

    job.script, job.env["CLAUDE_CODE_MAX_RETRIES"] = script, "0"
    late = f"({CLAUDE} REVIEW >review.md; echo $? >status) &\nuntil [ -e asked ]; do sleep 0.1; done"
    run_script(job, f"{CLAUDE} write\n{late}")  # which returns once all that hold its standard error have ended
    assert [(job.work / name).read_text() for name in ("review.md", "status")] == ["", "4\n"]


def test_a_script_can_read_from_its_terminal(newest_job):
    job = newest_job
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"write\n")
    script = shell_script(job, "job.sh", f'read -r prompt\n{CLAUDE} "$prompt" </dev/null')
    words = ["setsid", "--ctty", "--wait", GUARD, "run", *POLICY, "--", script]
    done = subprocess.run(words, cwd=job.work, env=job.env, stdin=terminal, timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, job.author()) == (0, FLOOR)


@pytest.mark.parametrize("how", ["env", "script", "claude"])
@pytest.mark.parametrize(("model", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_variables_that_are_set_on_the_way_to_the_client_count(newest_job, how, model, status):
    job = newest_job
    job.script = lambda request: job.write_draft(request, model)
    setting = f"ANTHROPIC_BASE_URL={job.api.url}"
    job.env["ANTHROPIC_BASE_URL"] = job.api.url + "/nowhere"
    if how == "claude":
        (job.root / "bin/claude").unlink()
        shell_script(job, "../bin/claude", f'{setting} exec {job.client} "$@"')
    words = {"env": ["env", setting, *WRITE], "script": ["sh", "-c", f"{setting} {CLAUDE} write"], "claude": WRITE}
    done = run(job, *words[how])
    assert (done.returncode, job.author()) == (status, None if status else FLOOR), done.stderr
    assert job.journal("seal")[0]["witness"] == "relay"


def test_a_claude_that_is_a_shell_wrapper_joins_a_script(job):
    (job.root / "bin/claude").unlink()
    shell_script(job, "../bin/claude", f'exec {job.client} --allowedTools=Write "$@"')
    done = run_script(job, f"claude --version >&2\nclaude -p write --model {FLOOR}")
    assert (done.returncode, job.author(), responses(job)) == (0, FLOOR, {FLOOR: 2}), done.stderr


def delegate_by_shell(job, reviewer, *options):
    call = Answer([tool("Bash", command=f"{CLAUDE} REVIEW >draft.md")])
    parent = in_turn(call)
    job.script = lambda request: (parent if request.mentions("PARENT") else reviewing(job, reviewer))(request)
    return run(job, *CLAUDE.split(), "PARENT", "--allowedTools", "Bash", options=options)


@pytest.mark.parametrize(("reviewer", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_a_claude_that_the_agent_starts_joins(job, reviewer, status):
    done = delegate_by_shell(job, reviewer)
    assert (done.returncode, job.author()) == (status, None if status else FLOOR), done.stderr
    assert (WEAK in responses(job)) if status else (responses(job) == {FLOOR: 3})


def test_it_joins_though_a_login_shell_resets_the_path(job):
    job.env["SHELL"] = "/bin/bash"
    for name in (".bash_profile", ".bashrc"):
        (job.home / name).write_text(f"export PATH={job.root}/bin:/usr/bin:/bin\n")
    assert (delegate_by_shell(job, WEAK).returncode, job.author()) == (3, None)


def test_in_observe_mode_its_weak_text_is_not_approved_later(job):
    done = delegate_by_shell(job, WEAK, "--mode", "observe")
    assert (done.returncode, job.author(), job.verdicts(), job.verify()) == (0, WEAK, ["below_floor"], 3), done.stderr
    job.script = in_turn(Answer([tool("Bash", command="echo more >>draft.md")]))
    assert (run(job, *WRITE, "--allowedTools", "Bash").returncode, job.verify()) == (3, 3)
