import json
import os

import pytest
from markdown_it import MarkdownIt

from guard.base.errors import UsageError
from tests.repository.project import COMMIT, FLOOR, OTHER, WEAK


@pytest.fixture
def night(project):
    with project.run() as run:
        run.edit("app.py", "return 3\n", "return 33\n")
        run.write("post.md", "One.\nTow.\n  Three.\n")
        run.bash(COMMIT)
    return project


@pytest.mark.parametrize(
    "change",
    [
        f"(cd ../other; echo top | cat - app.py > new; mv new app.py; {COMMIT}; git push -q); git pull -qr origin main",
        f"git reset -q --soft main; {COMMIT}",
        "git switch -qc release main; git merge -q --no-ff --no-edit night",
        f"git mv app.py main.py; git mv post.md moved.md; {COMMIT}",
        f"sed -i 's/$/\\r/' app.py post.md; {COMMIT}",
        f"sed -i 's/^ */\\t/; s/$/ /' post.md; {COMMIT}",
    ],
    ids=["rebase", "squash", "merge", "rename", "line endings", "white space"],
)
def test_a_verdict_survives(night, change):
    night.shell(change)
    assert list(night.review(0).values()) == [{"approved": 2}, {"approved": 3}]


@pytest.mark.parametrize(
    ("change", "name", "lines"),
    [
        ("sed -i s/Tow/Two/ post.md", "post.md", {"approved": 2, "unrecorded": 1}),
        ("echo One. >> post.md", "post.md", {"approved": 3, "unrecorded": 1}),
        ("echo One. >> old.py", "old.py", {"unrecorded": 1}),
        ("sed -i '1{h;d};2G' app.py", "app.py", {"approved": 2, "unrecorded": 2}),
        ("sed -i 's/    return 5/return 5/' app.py", "app.py", {"approved": 2, "unrecorded": 2}),
        ("git mv old.py old.py.off", "old.py.off", {"unrecorded": 1}),
        ("git mv old.py old.py.models.jsonl", "old.py", {"unrecorded": 1}),
        ("echo a > .model-floor/runs/job.sh", ".model-floor/runs/job.sh", {"unrecorded": 1}),
    ],
)
def test_a_persons_change_is_unrecorded(night, change, name, lines):
    night.shell(f"{change}; {COMMIT}")
    assert night.review(4)[name] == night.review(0, "--allow-unrecorded")[name] == lines


@pytest.mark.parametrize(("between", "status"), [("true", 0), (f"echo mine >> list; {COMMIT}", 4)])
def test_a_line_that_only_seems_to_have_moved_goes_with_the_runs(project, between, status):
    project.shell(f"printf 'a\\nb\\nc\\nd\\n' > list; {COMMIT}; git tag base")
    with project.run() as run:
        run.bash(f"sed -i '1i b\\nc\\nd' list; {COMMIT}")
    project.shell(between)
    with project.run() as run:
        run.bash(f"sed -i 5,7d list; {COMMIT}")
    assert project.review(status, base="base")["list"] == ({"unrecorded": 3} if status else {"approved": 2})


def test_a_merged_record_claims_nothing_more(night):
    night.shell(f"git rm -q post.md; {COMMIT}; git tag base; git revert --no-edit HEAD")
    assert night.review(4, base="base") == {"post.md": {"unrecorded": 3}}


def test_of_two_runs_that_claim_a_line_the_worse_has_it(project):
    for model in (WEAK, FLOOR):
        project.shell("rm -f post.md")
        with project.run() as run:
            run.write("post.md", "One.\n", model)
    project.shell(COMMIT)
    assert project.review(3) == {"post.md": {"below_floor": 1}}


def test_the_policy_is_the_bases(night):
    night.shell(f"cd ../other; echo 'floor = \"{OTHER}\"' > model-floor.toml; {COMMIT}; git push -q")
    night.shell("git fetch -q; echo 'floor = \"haiku\"' > model-floor.toml; mkdir sub")
    for options, folder in (((), "."), ((), "sub"), (("--config", "model-floor.toml"), ".")):
        assert night.review(3, *options, folder=folder)["post.md"] == {"below_floor": 3}
    assert night.review(0, "--floor", FLOOR) == night.review(0, base="main")
    night.put({"../mine.toml": f'floor = "{FLOOR}"'})
    assert night.review(0, "--config", "../mine.toml")["post.md"] == {"approved": 3}


@pytest.mark.parametrize(
    ("before", "base", "message"),
    [
        ("true", "origin/nope", "not a commit here"),
        ("true", "--all", "not a commit here"),
        ("git rev-parse HEAD > .git/shallow", "main", "too shallow"),
        ("git switch -q --orphan new; git commit -qm a --allow-empty", "main", "share no commit"),
        (f"git rm -q model-floor.toml; {COMMIT}; git tag base; git revert --no-edit HEAD", "base", "no floor is set"),
        ("rm -rf .git", "main", "needs a git checkout"),
    ],
)
def test_what_cannot_be_reviewed_is_refused(night, before, base, message):
    night.shell(before)
    with pytest.raises(UsageError, match=message):
        night.command("verify", "--diff", base, "--allow-unrecorded")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("truncate -s 200 $record", "damaged"),
        ("echo [] > $record", "damaged"),
        ("sed -i s/lines:v1/lines:v2/ $record", "later release"),
        ("cp $record .model-floor/runs/copy.json", "copy"),
    ],
)
def test_a_damaged_record_is_never_excused(night, damage, message):
    night.shell(f"record={night.records()[0]}; {damage}; {COMMIT}")
    done = night.command("verify", "--diff", "main", "--allow-unrecorded")
    assert (done.exit_code, message in " ".join(done.output.split())) == (4, True)
    assert night.command("blame", "post.md").exit_code == 4


def test_a_merged_record_may_be_removed_but_not_changed(night):
    night.shell(f"git tag base; sed -i s/{FLOOR}/{OTHER}/g {night.records()[0]}; {COMMIT}")
    assert night.review(4, base="base") == {}
    night.shell(f"git rm -qr .model-floor; {COMMIT}")
    assert night.review(0, base="base") == {}


def test_a_stored_verdict_is_judged_again(project):
    with project.run("approved") as run:
        run.bash(f"echo a > a.md; {COMMIT}", WEAK)
    assert project.review(3) == {"a.md": {"below_floor": 1}}


@pytest.mark.parametrize(
    "arguments", [(), ("a", "--diff", "main"), ("a", "--allow-unrecorded"), ("a", "--format", "markdown")]
)
def test_options_that_do_not_go_together(project, arguments):
    assert project.command("verify", *arguments).exit_code == 2


def test_the_summary_links_to_weak_and_unrecorded_lines(night):
    name = "a|`b` <img src=x> [c](d) @e\x1b.md"
    with night.run() as run:
        run.write(name, "a\nb\n", WEAK)
    night.shell(f"git rm -q old.py; {COMMIT}")
    os.environ |= {"GITHUB_SERVER_URL": "https://forge.example", "GITHUB_REPOSITORY": "o/r"}
    summary = night.command("verify", "--diff", "main", "--format", "markdown").stdout
    assert f"| `{FLOOR}` | approved | 5 |\n| `{WEAK}` | below_floor | 2 |\n| `unknown` | unrecorded | 1 |" in summary
    assert f"served by {WEAK} x1" in summary
    tokens = [child for token in MarkdownIt().parse(summary) for child in token.children or ()]
    head, base = night.shell("git rev-parse HEAD main").split()
    weak, removed = (token.attrs["href"] for token in tokens if token.type == "link_open")
    assert weak.startswith(f"https://forge.example/o/r/blob/{head}/a%7C") and weak.endswith("#L1-L2")
    assert removed == f"https://forge.example/o/r/blob/{base}/old.py?plain=1#L1-L1"
    assert {token.content for token in tokens if token.type == "html_inline"} == {"<code>", "</code>"}
    assert "\x1b" not in summary + night.command("verify", "--diff", "main").stdout


def test_a_long_summary_is_cut_short(project):
    project.shell(f"for n in $(seq 100); do echo $n > $n.md; done; {COMMIT}")
    assert "- and 60 more" in project.command("verify", "--diff", "main", "--format", "markdown").stdout


def test_blame_gives_a_repeated_line_to_the_run_that_added_it(project):
    with project.run() as run:
        run.edit("app.py", "def step_9", "def extra():\n    return 1\n\n\ndef step_9")
        run.bash(f"printf 'a\\0b' > logo.png; {COMMIT}")
    project.shell("echo mine >> app.py")
    assert project.blame("app.py") == [None] * 36 + [FLOOR] * 4 + [None] * 13
    (logo,) = json.loads(project.command("blame", "logo.png", "--json").stdout)
    assert logo == {"line": 1, "model": FLOOR, "verdict": "approved", "run_id": run.id, "by_command": True}
    assert f"approved    {FLOOR} {run.id} 37) def extra():" in project.command("blame", "app.py").stdout


@pytest.mark.parametrize(
    ("first", "status", "verdict"), [(WEAK, 3, "below_floor"), (None, 4, "unrecorded"), (OTHER, 0, "approved")]
)
def test_a_binary_file_is_approved_only_if_every_change_to_it_is(project, first, status, verdict):
    with project.run() as run:
        if first:
            run.write("a.bin", "\0one\ntwo\n", first)
    project.shell(f"printf '\\0one\\ntwo\\n' > a.bin; {COMMIT}")
    with project.run() as run:
        run.edit("a.bin", "one", "three")
        run.bash(COMMIT)
    assert project.review(status) == {"a.bin": {verdict: 1}}


def test_a_submodule_cannot_be_hidden(project):
    project.put({".gitmodules": '[submodule "v"]\n\tpath = v\n\turl = ../other\n\tignore = all\n'})
    project.shell(f"{COMMIT}; git push -q origin HEAD:main; git update-index --add --cacheinfo 160000,{'1' * 40},v")
    project.shell("git update-ref HEAD $(git commit-tree -p HEAD -m bump $(git write-tree))")
    assert project.review(4) == {"v": {"unrecorded": 1}}


@pytest.mark.parametrize(
    "then",
    [f"git push -q origin HEAD:main; {COMMIT}", f"{COMMIT}; git rm -rq .model-floor; git commit -qm tidy"],
    ids=["its record is in the base", "its record is removed"],
)
def test_weak_lines_are_not_excused_as_unrecorded(project, then):
    with project.run() as run:
        run.write("weak.py", "one\ntwo\n", WEAK)
    project.shell(then)
    assert project.review(3, "--allow-unrecorded") == {"weak.py": {"below_floor": 2}}


def test_a_damaged_record_is_not_excused_by_its_removal(project):
    project.put({"weak.py": "one\n", ".model-floor/runs/damaged.json": "{"})
    project.shell(f"{COMMIT}; git rm -rq .model-floor; git commit -qm tidy")
    assert project.review(4, "--allow-unrecorded") == {"weak.py": {"unrecorded": 1}}


@pytest.mark.parametrize("then", ["true", "git rm -rq .model-floor"], ids=["kept", "removed"])
@pytest.mark.parametrize(("damage", "status"), [("true", 3), ("truncate -s 200 .model-floor/runs/*", 4)])
def test_a_weak_runs_leftover_file_is_not_excused_whatever_became_of_its_record(project, damage, status, then):
    with project.run() as run:
        run.write("weak.py", "one\ntwo\n", WEAK)
    project.shell(f"{damage}; git commit -qam damage --allow-empty; git push -q origin HEAD:main; {then}; {COMMIT}")
    assert "weak.py" in project.review(status, "--allow-unrecorded")


def test_a_damaged_record_in_the_base_blocks_only_unrecorded_lines_until_it_is_removed(project):
    project.put({".model-floor/runs/damaged.json": "{"})
    project.shell(f"{COMMIT}; git push -q origin HEAD:main")
    with project.run() as run:
        run.bash(f"echo a > a.md; {COMMIT}")
    project.review(0, "--allow-unrecorded")
    project.shell(f"echo mine >> a.md; {COMMIT}")
    done = project.command("verify", "--diff", "origin/main", "--allow-unrecorded")
    assert (done.exit_code, "remove it in a pull request of its own" in " ".join(done.output.split())) == (4, True)
    project.shell(f"git switch -qc repair origin/main; git rm -qr .model-floor; {COMMIT}")
    project.review(0)
    project.shell("git push -q origin HEAD:main; git switch -q night")
    project.review(0, "--allow-unrecorded")
