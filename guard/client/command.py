"""The client's command line."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from guard.base.errors import UsageError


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

_NO_HOOKS, _NO_TRANSCRIPT, _ELSEWHERE = "turns hooks off", "turns the transcript off", "runs the agent out of reach"
DISARMING_FLAGS = {
    "--bare": _NO_HOOKS,
    "--safe-mode": _NO_HOOKS,
    "--no-session-persistence": _NO_TRANSCRIPT,
    **dict.fromkeys(("--bg", "--background", "--cloud", "--environment"), _ELSEWHERE),
}


@dataclass(frozen=True)
class Argument:
    flag: str | None  # None for the prompt
    value: str | None
    words: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    launcher: tuple[str, ...]  # the client, and whatever wraps it: `timeout 1h claude`
    arguments: tuple[Argument, ...]

    @classmethod
    def of_client(cls, words: Sequence[str]) -> Self:
        length = _launcher_length(words)
        return cls(tuple(words[:length]), tuple(_arguments(list(words[length:]))))

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """A command for `run`. Anything else would be started for real by the probe."""
        command = cls.of_client(words)
        if not command.has("--print"):
            raise UsageError("give the client's own command, with -p, after the two dashes: -- claude -p PROMPT")
        return command

    @property
    def words(self) -> list[str]:
        return [*self.launcher, *(word for argument in self.arguments for word in argument.words)]

    @property
    def variables(self) -> dict[str, str]:
        """Those that the wrapper sets, as in `env NAME=VALUE claude`."""
        return {match[1]: match[2] for word in self.launcher if (match := re.match(r"(\w+)=(.*)", word))}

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


def _launcher_length(words: Sequence[str]) -> int:
    before_print = next((index for index, word in enumerate(words) if word in ("-p", "--print")), len(words))
    candidates = [
        index
        for index, word in enumerate(words[:before_print])
        if re.fullmatch(r"claude[\w.@-]*", os.path.basename(word)) and "=" not in word
        if index == 0 or words[index - 1] not in ("-u", "--model", "--fallback-model")
    ]
    # Not a wrapper's own argument, as in `flock claude.lock claude`. The client may be on another PATH than ours.
    runnable = (index for index in candidates if shutil.which(words[index]))
    return next(runnable, candidates[-1] if candidates else 0) + 1


def _arguments(words: list[str]) -> list[Argument]:
    arguments: list[Argument] = []
    while words:
        word = words.pop(0)
        if word == "--":
            return [*arguments, Argument(None, " ".join(words), (word, *words))]
        if word in ("-pc", "-cp"):
            words[:0] = ["-p", "-c"]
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
