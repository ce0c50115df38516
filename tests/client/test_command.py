import shlex

import pytest

from guard.client.command import Command, client_position
from guard.client.settings import anchored


def parse(line):
    return Command.parse(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "position"),
    [
        ("claude 'ask claude' -p", 0),
        ("/opt/claude-2.1 -p x", 0),
        ("timeout -s TERM 1h claude -p x", 4),
        ("flock claude.lock claude -p x", 2),
        ("sudo -u claude claude -p x", 3),
        ("npx @anthropic-ai/claude-code@latest -p x", None),
        ("./job.sh -p blog", None),
        ("./claude-nightly.sh -p blog", None),
        ("make claude", None),
    ],
)
def test_the_client_is_found_behind_its_wrappers_and_a_script_is_not_taken_for_it(
    line, position, tmp_path, monkeypatch
):
    (tmp_path / "claude").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert client_position(shlex.split(line)) == position


def test_short_flags_may_stand_together():
    assert parse("claude -pr 123 write").value("--resume") == "123"


def test_text_that_looks_like_a_flag_is_no_flag():
    assert not parse("claude -p --append-system-prompt --bare x").has("--bare")
    assert not parse("claude -p -- --bare").has("--bare")


def test_the_last_value_counts_in_either_spelling():
    assert parse("claude -p --model haiku --model=opus x").value("--model") == "opus"


def test_removing_an_option_does_not_hand_the_prompt_to_a_list():
    changed = parse("claude -p --allowedTools Bash --settings a write").with_options({"--settings": "b"})
    assert Command.parse(changed.words).value(None) == "write"
    assert "a" not in changed.words


def test_rules_keep_their_meaning_in_another_folder():
    rules = ["Edit(/src/**)", "Read(//etc/**)", "Bash(/bin/ls)", "Edit(docs/*)"]
    moved = anchored({"permissions": {"deny": rules}}, "/conf")
    assert moved["permissions"]["deny"] == ["Edit(//conf/src/**)", *rules[1:]]
