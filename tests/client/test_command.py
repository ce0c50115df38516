import shlex

import pytest

from guard.base.errors import UsageError
from guard.client.command import Command
from guard.client.settings import anchored


def parse(line):
    return Command.parse(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "launcher"),
    [
        ("claude 'ask claude' -p", "claude"),
        ("timeout -s TERM 1h /opt/claude-2.1 -p x", "timeout -s TERM 1h /opt/claude-2.1"),
        ("npx @anthropic-ai/claude-code@latest -p x", "npx @anthropic-ai/claude-code@latest"),
        ("flock /tmp/claude.lock /opt/claude -p x", "flock /tmp/claude.lock /opt/claude"),
        ("./wrapper --model claude-opus-5 -p x", "./wrapper"),
    ],
)
def test_the_client_is_found_behind_its_wrappers(line, launcher):
    assert shlex.join(parse(line).launcher) == launcher
    assert parse(line).words == shlex.split(line)


def test_a_command_without_print_is_refused():
    with pytest.raises(UsageError, match="-p"):
        parse("./nightly.sh")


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
