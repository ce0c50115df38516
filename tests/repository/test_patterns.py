import pytest

from guard.artifacts.patterns import Artifacts
from guard.base.errors import UsageError

FILES = {"a.md", "b.txt", "[slug].md", ".hidden/c.md", "docs/d.md", "docs/deep/e.md", "node_modules/x/f.md"}


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "[odd] {name,s}"
    for name in {*FILES, "a.md.models.jsonl", ".git/g.md"}:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "docs/up").symlink_to("..")
    (root / "linked").symlink_to("docs")
    return root


def artifacts(root, *patterns):
    return Artifacts([(str(root), pattern) for pattern in patterns], str(root / "state"))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["**"], FILES - {".hidden/c.md"}),
        (["{a,b}.{md,txt}"], {"a.md", "b.txt"}),
        (["{docs,.hidden}/*.md"], {"docs/d.md", ".hidden/c.md"}),
        (["*/*.md"], {"docs/d.md"}),
        ([".*/*.md"], {".hidden/c.md"}),
        (["linked/*.md"], {"docs/d.md"}),
        (["../*/docs/*.md"], {"docs/d.md"}),
        (["[slug].md"], {"[slug].md"}),
        (["!node_modules", "**/*.md", "!**/{deep,up}/**", "!./[[]*"], {"a.md", "docs/d.md"}),
        (["docs/**", "!docs/*.md"], {"docs/deep/e.md"}),
        (["a.md", "*.{md,txt}", "!*.md"], {"a.md", "b.txt"}),
    ],
)
def test_the_search_and_the_test_of_one_path_agree(tree, patterns, expected):
    watched = artifacts(tree, *patterns)
    assert watched.files() == {str(tree / name) for name in expected}
    assert {name for name in FILES if watched.holds(str(tree / name))} == expected


def test_patterns_under_which_nothing_changed_are_named_as_typed(tree):
    watched = artifacts(tree, "a.md", "./*.{txt,rst}", "docs/*", "docs/deep/*", "!docs/deep")
    assert watched.unmatched([str(tree / "docs/d.md"), str(tree / "docs/deep/e.md")]) == [
        "./*.{txt,rst}",
        "docs/deep/*",
    ]


@pytest.mark.parametrize(("pattern", "message"), [("!*.md", "only excludes"), ("{1..5000}.md", "alternatives")])
def test_a_pattern_that_cannot_work_is_refused(tree, pattern, message):
    with pytest.raises(UsageError, match=message):
        artifacts(tree, pattern).files()
