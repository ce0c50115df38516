"""The policy, and the one decision that everything rests on: does this model meet its floor?"""

from __future__ import annotations

from guard.base.errors import UsageError
from guard.policy.names import RANK, Model, anonymous, parse, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, TypedDict

    class AgentRule(TypedDict):
        floor: list[str]
        tools: list[str]


DAY = 86400.0
LONGEST_GATE_DEADLINE = DAY / 2


class Policy:
    """Holds plain values only, so that `Policy(**vars(policy))` is a copy and a hook can load it from a snapshot."""

    def __init__(
        self,
        *,
        floor: Sequence[str] = (),
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
        names: Mapping[str, str] | None = None,
        agents: Mapping[str, AgentRule] | None = None,
        mode: str = "enforce",
        pipeline: str = "",
        artifacts: Sequence[tuple[str, str]] = (),
        expect_every: float | None = None,
        gate_deadline: float = 1800.0,
        keep: float = 400 * DAY,
        max_switch_usd: float | None = None,
        over_limit: str = "deny",
        file: str | None = None,
    ) -> None:
        self.floor = list(floor)
        self.allow = list(allow)
        self.deny = list(deny)
        self.names = {plain(name): target for name, target in (names or {}).items()}
        self.agents = {agent.lower(): rule for agent, rule in (agents or {}).items()}
        self.mode = mode
        self.pipeline = pipeline
        self.artifacts = list(artifacts)  # each a folder, and a path or glob relative to it
        self.expect_every = expect_every
        self.gate_deadline = gate_deadline
        self.keep = keep
        self.max_switch_usd = max_switch_usd
        self.over_limit = over_limit
        self.file = file

    def replace(self, **changes: Any) -> Policy:
        return Policy(**(vars(self) | changes))

    @property
    def enforcing(self) -> bool:
        return self.mode != "observe"

    def model(self, name: str) -> Model | None:
        return parse(self.names.get(plain(name), name))

    def recorded(self, name: str) -> str:
        """How a served name stands in records."""
        return anonymous(self.names.get(plain(name), name))

    def canonical(self, name: str) -> str:
        model = self.model(name)
        return model.canonical if model else "unknown"

    def same_model(self, one: str, other: str) -> bool:
        first, second = self.model(one), self.model(other)
        return first.may_be(second) if first and second else plain(one) == plain(other)

    def refusal(self, name: str, agent: str | None = None) -> str | None:
        """Why this model may not serve the main conversation, or a subagent of this type. None if it may."""
        model, shown = self.model(name), self.recorded(name)
        if model is None:
            return f"{shown} is not a model name that can be read in full"
        for entry in self._models(self.deny):
            if model.may_be(entry):
                return f"{shown} {'is' if model.is_covered_by(entry) else 'may be'} denied ({entry.canonical})"
        floors = self.floor_of(agent)
        if any(map(model.is_covered_by, self._models(self.allow))) or any(map(model.meets, self._models(floors))):
            return None
        if not floors:
            return f"{shown} is not in the allow list"
        relation = "is below" if model.version else "names no version, so it can't be shown to meet"
        whose = f" of the agent {agent}" if self._rule(agent) else ""
        return f"{shown} {relation} the floor {' or '.join(map(self.recorded, floors))}{whose}"

    def remedy(self, name: str, agent: str | None = None) -> str:
        """The change of policy that would admit a refused name, where the refusal may come as a surprise."""
        model, floors = self.model(name), self.floor_of(agent)
        if model is None:
            return f'. If you know which model it is, add a line under [names]: "{name}" = "claude-FAMILY-VERSION"'
        if model.version is None:
            return ""
        stronger = any(RANK[model.family] > RANK[floor.family] for floor in self._models(floors))
        if stronger and not any(map(model.may_be, self._models(self.deny))):
            entries = ", ".join(f'"{self.recorded(entry)}"' for entry in [*floors, model.canonical])
            return f". Only its version falls short; to admit it, set floor = [{entries}]"
        return ""

    def refusal_of_request(self, name: str, agent: str | None = None) -> str | None:
        """Like `refusal`, for a name that is yet to be resolved: None if what it resolves to might do."""
        model = self.model(name)
        if model is None:
            return None
        if model.version is None and not any(map(model.is_covered_by, self._models(self.deny))):
            floors, allowed = self._models(self.floor_of(agent)), self._models(self.allow)
            if any(map(model.family_meets, floors)) or any(map(model.may_be, allowed)):
                return None
            least = " or ".join(map(self.recorded, self.floor_of(agent) or self.allow))
            return f"no {model.family} model meets the floor {least}"
        return self.refusal(name, agent)

    def refusal_of_call(self, tool: str, name: str, agent: str | None) -> str | None:
        """Why this model may not use a tool that changes things."""
        rule = self._rule(agent)
        if refusal := self.refusal(name, agent):
            return refusal
        if rule is None or not self.refusal(name) or any(_grants(grant, tool) for grant in rule["tools"]):
            return None
        return f"the agent {agent} runs on {self.recorded(name)}, below the main floor, and was not granted {tool}"

    def refusal_of_cost(self, usd: float | None) -> str | None:
        if self.max_switch_usd is None:
            return None
        if usd is None:
            return f"the switch has no cost estimate, so it can't be held to the limit of ${self.max_switch_usd:.2f}"
        over = usd > self.max_switch_usd
        return f"the switch would cost ${usd:.2f}, over the limit of ${self.max_switch_usd:.2f}" if over else None

    def floor_of(self, agent: str | None) -> list[str]:
        rule = self._rule(agent)
        return rule["floor"] if rule else self.floor

    def _rule(self, agent: str | None) -> AgentRule | None:
        return self.agents.get(agent.lower()) if agent else None

    def _models(self, names: list[str]) -> list[Model]:
        models = [self.model(name) for name in names]
        if not all(models):
            raise UsageError(f"the policy holds a model name that can't be read, among {', '.join(names)}")
        return [model for model in models if model]


def _grants(grant: str, tool: str) -> bool:
    return tool.startswith(grant[:-1]) if grant.endswith("*") else tool == grant
