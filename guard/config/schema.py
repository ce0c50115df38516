"""The shape of the policy file and of the MODEL_FLOOR_* variables."""

import difflib
import json
import re
import tomllib
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from guard.base.clock import DAY
from guard.base.errors import UsageError
from guard.config.durations import seconds
from guard.policy.rules import AgentRule
from guard.policy.validation import PolicyError


def _listed(value: object) -> object:
    """One name, several with commas between, or the JSON list that a variable may hold."""
    if not isinstance(value, str):
        return value
    is_json = re.match(r'\s*\[\s*["\]]', value)
    return json.loads(value) if is_json else re.split(r",(?![^{}]*\})", value)  # not the commas of {a,b}


def _paths(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _duration(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError('write a duration like "30m" or "1d"')
    return seconds(str(value))


def _wait(value: object) -> float:
    return 0 if re.fullmatch(r"0+ ?[a-z]*", str(value)) else _duration(value)


def _amount(value: object) -> object:
    if isinstance(value, bool):  # pydantic would take it for 1 or 0
        raise ValueError("write an amount as a number, or leave the key out")
    return value


Name = Annotated[str, AfterValidator(str.strip)]
Word = Annotated[Name, AfterValidator(str.lower)]
Names = Annotated[list[Name], NoDecode, BeforeValidator(_listed)]
Duration = Annotated[float, BeforeValidator(_duration)]


class Agent(BaseModel):
    model_config = ConfigDict(extra="forbid")
    floor: Annotated[Names, Field(min_length=1)]
    tools: Names = []
    effort: Word | None = None


class Cost(BaseModel):
    model_config = ConfigDict(extra="forbid")
    max_switch_usd: Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_amount)] | None = None
    over_limit: Word | None = None


class Settings(BaseSettings):
    """What is not set stays None, and takes its default from `Policy`."""

    model_config = SettingsConfigDict(
        env_prefix="MODEL_FLOOR_", env_ignore_empty=True, env_nested_delimiter="__", extra="forbid"
    )
    floor: Names = []
    allow: Names = []
    deny: Names = []
    pipeline: Name | None = None
    artifacts: Names = []
    mode: Word | None = None
    effort: Word | None = None
    git: bool | None = None
    commit: bool | None = None
    witness: Word | None = None
    trust_gateway: bool | None = None
    retries: Annotated[int, Field(ge=0, le=100), BeforeValidator(_amount)] | None = None
    retry_wait: Annotated[float, Field(le=DAY), BeforeValidator(_wait)] | None = None
    notify: Name | None = None
    expect_every: Duration | None = None
    gate_deadline: Duration | None = None
    keep: Duration | None = None
    names: dict[Name, Name] = {}
    agents: dict[
        Name, Annotated[Agent, BeforeValidator(lambda rule: rule if isinstance(rule, dict) else {"floor": rule})]
    ] = {}
    cost: Cost = Cost()


def parse_settings(content: bytes, path: str | None, variables: list[str]) -> dict[str, Any]:
    """The values that the file sets, with the variables over them."""

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return (env_settings, init_settings) if variables else (init_settings,)

    for name in variables:
        # pydantic-settings ignores unknown variables. Only near misses are refused, as Kubernetes adds its own.
        if meant := _near_miss(name.lower().removeprefix("model_floor_").partition("__")[0]):
            raise UsageError(f"{name} is not a setting. Did you mean MODEL_FLOOR_{meant.upper()}?")
    table = _read_toml(content, path)
    _check_keys(table)
    if "artifacts" in table:
        table["artifacts"] = _paths(table["artifacts"])
    try:
        values = Layered(**table).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            raise PolicyError(key, _unknown_key(str(problem["loc"][-1]))) from None
        raise PolicyError(key, problem["msg"].removeprefix("Value error, ") + ".") from None
    except ValueError as error:
        raise UsageError(f"a MODEL_FLOOR_* variable that holds a table must be JSON: {error}") from None
    cost: dict[str, Any] = values.pop("cost")
    return values | cost | {"agents": {name: AgentRule(**rule) for name, rule in values["agents"].items()}}


def _check_keys(table: dict[str, Any]) -> None:
    for key in table:
        # Checked here, as pydantic-settings takes a key like `_env_file` for an option of its own.
        if key not in Settings.model_fields:
            raise PolicyError(key, _unknown_key(key))
    # TOML puts a setting that is typed below a table into that table, where it would pass for a name.
    for name in ("agents", "names"):
        for key, value in table[name].items() if isinstance(table.get(name), dict) else ():
            if key.lower() in Settings.model_fields and not isinstance(value, dict):
                agent = f' For an agent of that name, write {key} = {{ floor = "..." }}.' if name == "agents" else ""
                raise PolicyError(f"{name}.{key}", _unknown_key(key.lower()) + agent)


def _near_miss(key: str) -> str | None:
    if key in Settings.model_fields:
        return None
    table, _, entry = key.partition("_")
    # Kubernetes names its variables after a Service, which may well be called model-floor-agents.
    if table in ("names", "agents", "cost") and not {"service", "port"} & set(entry.split("_")):
        return f"{table}__{entry}"
    spellings = {name: name for name in Settings.model_fields} | {name: f"cost__{name}" for name in Cost.model_fields}
    close = difflib.get_close_matches(key, spellings, n=1, cutoff=0.8)
    return spellings[close[0]] if close else None


def _read_toml(content: bytes, path: str | None) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in floor = "claude-opus-5", '
            "and paths need forward slashes."
        ) from None


def _unknown_key(key: str) -> str:
    homes = dict.fromkeys(Cost.model_fields, "under [cost]") | {"tools": "in an entry under [agents]"}
    homes |= dict.fromkeys(Settings.model_fields, "at the top of the file, above any [table]")
    if key in homes:
        return f"this key belongs {homes[key]}."
    close = difflib.get_close_matches(key.lower(), homes, n=1)
    return "unknown key. " + (f'Did you mean "{close[0]}"?' if close else f"The keys are {', '.join(homes)}.")
