"""Agents that use git and the shell on artifacts and their sidecars."""

import json
import time

import pytest

from guard.drill.scripted_api import Answer, tool
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, WEAK

WITH_SHELL = ("write", "--model", FLOOR, "--allowedTools=Bash")
DRAFTS = ("--artifact", "drafts/**/*.md")
SONNET = "claude-sonnet-5"


@pytest.fixture
def job(newest_job):
    return newest_job


def shell(command):
    return Answer([tool("Bash", command=command)])


def editing(path):
    read = tool("Read", file_path=str(path))
    return Answer([read]), Answer([tool("Edit", file_path=str(path), old_string=">", new_string=">\n")])


def test_a_committed_sidecar_does_not_get_in_gits_way(job):
    job.run(*WITH_SHELL)
    job.commit()
    job.script = in_turn(shell("git status --porcelain; git rebase -q HEAD && echo clean"))
    assert job.run(*WITH_SHELL).returncode == 0
    assert job.api.requests[-1].results[-1]["content"] == "clean"
    assert [record["event"] for record in job.sidecar()] == ["start", "seal"] * 2


def test_a_start_that_waited_comes_before_the_next_event(job):
    job.commit()
    job.script = job.swapped
    job.run(*WITH_SHELL)
    assert [record["event"] for record in job.sidecar()] == ["start", "switch", "halt", "seal"]


@pytest.mark.parametrize("by", ["Edit", "shell"])
def test_weak_text_stays_weak_when_its_sidecar_is_cleaned_away(job, by):
    job.put("draft.md", "old")
    job.commit()
    job.script = in_turn(editing(job.draft)[0], job.writing(model=WEAK))
    job.run(*WITH_SHELL, policy=(*POLICY, "--mode", "observe"))
    change = editing(job.draft) if by == "Edit" else [shell("echo more >> draft.md")]
    job.script = in_turn(shell("git clean -fq"), *change)
    assert (job.run(*WITH_SHELL).returncode, job.verify()) == (3, 3)
    assert len(job.sidecar("seal")) == 1


def test_weak_text_stays_weak_when_its_folder_is_removed_after_a_move(job):
    job.script = in_turn(job.writing("drafts/x/a.md", WEAK))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, *DRAFTS, "--mode", "observe"))
    job.script = in_turn(shell("mv drafts/x/a.md drafts/final.md && rm -r drafts/x"))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, *DRAFTS))
    assert job.verify("drafts/final.md") == 3


@pytest.mark.parametrize("how", ["merge", "merge and edit", "move"])
def test_text_keeps_its_makers_for_a_higher_floor(job, how):
    job.commit()
    job.call(["git", "checkout", "-qb", "other"])
    job.script = in_turn(job.writing("drafts/a.md", SONNET))
    job.run("write", "--model", SONNET, policy=("--floor", SONNET, *DRAFTS))
    job.commit()
    if how == "move":
        artifact, job.script = "drafts/b.md", in_turn(shell("mv drafts/a.md drafts/b.md"))
    else:
        job.call(["git", "checkout", "-q", "-"])
        then = editing(job.work / "drafts/a.md") if how == "merge and edit" else ()
        artifact, job.script = "drafts/a.md", in_turn(shell("git merge other"), *then)
    assert job.run(*WITH_SHELL, policy=("--floor", FLOOR, *DRAFTS)).returncode == 0
    assert (job.verify(artifact), job.verify(artifact, "--floor", FLOOR)) == (0, 3)


@pytest.mark.parametrize(("command", "status"), [("git cherry-pick -n other~1", 4), ("printf early >draft.md", 0)])
def test_an_early_text_of_another_branch_is_the_runs_only_if_it_wrote_it(job, command, status):
    job.commit()
    job.call(["git", "checkout", "-qb", "other"])
    for text in ("early", "late"):
        job.put("draft.md", text)
        job.commit()
    job.call(["git", "checkout", "-q", "-"])
    time.sleep(1)  # or the reflog, which has whole seconds, would show the run visiting that commit
    job.script = in_turn(shell(command))
    assert (job.run(*WITH_SHELL).returncode, job.draft.read_text(), job.verify()) == (status, "early", status)


def test_under_git_a_copy_of_text_that_a_sidecar_calls_weak_is_not_approved(job):
    job.script = in_turn(job.writing("notes.md", WEAK))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, "--artifact", "notes.md", "--mode", "observe"))
    job.commit()
    job.script = in_turn(shell("cp note?.md post.md"))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, "--git"), options=("--output", "answer.md"))
    job.commit()
    done = job.guard("verify", "--diff", "HEAD~", "--floor", FLOOR, "--json")
    lines = {
        file["path"]: [verdict for verdict, count in file["lines"].items() if count]
        for file in json.loads(done.stdout)["files"]
    }
    assert (done.returncode, lines) == (4, {"post.md": ["unverified"], "answer.md": ["approved"]})
    assert json.loads(job.guard("blame", "answer.md", "--json").stdout)[0]["model"] == FLOOR


def test_weak_text_that_is_copied_and_edited_in_one_response_stays_weak_without_hooks(job):
    job.script = in_turn(job.writing("weak.md", WEAK))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, "--artifact", "weak.md", "--mode", "observe"))
    steps = (shell("cp weak.md draft.md"), *editing(job.draft))
    job.script = in_turn(Answer([block for step in steps for block in step.blocks]))
    assert (job.run(*WITH_SHELL, "--bare").returncode, job.verify()) == (3, 3)
    assert job.draft.read_text().endswith("\n")


def test_a_script_does_not_launder_weak_text_through_its_output(job):
    job.script = in_turn(job.writing("weak.md", WEAK))
    job.run(*WITH_SHELL, policy=("--floor", FLOOR, "--artifact", "weak.md", "--mode", "observe"))

    def printing(command):
        script = f"{job.client} -p hi --model {FLOOR} >/dev/null; {command}"
        return job.guard("run", "--floor", FLOOR, "--output", "[slug].md", "--", "sh", "-c", script).returncode

    assert (printing("cat weak.md"), (job.work / "[slug].md").exists()) == (3, False)
    assert (printing("date"), job.verify("[slug].md"), job.sidecar("seal", "[slug].md")[-1]["by_command"]) == (
        0,
        0,
        True,
    )
