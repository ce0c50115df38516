"""Tools that hand work to another agent, on the real client."""

import json
import re
import subprocess
import threading

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import STREAM, prompts
from tests.support.records import FLOOR, WEAK
from tests.support.session import wait_until

DELEGATE = ("DELEGATE", "--model", FLOOR)
AGENT = {"description": "draft", "prompt": "wait", "subagent_type": "general-purpose", "run_in_background": False}


@pytest.fixture(params=["relay", "transcript"])
def job(request, newest_job):
    newest_job.env["MODEL_FLOOR_WITNESS"] = request.param
    return newest_job


def subagent_requests(job):
    return [request for request in job.api.requests if not request.mentions("DELEGATE")]


def test_without_cloud_access_the_client_runs_a_remote_agent_in_a_worktree(newest_job):
    """So the call alone does not say where the agent will run."""
    job = newest_job
    job.commit()
    job.script = job.delegating(isolation="remote")
    job.call(job.claude(*DELEGATE))
    assert subagent_requests(job)[-1].mentions("isolated in the worktree")


def test_a_remote_agent_is_refused_and_the_agent_can_ask_again(job):
    def script(request):
        if not request.mentions("DELEGATE"):
            return job.write_draft(request)
        steps = [tool("Agent", **AGENT, isolation="remote"), tool("Agent", **AGENT), text("done")]
        return Answer([steps[len(request.results)]])

    job.commit()
    job.script = script
    assert (job.run(*DELEGATE).returncode, job.author()) == (0, FLOOR)
    assert [each["tool"] for each in job.journal("denial")] == ["Agent"]
    assert [each["tool"] for each in job.journal("call")] == ["Agent", "Write"]


def test_an_observed_run_with_a_remote_agent_goes_on_but_is_not_approved(job):
    job.put("draft.md", "old")
    job.commit()
    job.script = job.delegating(lambda _: Answer([text("report")]), isolation="remote")
    done = job.run(*DELEGATE, options=("--mode", "observe"))
    assert (done.returncode, len(subagent_requests(job)), job.verdicts()) == (0, 1, ["unverified"])


def test_a_remote_agent_halts_the_run_where_no_gate_can_refuse_it(newest_job):
    job = newest_job
    job.commit()
    job.script = job.delegating(isolation="remote")
    done = job.guard("run", "--floor", FLOOR, "--", "sh", "-c", " ".join(job.claude(*DELEGATE)))
    assert (done.returncode, "remote agent" in done.stderr, subagent_requests(job)) == (4, True, [])


def messaging(job, model):
    """A parent sends a message to a subagent that has finished, on which `model` writes the draft."""

    def script(request):
        if not request.mentions("DELEGATE"):
            return job.write_draft(request, model) if request.mentions("AGAIN") else Answer([text("ready")])
        agent = re.search(r"agentId: (\w+)", json.dumps(request.results))
        message = tool("SendMessage", to=agent and agent[1], message="AGAIN", summary="again")
        steps = [tool("Agent", **AGENT), tool("ToolSearch", query="select:SendMessage"), message, text("done")]
        return Answer([steps[len(request.results)]])

    return script


def test_unguarded_a_message_lets_a_weak_subagent_write(newest_job):
    job = newest_job
    job.script = messaging(job, WEAK)
    assert (job.call(job.claude(*DELEGATE)).returncode, job.author()) == (0, WEAK)


@pytest.mark.parametrize(("model", "status", "author"), [(FLOOR, 0, FLOOR), (WEAK, 3, None)])
def test_a_subagent_that_a_message_wakes_is_judged(job, model, status, author):
    job.script = messaging(job, model)
    done = job.run(*DELEGATE)
    assert (done.returncode, job.author()) == (status, author), done.stderr
    assert ("calls that went through: SendMessage" in done.stderr) == bool(status)


def test_a_message_from_a_weak_model_is_not_sent(job):
    healthy = messaging(job, FLOOR)
    job.script = lambda request: Answer(healthy(request).blocks, WEAK if len(request.results) == 2 else None)
    assert (job.run(*DELEGATE).returncode, len(subagent_requests(job))) == (3, 1)


def test_what_another_session_writes_on_a_message_is_not_the_senders_work(job):
    was_sent = threading.Event()

    def script(request):
        if not request.mentions("DELEGATE"):
            is_asked = request.mentions("PLEASE") and was_sent.wait(60)
            return Answer(job.swapped(request).blocks, WEAK, pause=0.2) if is_asked else Answer([text("ready")])
        if len(request.results) == 2:
            was_sent.set()
            wait_until(job.author)
        message = tool("SendMessage", to="peer", message="PLEASE write", summary="write")
        return Answer([[tool("ToolSearch", query="select:SendMessage"), message, text("done")][len(request.results)]])

    job.script = script
    words = job.claude("--model", FLOOR, "--name", "peer", *STREAM)
    with subprocess.Popen(words, cwd=job.work, env=job.env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as peer:
        peer.stdin.write(prompts("hello").encode())
        peer.stdin.flush()
        wait_until(lambda: job.api.requests)
        done = job.run(*DELEGATE)
    assert (done.returncode, job.author(), job.verify()) == (4, WEAK, 4), done.stderr
