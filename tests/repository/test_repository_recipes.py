"""Runs the shell blocks of docs/repositories.md as they stand, on the real client."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, tool
from tests.repository.project import COMMIT, GIT_CONFIG
from tests.support.job import in_turn
from tests.support.records import FLOOR, GUARD, WEAK

PAGE = Path(__file__).parents[2] / "docs/repositories.md"


def shell(job, script, folder="work", status=0):
    done = job.call(["sh", "-ec", script], cwd=job.root / folder)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def follow(job, heading, folder="work", status=0):
    section = PAGE.read_text().split(f"\n### {heading}\n")[1].split("\n### ")[0]
    shell(job, "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)), folder, status)


def bash(command):
    return Answer([tool("Bash", command=command)])


def edit(job, name, old, new, model=None):
    path = str(job.work / name)
    return Answer([tool("Read", file_path=path)]), Answer(
        [tool("Edit", file_path=path, old_string=old, new_string=new)], model
    )


@pytest.fixture
def job(newest_job):
    """In a clone of click's tree, with a colleague's clone in ../other."""
    job = newest_job
    (job.root / "bin").mkdir()
    (job.root / "bin/claude").symlink_to(job.client)
    job.env["PATH"] = f"{job.root}/bin:{Path(GUARD).parent}:/usr/bin:/bin"
    shutil.copytree(Path(find_spec("click").origin).parent, job.work / "click", ignore=shutil.ignore_patterns("*.pyc"))
    job.put("../home/.gitconfig", GIT_CONFIG)
    job.put("model-floor.toml", f'floor = "{FLOOR}"\n')
    job.put("log.md", "# Log\n")
    shell(job, f"git init -q; {COMMIT}; git clone -q --bare . ../origin; git remote add origin ../origin")
    shell(job, "git fetch -q; git branch -qu origin/main; git clone -q ../origin ../other")
    return job


@pytest.mark.parametrize("artifacts", ["", "log.md"], ids=["alone", "with a sidecar"])
def test_a_daily_job_whose_agent_pulls_and_commits(job, artifacts):
    job.env["MODEL_FLOOR_ARTIFACTS"] = artifacts
    first = shell(job, "git rev-parse HEAD").strip()
    for day in range(3):
        entry = edit(job, "log.md", "# Log\n", f"# Log\nDay {day}\n")
        steps = in_turn(bash("git pull --rebase"), *entry, bash("git add log.md && git commit -m entry"))

        def script(request, day=day, steps=steps):
            if not request.results:
                shell(job, f"git pull -q; echo {day} >> theirs.md; {COMMIT}; git push -q", "other")
            return steps(request)

        job.script = script
        follow(job, "A daily job that commits")
        assert shell(job, "git status --porcelain") == ""
        assert "theirs.md" in shell(job, "git show --name-only HEAD~2")  # so the agent's own pull worked
    files = json.loads(shell(job, f"git pull -q; model-floor verify --diff {first} --json", "other", 4))["files"]
    assert files == [{"path": "log.md", "lines": {"approved": 3}}, {"path": "theirs.md", "lines": {"unrecorded": 3}}]
    lines = json.loads(shell(job, "model-floor blame log.md --json", "other"))
    assert ([line["model"] for line in lines], len({line["run_id"] for line in lines})) == ([None, *[FLOOR] * 3], 4)


def test_a_nightly_pull_request_reaches_its_reviewer(job):
    job.env |= {name: str(job.root / name) for name in ("PRIVATE_KEY", "PUBLIC_KEY", "GITHUB_STEP_SUMMARY")}
    job.env["BRANCH"] = "nightly"
    removed = len((job.work / "click/_winconsole.py").read_text().splitlines())
    job.script = in_turn(
        *edit(job, "click/core.py", "class Context:\n", "class Context:  # one for each call\n"),
        bash("git rm -q click/_winconsole.py; mkdir .github; echo 'on: push' > .github/ci.yml"),
        bash(COMMIT),
    )
    follow(job, "A nightly pull request")
    shell(job, "git clone -q origin early; git clone -q origin signer; rm -r home/.local", ".")
    follow(job, "Signing it in a separate job", "signer")
    follow(job, "Reviewing it", "early", 4)  # cloned before it was signed
    (job.root / "GITHUB_STEP_SUMMARY").unlink()
    shell(job, "git clone -q origin reviewer", ".")
    follow(job, "Reviewing it", "reviewer")
    summary = (job.root / "GITHUB_STEP_SUMMARY").read_text()
    assert summary.startswith("### model-floor: approved\n")
    assert f"| `{FLOOR}` | approved | 2 |" in summary
    assert f"| `a command of {FLOOR}` | approved | {removed + 1} |" in summary


@pytest.mark.parametrize("witness", ["relay", "transcript"])
def test_either_witness_credits_the_model_that_served(job, witness):
    job.script = in_turn(
        *edit(job, "log.md", "# Log\n", "# Log\nOne.\n"),
        edit(job, "log.md", "One.\n", "One.\nTwo.\n", WEAK)[1],
        bash("echo Three. >> log.md"),
    )
    job.run(
        "go", "--model", FLOOR, "--allowedTools", "Bash", policy=("--git", "--mode", "observe", "--witness", witness)
    )
    lines = json.loads(shell(job, "model-floor blame log.md --json"))
    assert [line["model"] for line in lines] == [None, FLOOR, "claude-haiku-4-5", FLOOR]


def test_a_worktree_of_the_clients(job):
    job.script = in_turn(Answer([tool("Write", file_path="new.md", content="a\n")]), bash(COMMIT))
    done = job.run("go", "--model", FLOOR, "--allowedTools", "Bash", "--worktree", "w", policy=("--git", "--commit"))
    assert done.returncode == 0, done.stderr
    files = json.loads(shell(job, "model-floor verify --diff main --json", "work/.claude/worktrees/w"))["files"]
    assert files == [{"path": "new.md", "lines": {"approved": 1}}]
