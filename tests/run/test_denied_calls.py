"""Calls that pass the gate, and that the user's own rules then stop."""

import json

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, WEAK

REFUSING_HOOK = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "exit 2"}]}]}}


def shell(command):
    return Answer([tool("Bash", command=command)])


@pytest.mark.parametrize(
    ("flags", "went_through"),
    [
        (("--disallowedTools=Bash(python3:*)",), []),
        ((), []),  # nobody is there to ask
        (("--allowedTools=Bash", "--settings", json.dumps(REFUSING_HOOK)), []),
        (("--allowedTools=Bash",), ["Bash"]),  # it ran, and failed
    ],
)
def test_only_a_call_that_ran_is_listed(job, flags, went_through):
    job.script = in_turn(shell("python3 -c 'exit(1)'"), Answer([text("weak")], WEAK))
    done = job.run("write", "--model", FLOOR, *flags)
    assert f"went through: {', '.join(went_through) or 'none'}\n" in done.stderr
    report = json.loads(job.guard("show", "--last", "--format", "json").stdout)
    assert [call["tool"] for call in report["calls"]] == went_through


def test_it_does_not_bar_a_retry(transcript_job):
    job = transcript_job
    job.script = job.delegating(in_turn(shell("python3 -c 1"), job.writing(model=WEAK), then=job.write_draft))
    done = job.run("DELEGATE", "--model", FLOOR, options=("--retries", "1", "--retry-wait", "0"))
    assert (done.returncode, job.author()) == (0, FLOOR), done.stderr


def test_it_claims_no_file(job):
    def someone_else_writes(_):
        job.put("draft.md", "not the agent's")
        return Answer([text("I was not allowed")])

    job.script = in_turn(job.writing(), then=someone_else_writes)
    job.guard("run", *POLICY, "--", job.client, "-p", "write", "--model", FLOOR, "--permission-mode", "default")
    assert (job.draft.read_text(), job.verify()) == ("not the agent's", 4)
