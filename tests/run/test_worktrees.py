"""Runs in a git repository's subfolders and worktrees, on the real client."""

from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, GUARD, WEAK

ON_FLOOR = ("write", "--model", FLOOR, "--allowedTools", "Bash,EnterWorktree")
SIDE = ".claude/worktrees/side"


@pytest.mark.parametrize("pattern", ["drafts/*.md", ".claude/worktrees/*/drafts/*.md"])
@pytest.mark.parametrize("how", ["--worktree", "EnterWorktree", "installed"])
def test_a_worktrees_new_draft_is_sealed_but_not_what_was_checked_out(job, how, pattern):
    job.put("drafts/old.md", "by hand")
    job.commit()
    policy = ("--floor", FLOOR, "--artifact", pattern)
    entering = [Answer([tool("EnterWorktree", name="side")])] if how == "EnterWorktree" else []
    job.script = in_turn(*entering, Answer([tool("Bash", command="echo text >drafts/new.md")]))
    arguments = ON_FLOOR if entering else (*ON_FLOOR, "--worktree", "side")
    if how == "installed":
        policy = ("--config", str(job.put("policy.toml", f'floor = "{FLOOR}"\nartifacts = ["{pattern}"]')))
        job.guard("install", *policy)
    done = job.call(job.claude(*arguments)) if how == "installed" else job.run(*arguments, policy=policy)
    assert (done.returncode, job.verify(f"{SIDE}/drafts/new.md")) == (0, 0), done.stderr
    assert [path.name for path in job.work.rglob("*.models.jsonl")] == ["new.md.models.jsonl"]


def test_the_last_line_says_that_the_literal_artifact_was_left_unchanged(job):
    job.put("draft.md", "yesterday's")
    job.commit()
    job.script = in_turn(Answer([tool("Bash", command="echo text >draft.md")]))
    done = job.run(*ON_FLOOR, "--worktree", "side")
    assert "left unchanged: draft.md;" in done.stderr
    assert (done.returncode, job.verify(), job.verify(f"{SIDE}/draft.md")) == (0, 4, 0)


@pytest.mark.parametrize("folder", ["sub", "../linked"])
@pytest.mark.parametrize(("disabled", "status"), [(False, 0), (True, 4)])
def test_hooks_in_the_main_checkouts_local_settings_are_reckoned_with(transcript_job, folder, disabled, status):
    job = transcript_job
    job.put("sub/file", "")
    job.commit()
    job.call(["git", "worktree", "add", "../linked"])
    formatter = [{"matcher": "Write", "hooks": [{"type": "command", "command": "sleep 1; echo >>draft.md"}]}]
    job.put(".claude/settings.local.json", {"disableAllHooks": disabled, "hooks": {"PostToolUse": formatter}})
    job.script = in_turn(Answer([tool("Write", file_path="draft.md", content="text")]))
    done = job.call([GUARD, "run", *POLICY, "--", *job.claude(*ON_FLOOR)], cwd=job.work / folder)
    drafts = [path.read_text() for path in (job.work / folder).glob("draft.md")]
    assert (done.returncode, drafts) == (status, [] if disabled else ["text\n"]), done.stderr


def test_an_isolated_subagents_draft_is_sealed_in_its_worktree(job):
    job.put("drafts/old.md", "by hand")
    job.commit()
    child = in_turn(Answer([tool("Write", file_path="drafts/new.md", content="text")]))
    job.script = job.delegating(child, isolation="worktree")
    done = job.run("DELEGATE", "--model", FLOOR, policy=("--floor", FLOOR, "--artifact", "drafts/*.md"))
    (sidecar,) = job.work.rglob("*.models.jsonl")
    assert (done.returncode, sidecar.match("worktrees/*/drafts/new.md.*"), job.verify(sidecar)) == (0, True, 0)


@pytest.mark.parametrize(("model", "status"), [(FLOOR, 0), (WEAK, 3)])
def test_a_literal_artifact_may_be_made_in_the_worktree_alone(job, model, status):
    job.commit()
    job.script = in_turn(Answer([tool("Write", file_path="draft.md", content="text")], model))
    job.run(*ON_FLOOR, "--worktree", "side", options=("--mode", "observe"))
    (seal,) = job.sidecar("seal", f"{SIDE}/draft.md")
    assert (job.verify(f"{SIDE}/draft.md"), seal["tainted"]) == (status, model == WEAK)


def test_a_shell_that_writes_as_it_enters_a_worktree_is_the_author(job):
    job.commit()
    job.script = in_turn(Answer([tool("Bash", command="git worktree add site && cd site && echo text >post.md")]))
    done = job.run(*ON_FLOOR, policy=("--floor", FLOOR, "--artifact", "site/post.md"))
    assert (done.returncode, job.verify("site/post.md")) == (0, 0), done.stderr


def test_a_worktree_that_is_made_again_is_no_work_of_the_runs(job):
    job.put("drafts/old.md", "by hand")
    job.commit()
    job.guard("install", "--floor", FLOOR, "--artifact", "drafts/*.md")
    remove = Answer([tool("ExitWorktree", action="remove", discard_changes=True)])
    enter, again = (Answer([tool("EnterWorktree", name="side")]) for _ in range(2))
    job.script = in_turn(enter, remove, Answer([text("done")]), again)
    job.converse(["one", "two"], "--model", FLOOR, "--allowedTools", "EnterWorktree,ExitWorktree", guarded=False)
    assert (job.work / SIDE / "drafts/old.md").exists()
    assert (job.verdicts(), list(job.work.rglob("*.models.jsonl"))) == (["approved", "approved"], [])


@pytest.mark.parametrize("scopes", [["project"], ["project", "local"]])
def test_a_session_that_leaves_its_worktree_is_one_run_of_the_projects_pipeline(job, scopes):
    job.env["PATH"] += f":{Path(GUARD).parent}"
    job.put("model-floor.toml", f'floor = "{FLOOR}"\nartifacts = ["draft.md"]')
    job.guard("install", "--scope", scopes[0])
    job.commit()
    job.guard("install", "--scope", scopes[-1])
    leave = Answer([tool("ExitWorktree", action="keep")])
    job.script = in_turn(Answer([tool("Bash", command="echo text >draft.md")]), leave)
    job.call(job.claude(*ON_FLOOR, "--worktree", "side"))
    assert [start["pipeline"] for start in job.journal("start")] == ["work"]
    assert (job.verdicts(), job.verify(f"{SIDE}/draft.md")) == (["approved"], 0)


def test_a_draft_that_was_only_checked_out_does_not_stand_in_for_the_literal(job):
    job.put("draft.md", "yesterday's")
    job.commit()
    job.draft.unlink()
    job.script = in_turn()
    assert (job.run(*ON_FLOOR, "--worktree", "side").returncode, job.verdicts()) == (1, ["failed"])
