"""The client's command line."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self


def _flags(names: str) -> frozenset[str]:
    return frozenset("--" + name for name in names.split())


_SHORT = {"-p": "--print", "-c": "--continue", "-r": "--resume", "-w": "--worktree", "-n": "--name", "-d": "--debug"}
_NO_VALUE = _flags(
    "print continue verbose bare safe-mode restricted fork-session no-session-persistence strict-mcp-config "
    "dangerously-skip-permissions allow-dangerously-skip-permissions allow-account-switch disable-slash-commands "
    "include-partial-messages include-hook-events replay-user-messages forward-subagent-text brief chrome no-chrome "
    "ide tmux bg background desktop ax-screen-reader exclude-dynamic-system-prompt-sections debug-to-stderr "
    "mcp-debug init maintenance"
)
_MANY_VALUES = _flags("add-dir allowedTools allowed-tools disallowedTools disallowed-tools betas file mcp-config tools")
# Their value is free text, so it may start with a dash.
_ANY_VALUE = _flags("system-prompt append-system-prompt name")

DISARMING_FLAGS = {
    "--bare": "turns hooks off",
    "--safe-mode": "turns hooks off",
    "--no-session-persistence": "turns the transcript off",
}
REMOTE_FLAGS = ("--bg", "--background", "--cloud", "--environment")

_SUBCOMMANDS = re.compile(
    "accept-program|agents|auth|auto-mode|doctor|gateway|import|install|logs|mcp|plugins?|purge|setup-token|update|upgrade"
)
_CLIENT_NAME = re.compile(r"claude(-code)?([-@]v?[\d.]+)?(\.exe)?")


@dataclass(frozen=True)
class Argument:
    flag: str | None  # None for the prompt
    value: str | None
    words: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    program: str
    arguments: tuple[Argument, ...]

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        return cls(words[0], tuple(_arguments(list(words[1:]))))

    @property
    def words(self) -> list[str]:
        return [self.program, *(word for argument in self.arguments for word in argument.words)]

    @property
    def prompt(self) -> str:
        return next((argument.value or "" for argument in self.arguments if argument.flag is None), "")

    @property
    def streams_input(self) -> bool:
        return self.value("--input-format") == "stream-json"

    @property
    def streams_output(self) -> bool:
        return self.value("--output-format") == "stream-json"

    @property
    def is_headless(self) -> bool:
        """The Agent SDKs give no -p."""
        return self.has("--print") or self.streams_input

    @property
    def starts_no_conversation(self) -> bool:
        """It asks for the version, for help, or for a subcommand like `plugin`."""
        asks = any(map(self.has, ("--version", "-v", "--help", "-h")))
        return asks or (not self.is_headless and bool(_SUBCOMMANDS.fullmatch(self.prompt)))

    def has(self, flag: str) -> bool:
        return any(argument.flag == flag for argument in self.arguments)

    def value(self, flag: str) -> str | None:
        """The last one counts, as in the client."""
        return next((argument.value for argument in reversed(self.arguments) if argument.flag == flag), None)

    def without(self, *flags: str | None) -> Self:
        # A harmless flag stays in each place, or a list option before it would swallow the prompt after it.
        filler = Argument("--print", None, ("-p",))
        return replace(self, arguments=tuple(filler if old.flag in flags else old for old in self.arguments))

    def with_options(self, options: Mapping[str, str]) -> Self:
        added = tuple(Argument(flag, value, (flag, value)) for flag, value in options.items())
        return replace(self, arguments=added + self.without(*options).arguments)

    def allowing(self, rules: Sequence[str]) -> Self:
        """Beside the user's own --allowedTools. With `=`, the option can't swallow the word after it."""
        added = tuple(Argument("--allowedTools", rule, (f"--allowedTools={rule}",)) for rule in rules)
        return replace(self, arguments=added + self.arguments)

    def with_prompt(self, prompt: str) -> Self:
        return replace(self, arguments=(Argument(None, prompt, (prompt,)), *self.without(None).arguments))


def client_position(words: Sequence[str]) -> int | None:
    """Where a command names the client: first, or after a wrapper like `timeout 1h`. None for a script."""
    for index, word in enumerate(words):
        is_client = _CLIENT_NAME.fullmatch(os.path.basename(word)) or "/claude/versions/" in word
        if is_client and (index == 0 or (shutil.which(word) and Command.parse(words[index:]).is_headless)):
            # Not a wrapper's own argument, as in `sudo -u claude claude`.
            is_named_again = index and client_position(words[index + 1 : index + 2]) == 0
            return index + bool(is_named_again)
    return None


def _arguments(words: list[str]) -> list[Argument]:
    arguments: list[Argument] = []
    while words:
        word = words.pop(0)
        if word == "--":
            return [*arguments, Argument(None, " ".join(words), (word, *words))]
        if re.fullmatch(r"-[pc]+[pcrwnd]", word):  # short flags together
            words[:0] = [f"-{letter}" for letter in word[1:]]
            continue
        if not word.startswith("-"):
            arguments.append(Argument(None, word, (word,)))
            continue
        name, equals, inline = word.partition("=")
        flag = _SHORT.get(name, name)
        values = [] if equals or flag in _NO_VALUE else _take_values(flag, words)
        arguments.append(Argument(flag, inline if equals else next(iter(values), None), (word, *values)))
    return arguments


def _take_values(flag: str, words: list[str]) -> list[str]:
    values: list[str] = []
    while words and (flag in _ANY_VALUE or not words[0].startswith("-")) and (flag in _MANY_VALUES or not values):
        values.append(words.pop(0))
    return values
