"""The policy, and the one question that everything rests on: does this model meet its floor?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from guard.base.clock import DAY
from guard.base.errors import UsageError
from guard.policy.names import EFFORTS, NO_EFFORT, Model, anonymous, parse, plain

LONGEST_GATE_DEADLINE = DAY / 2


class Maker(NamedTuple):
    """Who produced a response."""

    model: str
    agent: str | None = None  # a subagent's type; None for the main conversation
    effort: str | None = None  # as asked for; None where that was not recorded


@dataclass(frozen=True)
class AgentRule:
    floor: list[str]
    tools: list[str] = field(default_factory=list)
    effort: str | None = None  # None leaves the main conversation's in force


@dataclass(frozen=True)
class Policy:
    floor: Sequence[str] = ()
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    effort: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    agents: Mapping[str, AgentRule] = field(default_factory=dict)
    mode: str = "enforce"
    pipeline: str = ""
    artifacts: Sequence[tuple[str, str]] = ()  # each a folder, and a path or pattern relative to it
    git: bool = False
    commit: bool = False
    witness: str = "auto"
    trust_gateway: bool = False
    retries: int = 0
    retry_wait: float = 30.0
    notify: str | None = field(default=None, repr=False)
    expect_every: float | None = None
    gate_deadline: float = 1800.0
    keep: float = 400 * DAY
    max_switch_usd: float | None = None
    over_limit: str = "deny"
    file: str | None = None

    @property
    def enforcing(self) -> bool:
        return self.mode != "observe"

    def model(self, name: str) -> Model | None:
        return parse(self._mapped.get(plain(name), name))

    def recorded(self, name: str) -> str:
        """How a served name stands in records."""
        return anonymous(self._mapped.get(plain(name), name))

    def canonical(self, name: str) -> str:
        model = self.model(name)
        return model.canonical if model else "unknown"

    def knows(self, name: str) -> bool:
        """Whether the name says which model it is."""
        return bool(self.model(name)) or plain(name) in self._allowed_names

    def same_model(self, one: str, other: str) -> bool:
        first, second = self.model(one), self.model(other)
        return first.may_be(second) if first and second else plain(one) == plain(other)

    def refusal(self, name: str, agent: str | None = None) -> str | None:
        """Why this model may not serve the main conversation, or a subagent of this type. None if it may."""
        model = self.model(name)
        if model is None:
            return None if self.knows(name) else f"{self.recorded(name)} is not a model name that can be read in full"
        for entry in self._models(self.deny):
            if model.may_be(entry):
                relation = "is" if model.is_covered_by(entry) else "may be"
                return f"{self.recorded(name)} {relation} denied ({entry.canonical})"
        floors = self.floor_of(agent)
        if any(map(model.is_covered_by, self._allowed_models)) or any(map(model.meets, self._models(floors))):
            return None
        if not floors:
            return f"{self.recorded(name)} is not in the allow list"
        relation = "is below" if model.version else "names no version, so it can't be shown to meet"
        whose = f" of the agent {agent}" if self.rule_of(agent) else ""
        return f"{self.recorded(name)} {relation} the floor {' or '.join(map(self.recorded, floors))}{whose}"

    def refusal_of_maker(self, maker: Maker) -> str | None:
        """For its model, or for an effort that is known to be too low."""
        if refusal := self.refusal(maker.model, maker.agent):
            return refusal
        if not maker.effort or not self.lacks_effort(maker.effort, maker.agent):
            return None
        asked = "no effort" if maker.effort == NO_EFFORT else f"{maker.effort} effort"
        return f"{self.recorded(maker.model)} was asked for {asked}, below the floor of {self.effort_of(maker.agent)}"

    def lacks_effort(self, effort: str, agent: str | None) -> bool:
        least = self.effort_of(agent)
        return least is not None and effort not in EFFORTS[EFFORTS.index(least) :]

    def refusal_of_call(self, tool: str, maker: Maker) -> str | None:
        """Why this maker may not use a tool that changes things."""
        if refusal := self.refusal_of_maker(maker):
            return refusal
        rule = self.rule_of(maker.agent)
        if not rule or not self.refusal_of_maker(maker._replace(agent=None)):
            return None
        if any(_grants(grant, tool) for grant in rule.tools):
            return None
        model = self.recorded(maker.model)
        return f"the agent {maker.agent} runs on {model}, below the main floor, and was not granted {tool}"

    def refusal_of_request(self, name: str, agent: str | None = None) -> str | None:
        """Like `refusal`, for a name that is yet to be resolved: None if what it resolves to might do."""
        model = self.model(name)
        if model is None:
            return None
        if model.version is None and not any(map(model.is_covered_by, self._models(self.deny))):
            floors = self._models(self.floor_of(agent))
            if any(map(model.family_meets, floors)) or any(map(model.may_be, self._allowed_models)):
                return None
            least = " or ".join(map(self.recorded, self.floor_of(agent) or self.allow))
            return f"no {model.family} model meets the floor {least}"
        return self.refusal(name, agent)

    def refusal_of_cost(self, usd: float | None) -> str | None:
        if self.max_switch_usd is None:
            return None
        if usd is None:
            return f"the switch has no cost estimate, so it can't be held to the limit of ${self.max_switch_usd:.2f}"
        over = usd > self.max_switch_usd
        return f"the switch would cost ${usd:.2f}, over the limit of ${self.max_switch_usd:.2f}" if over else None

    def rule_of(self, agent: str | None) -> AgentRule | None:
        return next((rule for name, rule in self.agents.items() if agent and name.lower() == agent.lower()), None)

    def floor_of(self, agent: str | None) -> Sequence[str]:
        rule = self.rule_of(agent)
        return rule.floor if rule else self.floor

    def effort_of(self, agent: str | None) -> str | None:
        """The least effort that will do, if any is asked."""
        rule = self.rule_of(agent)
        effort = (rule and rule.effort) or self.effort
        return None if effort == NO_EFFORT else effort

    def recorded_agents(self) -> dict[str, AgentRule]:
        return {
            name.lower(): replace(rule, floor=list(map(self.recorded, rule.floor)))
            for name, rule in self.agents.items()
        }

    @cached_property
    def _mapped(self) -> dict[str, str]:
        return {plain(name): target for name, target in self.names.items()}

    @cached_property
    def _allowed_models(self) -> list[Model]:
        return list(filter(None, map(self.model, self.allow)))

    @cached_property
    def _allowed_names(self) -> set[str]:
        """As served, and as they stand in records."""
        return {plain(spelling) for name in self.allow for spelling in (name, anonymous(name))}

    def _models(self, names: Sequence[str]) -> list[Model]:
        models = [model for model in map(self.model, names) if model]
        if len(models) < len(names):
            raise UsageError(f"the policy holds a model name that can't be read, among {', '.join(names)}")
        return models


def _grants(grant: str, tool: str) -> bool:
    return tool.startswith(grant[:-1]) if grant.endswith("*") else tool == grant
