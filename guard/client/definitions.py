"""The Markdown files that define agents, commands and skills, and what a turn takes from the last two."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from guard.base.codec import loads
from guard.client.checkouts import Checkout
from guard.client.lines import Line
from guard.client.tools import argument

_FRONTMATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_FILES = {"agents": "**/*.md", "commands": "**/*.md", "skills": "*/SKILL.md"}


@dataclass(frozen=True)
class Definition:
    kind: str
    path: Path
    name: str  # as its place gives it
    header: str

    def field(self, key: str) -> str | None:
        match = re.search(rf"""^{key}\s*:\s*["']?([^"'#\n]*?)["']?\s*(?:#.*)?$""", self.header, re.MULTILINE)
        return match[1] if match else None

    def answers_to(self, name: str) -> bool:
        return self.kind != "agents" and name in (self.name, self.field("name"))

    @property
    def has_hooks(self) -> bool:
        return bool(re.search(r"\bhooks\W*:", self.header, re.IGNORECASE))

    @property
    def restricts_tools(self) -> bool:
        return self.has_hooks or bool(re.search(r"\bdisallowed-?tools\W*:", self.header, re.IGNORECASE))


def definitions(project: str, config: str) -> Iterator[Definition]:
    """The project's, up to the top of its checkout, and the user's. But no plugin's."""
    checkout = Checkout.around(project)
    above = [folder for folder in Path(project).parents if checkout and folder.is_relative_to(checkout.top)]
    for root in dict.fromkeys([*(folder / ".claude" for folder in (Path(project), *above)), Path(config)]):
        for kind, pattern in _FILES.items():
            readable = (path for path in (root / kind).glob(pattern) if os.access(path, os.R_OK))
            for path in sorted(filter(Path.is_file, readable)):
                header = _FRONTMATTER.match(path.read_text(encoding="utf-8-sig", errors="replace"))
                name = ":".join(path.relative_to(root / kind).with_suffix("").parts).removesuffix(":SKILL")
                yield Definition(kind, path, name, header[1] if header else "")


def text_in(line: Line) -> str:
    return "".join(str(loads(block.text)) for block in line.blocks if block.type == "text")


def invoked_names(line: Line) -> list[str]:
    """The slash command of a prompt, or the skills that a response calls."""
    if line.is_prompt:
        return re.findall(r"<command-name>/?([^<]+)</command-name>", text_in(line))
    calls = (block for block in line.blocks if block.name == "Skill")
    return [str(argument(loads(call.input), "skill")).removeprefix("/") for call in calls]


def granted_tools(line: Line) -> list[str]:
    """The `allowed-tools` of a command or skill, which last until the next prompt."""
    match loads(line.attachment):
        case {"type": "command_permissions", "allowedTools": list(rules)}:
            return list(map(str, rules))
    return []
