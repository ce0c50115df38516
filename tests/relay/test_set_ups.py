"""`run` on each way of reaching the API, and where the relay or the hooks can't be put in the path."""

import json
import subprocess
import threading

import pytest

from guard.drill.scripted_api import Answer, server_sent, text, tool
from tests.support.job import POLICY, in_turn
from tests.support.providers import SET_UPS, stage_on
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.wire import Upstream, story, stream, whole

ON_FLOOR = ("write", "--model", FLOOR)
OBSERVE = ("--mode", "observe")


def witness(job):
    return job.journal("seal")[-1]["witness"]


@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_healthy_run_is_approved_and_a_swap_is_halted(job, set_up):
    stage_on(job, set_up)
    done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout, witness(job), job.switches()) == (0, "done\n", "relay", []), done.stderr
    job.script = job.swapped
    done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout, job.author()) == (3, "", FLOOR), done.stderr
    assert (job.switches(), job.api.served.count(WEAK)) == ([("silent", "below")], 1)


def nameless():
    told = story(text("SOME WORDS"))
    del told[0]["message"]["model"]
    return whole(b"".join(map(server_sent, told)))


UNPROVED = {
    "no model": nameless(),
    "not JSON": whole(b"event: message_start\ndata: {SOME WORDS\n\n"),
    "a web page": whole(b"<html>SOME WORDS</html>", content_type="text/html"),
    "an echo from LiteLLM": whole(stream(text("SOME WORDS")), x_litellm_version="1"),
}


@pytest.mark.parametrize("reply", UNPROVED)
def test_a_response_that_proves_no_model_is_unverified_and_not_retried(job, reply):
    with Upstream(UNPROVED[reply]) as api:
        job.env["ANTHROPIC_BASE_URL"] = api.url
        done = job.run(*ON_FLOOR, "--bare", options=("--retries", "1", "--retry-wait", "0"))
    assert (done.returncode, len(api.requests), "SOME WORDS" in done.stdout + done.stderr) == (4, 1, False)


def test_litellms_header_counts_even_where_the_url_looks_like_its_pass_through(job):
    with Upstream(whole(stream(text("SOME WORDS")), x_litellm_model_name=f"anthropic/{WEAK}")) as api:
        job.env["ANTHROPIC_BASE_URL"] = f"{api.url}/anthropic"
        done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr


def test_a_set_up_with_no_route_uses_the_transcript_and_says_so(job):
    job.env["NODE_TLS_REJECT_UNAUTHORIZED"] = "0"
    done = job.run(*ON_FLOOR)
    assert (done.returncode, witness(job)) == (0, "transcript")
    assert "the transcript is the witness, since the relay does not support NODE_TLS" in done.stderr


@pytest.mark.parametrize(("options", "flags"), [(("--witness", "relay"), ()), ((), ("--bare",))], ids=["relay", "bare"])
def test_it_does_not_start_if_the_transcript_will_not_do(job, options, flags):
    job.env["NODE_TLS_REJECT_UNAUTHORIZED"] = "0"
    done = job.run(*ON_FLOOR, *flags, options=options)
    assert (done.returncode, job.api.requests, "NODE_TLS" in done.stderr) == (4, [], True)


@pytest.mark.parametrize(("chosen", "statuses"), [("relay", [0, 3]), ("transcript", [4, 4])])
def test_with_only_managed_hooks_allowed_no_weak_model_writes(job, chosen, statuses):
    def status():
        managed = ("--managed-settings", '{"allowManagedHooksOnly":true}')
        return job.run(*ON_FLOOR, *managed, options=("--witness", chosen)).returncode

    healthy = status()
    job.script = job.swapped
    assert ([healthy, status()], job.author() == WEAK) == (statuses, False)


@pytest.mark.parametrize("flags", [(), ("--bare",)], ids=["hooks", "bare"])
@pytest.mark.parametrize(("in_project", "status"), [(True, 4), (False, 3)])
def test_invalid_settings_do_not_take_the_relay_out_of_the_path(job, flags, in_project, status):
    if in_project:
        job.put(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": job.api.url}})
    job.script = lambda _: Answer([tool("Bash", command="touch draft.md")], WEAK)
    done = job.run(*ON_FLOOR, *flags, "--settings", json.dumps({"cleanupPeriodDays": "soon"}))
    assert (done.returncode, job.draft.exists()) == (status, False), done.stderr


@pytest.mark.parametrize("set_up", ["gateway", "anthropic"])
def test_if_run_is_killed_the_client_gets_nowhere(job, set_up):
    stage_on(job, set_up)
    job.env["CLAUDE_CODE_MAX_RETRIES"] = "1"
    asked, killed = threading.Event(), threading.Event()

    def script(_):
        asked.set()
        killed.wait(60)
        return Answer([tool("Bash", command="touch draft.md")], WEAK)

    job.script = script
    words = [GUARD, "run", *POLICY, "--", *job.claude(*ON_FLOOR, "--bare")]
    with subprocess.Popen(words, cwd=job.work, env=job.env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        assert asked.wait(60)
        run.kill()
        run.wait()
        killed.set()
        run.stderr.read()  # which the client holds open until it ends
    assert (len(job.api.requests), job.draft.exists(), job.verdicts()) == (1, False, [])


@pytest.mark.parametrize("flags", [(), ("--bare",)], ids=["hooks", "bare"])
def test_observe_mode_stops_nothing_and_records_it_all(job, flags):
    job.script = in_turn(Answer([tool("Bash", command="touch draft.md")], WEAK), Answer([text("done")], WEAK))
    done = job.run(*ON_FLOOR, *flags, options=(*OBSERVE, "--retries", "1"))
    assert (done.returncode, done.stdout, job.draft.exists()) == (0, "done\n", True), done.stderr
    assert (job.verify(), job.switches(), len(job.journal("call"))) == (3, [("silent", "below")], 1)


def test_observe_mode_passes_on_a_response_with_no_model(job):
    with Upstream(nameless()) as api:
        job.env["ANTHROPIC_BASE_URL"] = api.url
        done = job.run(*ON_FLOOR, options=OBSERVE)
    assert (done.returncode, done.stdout, job.verdicts()) == (0, "SOME WORDS\n", ["unverified"]), done.stderr


def test_a_base_url_in_the_clients_own_file_does_not_go_round_the_relay(job):
    job.put("../home/.claude.json", {"env": {"ANTHROPIC_BASE_URL": job.env.pop("ANTHROPIC_BASE_URL")}})
    job.env["HTTPS_PROXY"], job.env["NO_PROXY"] = "http://127.0.0.1:9", "127.0.0.1"
    job.script = in_turn(job.writing(), Answer([text("done")]), then=job.swapped)
    statuses = [job.run(*ON_FLOOR, *flags).returncode for flags in ((), ["--bare"])]
    assert (statuses, job.author()) == ([0, 3], FLOOR)


def test_no_secret_is_on_the_command_line_of_the_agents_shell(job):
    job.put("look.sh", "cat /proc/$PPID/cmdline > draft.md; echo $ANTHROPIC_BASE_URL >> draft.md")
    job.script = in_turn(Answer([tool("Bash", command="sh look.sh")]))
    assert job.run(*ON_FLOOR, "--allowedTools", "Bash").returncode == 0
    seen = job.draft.read_text()
    assert ("look.sh" in seen, seen.count("127.0.0.1"), seen.endswith(job.api.url + "\n")) == (True, 1, True), seen


def test_a_hooks_own_request_to_the_gateway_halts_nothing(job):
    body = json.dumps({"model": WEAK, "max_tokens": 20, "messages": []})
    asking = f"curl --silent --data '{body}' $ANTHROPIC_BASE_URL/v1/messages > answer.json"
    job.put(".claude/settings.json", {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": asking}]}]}})
    job.script = in_turn(job.writing())
    done = job.run(*ON_FLOOR)
    assert (done.returncode, json.loads((job.work / "answer.json").read_text())["model"]) == (0, WEAK), done.stderr


def test_the_policy_is_not_written_where_no_hook_runs(job):
    policy = job.put("model-floor.toml", f'floor = "{FLOOR}"')
    lowering = tool("Edit", file_path=str(policy), old_string=FLOOR, new_string=WEAK)
    job.script = in_turn(Answer([tool("Read", file_path=str(policy))]), Answer([lowering]))
    done = job.run(*ON_FLOOR, "--bare")
    assert (done.returncode, policy.read_text()) == (1, f'floor = "{FLOOR}"'), done.stderr
    assert "belongs to the guard" in done.stdout + done.stderr


def test_a_path_like_a_pass_through_does_not_excuse_another_vendor(job):
    with Upstream(whole(stream(text("done"), model=FLOOR), x_litellm_model_name="openai/gpt-4o")) as upstream:
        job.env["ANTHROPIC_BASE_URL"] = upstream.url + "/anthropic"
        done = job.run(*ON_FLOOR)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
