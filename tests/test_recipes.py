"""Runs the shell blocks of the README and of docs/recipes.md as they stand."""

import json
import re
import sys
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.jobs.scripting import with_commands
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK

ROOT = Path(__file__).parent.parent


@pytest.fixture
def job(newest_job):
    return with_commands(newest_job)


@pytest.fixture
def follow(job):
    def follow(heading, page="docs/recipes.md", blocks=slice(None)):
        section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return job.call(["sh", "-ec", "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[blocks])])

    return follow


def test_the_readme(job, follow):
    done = follow("Guard a job", "README.md")
    assert (done.returncode, job.verify(), job.verdicts()) == (0, 0, ["approved"]), done.stderr


def test_a_script(job, follow):
    job.script = in_turn(job.writing(), Answer([text("done")]), Answer([text("a weak review")], WEAK))
    assert (follow("A script").returncode, (job.work / "site").exists()) == (3, False)
    job.script = in_turn(job.writing(), Answer([text("done")]), Answer([text("a review")]))
    done = follow("A script")
    assert (done.returncode, (job.work / "site/review.md").read_text()) == (0, "a review\n"), done.stderr


def test_an_sdk_program(job, follow):
    done = follow("An Agent SDK program")
    assert (done.returncode, done.stdout.startswith("done\ndone\n"), len(job.journal("start"))) == (0, True, 2)
    job.script = job.swapped
    for block in (slice(1), slice(1, 2)):
        done = follow("An Agent SDK program", blocks=block)
        assert (done.returncode != 0, "done" in done.stdout, job.verdicts()[-1]) == (True, False, "below_floor")
    assert (len(job.journal("start")), job.author()) == (4, FLOOR)


def test_an_effort_floor(job, follow):
    assert follow("An effort floor").returncode == 0
    assert [each["effort"] for each in job.sidecar("seal")[0]["responses"]] == ["high"]
    job.put(".claude/skills/quick/SKILL.md", "---\nname: quick\ndescription: d\neffort: low\n---\nhurry\n")
    job.put("../home/.claude/settings.json", {"permissions": {"allow": ["Skill"]}})
    job.script = in_turn(Answer([tool("Skill", skill="quick")]))
    assert follow("An effort floor").returncode == 3


def test_mcp(job, follow):
    server = {"command": sys.executable, "args": [str(ROOT / "tests/support/cms_server.py"), "filed"]}
    job.put("mcp.json", {"mcpServers": {"cms": server}})
    job.script = in_turn(Answer([tool("mcp__cms__file_draft", body="weak")], WEAK))
    assert (follow("A draft filed through MCP").returncode, (job.work / "filed").exists()) == (3, False)
    job.script = in_turn(Answer([tool("mcp__cms__file_draft", body="good")]))
    done = follow("A draft filed through MCP")
    (call,) = json.loads(done.stdout.removeprefix("done"))["calls"]
    assert (call["tool"], call["model"], (job.work / "filed").read_text()) == ("mcp__cms__file_draft", FLOOR, "good")


def test_observe_mode(job, follow):
    job.script = job.swapped
    done = follow("A first week in observe mode")
    assert (job.author(), done.stdout.startswith("done\n"), "below_floor" in done.stdout) == (WEAK, True, True)


def test_a_gateway(job, follow):
    assert (follow("A gateway or Bedrock").returncode, job.author()) == (0, "writer-large")
    assert [each["model"] for each in job.sidecar("seal")[0]["responses"]] == [FLOOR]
    job.script = in_turn(Answer([text("an echo")], headers={"x-litellm-model-name": f"anthropic/{WEAK}"}))
    assert follow("A gateway or Bedrock").returncode == 3


def test_a_cheaper_subagent(job, follow):
    check = tool("Agent", description="d", prompt="p", subagent_type="link-check", run_in_background=False)
    parent = in_turn(job.writing(), Answer([check]))
    child = in_turn(Answer([tool("Write", file_path="fixed.md", content="weak")]))
    job.script = lambda request: (child if "haiku" in request.model else parent)(request)
    done = follow("A cheaper link-check subagent")
    assert (done.returncode, job.author(), "in link-check" in done.stdout) == (0, FLOOR, True), done.stderr
    assert (len(job.journal("denial")), job.switches()) == (1, [])
    assert not (job.work / "fixed.md").exists()
