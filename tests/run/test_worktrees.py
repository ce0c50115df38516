"""Runs in a git repository's subfolders and worktrees, on the real client."""

import pytest

from guard.drill.scripted_api import Answer, tool
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, GUARD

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
def test_hooks_in_the_main_checkouts_local_settings_are_reckoned_with(job, folder, disabled, status):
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
