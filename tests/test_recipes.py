"""Runs the shell blocks of the README and of docs/recipes.md as they stand."""

import json
import re
import sys
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, tool
from tests.support.job import in_turn
from tests.support.records import FLOOR, GUARD, WEAK

ROOT = Path(__file__).parent.parent


@pytest.fixture
def follow(job):
    (job.root / "bin").mkdir()
    (job.root / "bin/claude").symlink_to(job.client)
    job.env["PATH"] = f"{job.root}/bin:{Path(GUARD).parent}:/usr/bin:/bin"

    def follow(heading, page="docs/recipes.md"):
        section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return job.call(["sh", "-ec", "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))])

    return follow


def test_the_readme(job, follow):
    done = follow("Guard a job", "README.md")
    assert (done.returncode, "0 of 1 session" in done.stdout) == (0, True), done.stderr


def test_mcp(job, follow):
    server = {"command": sys.executable, "args": [str(ROOT / "tests/support/cms_server.py"), "filed"]}
    job.put("mcp.json", {"mcpServers": {"cms": server}})
    job.script = in_turn(Answer([tool("mcp__cms__file_draft", body="weak")], WEAK))
    assert (follow("A draft filed through MCP").returncode, (job.work / "filed").exists()) == (3, False)
    job.script = in_turn(Answer([tool("mcp__cms__file_draft", body="good")]))
    done = follow("A draft filed through MCP")
    (call,) = json.loads(done.stdout.removeprefix("done"))["calls"]
    assert (call["tool"], call["model"], (job.work / "filed").read_text()) == ("mcp__cms__file_draft", FLOOR, "good")


def test_a_pull_request(job, follow):
    job.put("../bin/gh", "#!/bin/sh\ncat >../body.md\n").chmod(0o755)
    job.put("../home/.gitconfig", "[user]\nname = t\nemail = t@example.com\n")
    job.call(["sh", "-c", "git init -q . && git init -q --bare ../origin && git remote add origin ../origin"])
    job.script = job.refusing(FLOOR)
    assert (follow("A pull request").returncode, job.call(["git", "ls-remote"]).stdout) == (3, "")
    job.script = job.write_draft
    assert follow("A pull request").returncode == 0
    assert "refs/heads/draft-" in job.call(["git", "ls-remote"]).stdout
    assert "approved" in (job.root / "body.md").read_text()


def test_observe_mode(job, follow):
    job.script = job.swapped
    done = follow("A first week in observe mode")
    assert (job.author(), done.stdout.startswith("done\n"), "1 of 1 session" in done.stdout) == (WEAK, True, True)


def test_a_gateway(job, follow):
    assert (follow("A gateway or Bedrock").returncode, job.author()) == (0, "writer-large")
    assert [each["model"] for each in job.sidecar("seal")[0]["responses"]] == [FLOOR]


def test_a_cheaper_subagent(job, follow):
    check = tool("Agent", description="d", prompt="p", subagent_type="link-check", run_in_background=False)
    parent = in_turn(job.writing(), Answer([check]))
    child = in_turn(Answer([tool("Write", file_path="fixed.md", content="weak")]))
    job.script = lambda request: (child if "haiku" in request.model else parent)(request)
    done = follow("A cheaper link-check subagent")
    assert (done.returncode, job.author(), "in link-check" in done.stdout) == (0, FLOOR, True), done.stderr
    assert (len(job.journal("denial")), job.switches()) == (1, [])
    assert not (job.work / "fixed.md").exists()


def test_the_agent_sdk(job, follow):
    """The SDK starts the client that it ships, so each version's own package goes first on the path."""
    job.env["PYTHONPATH"] = str(Path(job.client).parents[2])
    assert (follow("The Python Agent SDK").returncode, job.author()) == (0, FLOOR)
    assert job.sidecar("seal")[0]["client_version"] in job.call([job.client, "--version"]).stdout
    job.script = job.swapped
    assert (follow("The Python Agent SDK").returncode, job.author()) == (4, None)
