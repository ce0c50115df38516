import json
import os

import pytest

from guard.base.errors import GuardError, UsageError
from guard.repository import lines, working_tree
from guard.repository.committing import commit_records
from tests.repository.project import COMMIT, FLOOR, OTHER, WEAK, Run

PUSHED = f"cd ../other; sed -i 's/return 9$/return 99/' app.py; echo theirs > theirs.md; {COMMIT}; git push -q"


def approved(**counts):
    return {name.replace("_", "."): {"approved": count} for name, count in counts.items()}


def test_all_that_git_would_see_is_recorded(project):
    with project.run() as run:
        run.edit("app.py", "return 3\n", "return 33\n")
        run.bash(
            "git rm -q old.py; mkdir build; echo cache > build/out; echo a > .hidden; touch empty; ln -s app.py link"
        )
        run.bash("printf 'a\\0b' > logo.png; chmod +x .gitignore")
    project.shell(COMMIT)
    expected = approved(app_py=2, old_py=1, _hidden=1, empty=1, link=1, logo_png=1, _gitignore=1)
    assert project.review(0) == expected
    text = project.records()[0].read_text()
    assert json.loads(text)["_type"] == "https://in-toto.io/Statement/v1"
    assert not any(private in text for private in ("build/out", "return 33", str(project.root)))


def test_a_run_that_changed_nothing_writes_no_record(project):
    project.put({"notes.md": "mine\n"})
    with project.run() as run:
        run.edit("app.py", "return 3\n", "return 33\n")
        run.bash("git checkout -q app.py; touch notes.md")
    assert not (project.work / ".model-floor").exists()


def test_the_index_objects_and_hooks_are_left_alone(project):
    project.shell("echo staged > staged.md; git add staged.md; touch app.py; git config core.safecrlf true")
    project.shell("git config core.autocrlf true; git config core.splitIndex true")
    for hook in ("post-index-change", "pre-commit", "post-commit", "reference-transaction"):
        project.shell(f"printf '#!/bin/sh\\ntouch ../hooked' > .git/hooks/{hook}; chmod +x .git/hooks/{hook}")
    listing = "find .git -type f -exec cksum {} +"
    before, run = project.shell(listing), Run(project)
    run.write("new.md", "a\n")
    paths = run.write_record()
    assert project.shell(listing) == before
    commit_records(paths, run.id)
    assert not (project.root / "hooked").exists()
    assert project.shell("git show --name-only --format=") == f".model-floor/runs/{run.id}.json\n"
    assert project.shell("git status --porcelain") == "A  staged.md\n?? new.md\n"


@pytest.mark.parametrize("then", ["true", COMMIT, "git stash -qu; git stash pop -q", "mv notes.md moved.md"])
def test_what_was_already_there_is_not_credited(project, then):
    project.shell("echo mine >> app.py; echo mine > notes.md")
    with project.run() as run:
        run.bash(f"echo ours >> app.py; {then}")
    project.shell(f"{COMMIT} --allow-empty")
    files = project.review(4)
    assert (files.pop("app.py"), *files.values()) == ({"approved": 1, "unrecorded": 1}, {"unrecorded": 1})


@pytest.mark.parametrize(
    "bring",
    [
        "git pull -q --rebase origin main",
        "git pull -q --no-rebase --no-edit origin main",
        "git fetch -q; git cherry-pick origin/main",
        f"git fetch -q; git merge -q --squash origin/main; {COMMIT}",
        "git fetch -q; git merge -q --no-commit origin/main; git commit -qm merge",
    ],
)
def test_what_git_brought_is_not_credited(project, bring):
    project.shell(PUSHED)
    with project.run() as run:
        run.bash(f"sed -i 's/return 1$/return 111/' app.py; {COMMIT}; {bring}")
    assert project.review(4, base="main") == {
        "app.py": {"approved": 2, "unrecorded": 2},
        "theirs.md": {"unrecorded": 1},
    }


@pytest.mark.parametrize(
    ("before", "during"),
    [
        ("echo mine >> old.py; git stash -q", "git stash pop -q"),
        (f"echo mine >> old.py; {COMMIT}", "git reset -q HEAD~"),
        (f"echo mine >> old.py; {COMMIT}", "git commit -q --amend -m again"),
        (f"git switch -qc side; echo mine >> old.py; {COMMIT}; git switch -q night", "git checkout side -- old.py"),
    ],
)
def test_a_persons_older_work_is_not_credited(project, before, during):
    project.shell(before)
    with project.run() as run:
        run.bash(f"{during}; echo ours >> old.py; {COMMIT}")
    assert project.review(4) == {"old.py": {"approved": 1, "unrecorded": 1}}


def test_the_same_edit_as_an_unmerged_branch_is_the_models(project):
    project.shell(f"git switch -qc yesterday; echo fix >> old.py; {COMMIT}; git switch -q night")
    with project.run() as run:
        run.write("old.py", "unused = True\nfix\n")
        run.bash(COMMIT)
    assert project.review(0) == approved(old_py=1)


@pytest.mark.parametrize(("how", "then"), [("--rebase", "rebase"), ("--no-rebase", "merge")])
def test_a_settled_conflict_is_the_models(project, how, then):
    project.shell(PUSHED)
    with project.run() as run:
        run.edit("app.py", "return 9\n", "return 90\n")
        run.bash(f"{COMMIT}; ! git pull -q {how} origin main")
        run.write("app.py", project.shell("git show origin/main:app.py").replace("return 99", "return 189"))
        run.bash(f"git add -A; GIT_EDITOR=true git {then} --continue")
    assert project.review(0) == approved(app_py=2)


def test_the_agents_commits_are_followed_through_amends_resets_and_branches(project):
    with project.run() as run:
        run.bash(f"git switch -qc one; echo a > a.md; {COMMIT}; echo b >> a.md; {COMMIT} --amend")
        run.bash(f"echo c >> a.md; {COMMIT}; git reset -q --soft HEAD~2; {COMMIT}")
        run.bash(f"git switch -q night; echo d > d.md; {COMMIT}")
    project.shell(f"git merge -q --no-edit one; echo a >> a.md; {COMMIT}")
    assert project.review(4) == {"a.md": {"approved": 3, "unrecorded": 1}, "d.md": {"approved": 1}}


def test_a_change_between_calls_claims_no_line(project):
    with project.run() as run:
        run.bash("true")
        run.meanwhile("echo theirs > theirs.md; echo theirs >> app.py; rm old.py")
        run.edit("app.py", "return 3\n", "return 33\n")
        run.recording.after_file_tool(str(project.work / "app.py"))
        run.meanwhile("echo later >> app.py")
        run.bash(COMMIT)
    unrecorded = {"unrecorded": 1}
    assert project.review(4) == {
        "app.py": {"approved": 2, "unrecorded": 2},
        "old.py": unrecorded,
        "theirs.md": unrecorded,
    }


def test_a_deletion_stays_the_runs_when_the_run_puts_a_file_in_its_folder(project):
    project.shell(f"mkdir a b; echo a > a/1; echo b > b/1; touch a/2 b/2; {COMMIT}; git tag base")
    with project.run() as run:
        run.bash("rm a/1 b/1")
        run.write("a/3", "c\n")
        run.meanwhile("touch b/2.models.jsonl")
    project.shell(COMMIT)
    assert project.review(0, base="base") == {name: {"approved": 1} for name in ("a/1", "a/3", "b/1")}


def test_a_touch_up_does_not_turn_weak_lines_into_unrecorded_ones(project):
    with project.run() as run:
        run.bash("echo weak > post.md", WEAK)
        run.meanwhile("echo mine >> post.md")
    project.shell(COMMIT)
    assert project.review(3, "--allow-unrecorded") == {"post.md": {"below_floor": 2}}


def test_a_copy_of_a_weak_runs_file_is_not_approved(project):
    with project.run() as run:
        run.write("weak.md", "a\n", WEAK)
    project.shell(f"{COMMIT}; git tag base")
    with project.run() as run:
        run.bash(f"cp weak.md post.md; cp old.py new.py; {COMMIT}")
    files = project.review(4, "--allow-unrecorded", base="base")
    assert (files, project.blame("post.md")) == ({"new.py": {"approved": 1}, "post.md": {"unverified": 1}}, [None])


def test_a_change_that_two_runs_could_have_made_is_unverified(project):
    with project.run() as run, Run(project, "another client").call():
        run.bash("echo a > post.md")
    project.shell(COMMIT)
    assert project.review(4, "--allow-unrecorded") == {"post.md": {"unverified": 1}}
    assert project.command("verify", project.records()[0]).exit_code == 4


@pytest.mark.parametrize("known", [True, False])
def test_each_model_keeps_its_own_lines(project, known):
    with project.run() as run:
        run.write("post.md", "One.\nTwo.\nThree.\n", FLOOR, known)
        run.edit("post.md", "Two.", "Deux.", WEAK, known)
        run.edit("post.md", "Three.", "Trois.", OTHER, known)
        run.bash(f"echo Four. >> post.md; mv post.md moved.md; {COMMIT}", FLOOR, known)
    assert project.blame("moved.md") == [FLOOR, WEAK, OTHER, FLOOR]
    assert project.blame("moved.md", "by_command") == [False, False, False, True]
    assert project.review(3) == {"moved.md": {"below_floor": 4}}


def test_what_a_hook_adds_after_a_write_is_made_by_a_command(project):
    with project.run() as run, run.call(target="post.md"):
        project.put({"post.md": "a\n"})
        run.recording.after_file_tool(str(project.work / "post.md"))
        run.meanwhile("echo b >> post.md")
    assert project.blame("post.md", "by_command") == [False, True]


def test_two_models_commands_in_one_file_are_told_apart(project):
    with project.run() as run:
        run.bash("echo a > post.md", OTHER)
        run.bash("echo b >> post.md")
    assert project.blame("post.md") == [OTHER, FLOOR]


def test_git_is_not_run_between_calls_of_one_model(project, monkeypatch):
    run = Run(project)
    with monkeypatch.context() as patch:
        patch.setattr("subprocess.run", lambda *words, **_: pytest.fail(f"{words} ran"))
        for number in range(3):
            run.write("post.md", f"{number}\n")
            with run.call():
                project.put({"other.md": f"{number}\n"})
    assert len(run.write_record()) == 1


def test_a_file_and_a_folder_change_places(project):
    project.shell(f"mkdir a; echo 1 > a/1; {COMMIT}; git tag base")
    with project.run() as run:
        run.bash("rm -r a old.py; echo a > a; mkdir old.py; echo 2 > old.py/2")
    project.shell(COMMIT)
    assert project.review(0, base="base") == {name: {"approved": 1} for name in ("a", "a/1", "old.py", "old.py/2")}


def test_a_rename_credits_only_the_lines_that_changed(project):
    with project.run() as run:
        run.bash(f"git mv app.py main.py; echo end >> main.py; git mv old.py older.py; {COMMIT}")
    assert project.review(0) == approved(main_py=1, older_py=1)
    assert project.blame("main.py") == [None] * 48 + [FLOOR]


@pytest.mark.parametrize("visited", [True, False])
def test_a_worktree_gets_its_own_record(project, visited):
    with project.run() as run:
        run.bash(f"git worktree add -q ../tree; cd ../tree; echo a > a.md; {COMMIT}")
        if visited:
            run.recording.visit(str(project.root / "tree"))
        run.bash(f"cd ../tree; echo b >> a.md; {COMMIT}")
    assert (project.review(0, folder="../tree"), project.records()) == (approved(a_md=2), [])


@pytest.mark.parametrize("then", ["true", "git worktree remove .claude/worktrees/w"])
def test_a_merged_worktrees_record_comes_home(project, then):
    with project.run() as run:
        run.bash("git worktree add -q .claude/worktrees/w")
        run.recording.visit(str(project.work / ".claude/worktrees/w"))
        run.write(".claude/worktrees/w/a.md", "a\n")
        run.bash(f"cd .claude/worktrees/w; {COMMIT}")
        run.recording.visit(str(project.work))
        run.bash(f"git merge -q w; {then}")
    assert project.review(0) == approved(a_md=1)


def test_filters_and_odd_names(project):
    project.shell("git config filter.shout.clean 'tr a-z A-Z'; git config core.autocrlf input")
    project.put({".git/info/attributes": "*.up filter=shout\n"})
    names = ["a.up", "crlf.txt", "new\nline", 'a "b" *', "-rf", os.fsdecode(b"caf\xe9")]
    with project.run() as run:
        for name in names:
            run.write(name, "diff --git a/a b/a\r\n-- b\r\n@@ -1 +1 @@")
    project.shell(COMMIT)
    assert project.review(0) == {name: {"approved": 3} for name in names}


def test_a_large_file_is_one_line_and_is_not_copied(project, monkeypatch):
    for module in (lines, working_tree):
        monkeypatch.setattr(module, "LARGEST_TEXT", 2000)
    with project.run() as run:
        run.bash("seq 5000 > data.csv")
    project.shell(COMMIT)
    assert project.review(0) == approved(data_csv=1)


def test_a_submodules_commit_is_one_line(project):
    project.shell(
        f"git -c protocol.file.allow=always submodule -q add {project.root}/origin lib; {COMMIT}; git tag base"
    )
    with project.run() as run:
        run.bash(f"cd lib; echo a > a.md; {COMMIT}")
    project.shell(COMMIT)
    assert project.review(0, base="base") == approved(lib=1)


def test_a_repository_with_no_commit(project):
    project.shell("rm -rf .git *.py; git init -q")
    with project.run() as run:
        run.bash(f"echo a > a.md; {COMMIT}")
    assert (project.blame("a.md"), project.blame(".gitignore")) == ([FLOOR], [None])


def test_an_amended_seal_replaces_the_record(project):
    with project.run("failed") as run:
        run.bash(f"echo a > a.md; {COMMIT}")
        commit_records(run.write_record(), run.id)
        assert project.review(0) == approved(a_md=1)
    assert project.review(4, "--allow-unrecorded") == {"a.md": {"failed": 1}}


def test_outside_a_checkout_the_run_does_not_start(project):
    project.shell("rm -rf .git")
    with pytest.raises(UsageError, match="needs a git checkout"):
        Run(project)


def test_commit_skips_ignored_records_and_says_when_it_fails(project):
    project.put({"build/a.models.jsonl": "", "b.models.jsonl": "", "c.models.jsonl": ""})
    commit_records([str(project.work / name) for name in ("build/a.models.jsonl", "b.models.jsonl")], "id")
    assert project.shell("git show --name-only --format=%s") == "Record run id\n\nb.models.jsonl\n"
    project.put({".git/index.lock": ""})
    with pytest.raises(GuardError, match="were not committed"):
        commit_records([str(project.work / "c.models.jsonl")], "id")


def test_a_weak_file_that_a_command_restores_is_not_approved(project):
    with project.run() as run:
        run.write("weak.py", "one\ntwo\n", WEAK)
        run.bash(COMMIT)
    project.shell("git rm -q weak.py; git commit -qm drop; git push -q origin HEAD:main")
    with project.run() as run:
        run.bash(f"git checkout HEAD~1 -- weak.py; {COMMIT}")
    assert project.review(4) == {"weak.py": {"unverified": 2}}


def test_an_early_commit_of_another_branch_is_not_credited(project):
    project.shell(f"git switch -qc theirs; seq 2 > n.py; {COMMIT}; seq 9 > n.py; {COMMIT}; git switch -q night")
    with project.run() as run:
        run.bash("git cherry-pick -n theirs~1; git commit -qm picked")
    assert project.review(4) == {"n.py": {"unrecorded": 2}}


@pytest.mark.parametrize(
    ("value", "model", "status", "verdict"), [("None", FLOOR, 0, "approved"), ("False", WEAK, 3, "below_floor")]
)
def test_a_rival_branch_takes_neither_another_edit_nor_a_weak_one(project, value, model, status, verdict):
    project.shell("git switch -qc rival; sed -i s/True/False/ old.py; git commit -qam rival; git switch -q night")
    with project.run() as run:
        run.bash(f"sed -i s/True/{value}/ old.py; {COMMIT}", model)
    assert project.review(status) == {"old.py": {verdict: 2}}


def test_a_record_is_not_committed_into_an_unfinished_rebase(project):
    project.shell(f"git switch -qc rival; echo 1 > old.py; {COMMIT}; git switch -q night")
    with pytest.raises(GuardError, match="unfinished"), project.run() as run:
        run.write("old.py", "2\n")
        run.bash(f"{COMMIT}; git rebase rival || true")
    project.shell("git rebase --abort")
    assert len(project.records()) == 1


def test_without_a_reflog_the_run_does_not_start(project):
    project.shell("git config core.logAllRefUpdates false; rm -r .git/logs")
    with pytest.raises(UsageError, match="logAllRefUpdates"):
        Run(project)


EARLY = f"echo 'early = 1' >> app.py; {COMMIT}"
LATE = f"seq -f 'late = %g' 9 >> app.py; {COMMIT}"


@pytest.mark.parametrize(
    ("theirs", "bring"),
    [
        (f"{EARLY}; {LATE}", "git cherry-pick -n theirs~1"),
        (f"{EARLY}; git revert --no-edit HEAD", "git cherry-pick -n theirs~1"),
        (f"{EARLY}; {LATE}", "git merge -q --squash theirs~1"),
        (f"{EARLY}; {LATE}", "git show theirs~1 | git apply"),
        (f"echo 'early = 1' >> app.py; {LATE}; sed -i /late/d app.py; {COMMIT}", "git merge -q --squash theirs"),
        (
            f"echo 'early = 1' >> app.py; {LATE}; sed -i /late/d app.py; {COMMIT}; {LATE}",
            "git merge -q --squash theirs~1",
        ),
        (f"{EARLY}; {LATE}; git merge -q --no-edit night", "git cherry-pick -n theirs~2"),
        ("echo 'early = 1' >> app.py; git stash -q; echo a > a; git stash -qu", "git stash apply -q stash@{1}"),
    ],
    ids=["picked", "since reverted", "squashed", "patch", "cut down", "built on", "since merged", "older stash"],
)
def test_part_of_another_branch_is_not_credited_in_a_file_that_has_changed_since(project, theirs, bring):
    project.shell(f"git branch theirs; sed -i 1d app.py; {COMMIT}; git tag base")
    project.shell(f"git switch -q theirs; {theirs}; git switch -q night")
    project.shell("git config log.follow true; git config log.diffMerges combined")  # which change what `log` prints
    with project.run() as run:
        run.bash(f"{bring}; echo ours >> app.py; {COMMIT}")
    assert project.review(4, base="base") == {"app.py": {"approved": 1, "unrecorded": 1}}


@pytest.mark.parametrize("theirs", ["\\n", "\\n}\\ntheirs()\\n"])
def test_blank_lines_and_brackets_do_not_give_a_change_to_another_branch(project, theirs):
    project.shell(f"git switch -qc theirs; printf '{theirs}' >> old.py; {COMMIT}; git switch -q night")
    with project.run() as run:
        run.bash(f"printf '\\n}}\\nours()\\n' >> old.py; {COMMIT}")
    assert project.review(0) == approved(old_py=3)


@pytest.mark.parametrize("looks", ["true", "git show --stat"])
def test_what_a_branch_merged_from_the_base_is_not_its_work(project, looks):
    project.shell(f"git switch -qc theirs; echo a > a; {COMMIT}; git switch -q night; echo 'n = 10' > n.py; {COMMIT}")
    project.shell("git switch -q theirs; git merge -q --no-edit night; git switch -q night")
    project.shell(f"echo 'n = 20' > n.py; {COMMIT}; git tag base")
    with project.run() as run:
        run.bash(f"{looks}; sed -i s/20/10/ n.py; {COMMIT}")
    assert project.review(0, base="base") == approved(n_py=2)


@pytest.mark.parametrize(
    ("first", "status", "lines"),
    [("git checkout -b work", 0, {"approved": 3}), ("git show --stat", 4, {"approved": 2, "unrecorded": 1})],
)
def test_a_small_commit_that_is_alike_is_chance_unless_a_command_may_have_picked_it(project, first, status, lines):
    project.shell(f"git switch -qc theirs; {EARLY}; echo 'return' >> app.py; {LATE}; git switch -q night")
    with project.run() as run:
        run.bash(f"{first}; printf 'early = 1\\nours\\nreturn\\n' >> app.py; {COMMIT}")
    assert project.review(status) == {"app.py": lines}


def test_a_branch_that_git_cannot_read_does_not_hide_another(project):
    project.shell(f"git switch -qc unread; {LATE}; git switch -qc theirs night; {EARLY}; git switch -q night")
    blob = project.shell("git rev-parse unread:app.py").strip()
    (project.work / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with project.run() as run:
        run.bash(f"git merge -q --squash theirs; echo ours >> app.py; {COMMIT}")
    assert project.review(4) == {"app.py": {"approved": 1, "unrecorded": 1}}
