"""Every place in which the client can be told which model to use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from guard.client.definitions import definitions
from guard.client.folders import config_folder
from guard.client.settings import Settings, table
from guard.policy.names import RANK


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
    for name, model in table(settings, "modelOverrides").items():
        yield Choice(f'"modelOverrides" in {file}', str(model), alias=name)
    yield from in_variables(table(settings, "env"), f" in {file}")


def in_frontmatter(project: str) -> Iterator[Choice]:
    for each in definitions(project, config_folder()):
        if model := each.field("model"):
            agent = (each.field("name") or each.path.stem) if each.kind == "agents" else None
            yield Choice(str(each.path).removeprefix(project + "/"), model, agent)


def outside_plan_mode(model: str) -> str:
    return "sonnet" if model.lower().startswith("opusplan") else model
