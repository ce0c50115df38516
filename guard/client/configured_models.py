"""Every place in which the client can be told which model to use."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from guard.client.folders import config_folder
from guard.client.settings import Settings, table
from guard.policy.names import RANK

_FRONTMATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)


@dataclass(frozen=True)
class Choice:
    place: str
    model: str
    agent: str | None = None
    alias: str | None = None  # the model applies only where this alias is asked for
    is_fallback: bool = False


def in_variables(variables: Mapping[str, object], place: str = "") -> Iterator[Choice]:
    names: dict[str, str | None] = {"ANTHROPIC_MODEL": None, "CLAUDE_CODE_SUBAGENT_MODEL": None}
    names |= {f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL": family for family in RANK}
    for name, alias in names.items():
        if variables.get(name):
            yield Choice(name + place, str(variables[name]), alias=alias)


def in_settings(settings: Settings, file: str) -> Iterator[Choice]:
    if settings.get("model"):
        yield Choice(f'"model" in {file}', str(settings["model"]))
    fallbacks = settings.get("fallbackModel") or []
    for model in fallbacks if isinstance(fallbacks, list) else str(fallbacks).split(","):
        yield Choice(f'"fallbackModel" in {file}', str(model).strip(), is_fallback=True)
    yield from in_variables(table(settings, "env"), f" in {file}")


def in_frontmatter(project: str) -> Iterator[Choice]:
    for root in dict.fromkeys((Path(project, ".claude"), Path(config_folder()))):
        for pattern in ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md"):
            for path in filter(Path.is_file, sorted(root.glob(pattern))):
                header = _FRONTMATTER.match(path.read_text(encoding="utf-8-sig", errors="replace"))
                fields = (
                    dict(re.findall(r"""^(name|model)\s*:\s*["']?([^"'#\n]*?)["']?\s*(?:#.*)?$""", header[1], re.M))
                    if header
                    else {}
                )
                if fields.get("model"):
                    agent = fields.get("name", path.stem) if pattern.startswith("agents") else None
                    yield Choice(str(path).removeprefix(project + "/"), fields["model"], agent)


def outside_plan_mode(model: str) -> str:
    return "sonnet" if model.lower().startswith("opusplan") else model
