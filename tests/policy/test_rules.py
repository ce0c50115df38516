import pytest

from guard.policy.remedies import remedy
from guard.policy.rules import AgentRule, Maker, Policy

AGENTS = {
    "link-check": AgentRule(["haiku"]),
    "tester": AgentRule(["sonnet"], ["Bash", "mcp__ci__*"]),
}


@pytest.mark.parametrize(
    ("rules", "name", "approved"),
    [
        ({"floor": ["sonnet-5"]}, "claude-opus-5", True),
        ({"floor": ["sonnet-5"]}, "claude-3-opus-20240229", False),
        ({"floor": ["sonnet-5"]}, "claude-haiku-9", False),
        ({"floor": ["opus-4-9"]}, "claude-opus-4-10", True),
        ({"floor": ["fable-5"]}, "claude-mythos-5", True),
        ({"floor": ["opus"]}, "claude-3-opus-20240229", True),
        ({"floor": ["opus"]}, "opus", True),
        ({"floor": ["opus-5"]}, "opus", False),
        ({"floor": ["sonnet-5", "opus-4-8"]}, "claude-opus-4-8", True),
        ({"floor": ["opus-5"], "allow": ["haiku-4-5"]}, "claude-haiku-4-5-20251001", True),
        ({"allow": ["opus-5"]}, "claude-opus-5[1m]", True),
        ({"allow": ["opus-5"]}, "claude-opus-5-5", False),
        ({"allow": ["router-big"]}, "router-big", True),
        ({"allow": ["router-big"]}, "router-big-mini", False),
        ({"floor": ["opus-4-6"]}, "claude-opus-4.6-1m", True),
        (
            {"floor": ["opus-5"], "deny": ["opus-5-5"], "allow": ["opus-5-5"]},
            "us.anthropic.claude-opus-5-5-v1:0",
            False,
        ),
        ({"floor": ["opus-5"], "deny": ["opus-5"]}, "claude-opus-5-5", True),
        ({"floor": ["opus"], "deny": ["opus-5-5"]}, "claude-opus-latest", False),
        ({"floor": ["opus-5"], "names": {"Prod": "claude-opus-5"}}, "prod[1m]", True),
        ({"floor": ["opus-5"], "names": {"claude-opus-5": "haiku"}}, "claude-opus-5", False),
    ],
)
def test_a_model_is_approved_by_family_and_version(rules, name, approved):
    assert (Policy(**rules).refusal(name) is None) == approved


def test_an_unknown_name_comes_with_the_line_to_add():
    assert '[names]: "prod" = ' in remedy(Policy(floor=["opus"]), Maker("prod"))


def test_a_stronger_family_that_is_too_old_comes_with_the_list_that_admits_it():
    assert 'floor = ["sonnet-5", "claude-opus-4-8"]' in remedy(Policy(floor=["sonnet-5"]), Maker("claude-opus-4-8"))


@pytest.mark.parametrize(
    ("name", "might"),
    [("opus", True), ("fable[1m]", True), ("opusplan", True), ("prod", True), ("sonnet", False), ("opus-4-8", False)],
)
def test_a_request_is_refused_only_if_it_cannot_qualify(name, might):
    assert (Policy(floor=["opus-5"]).refusal_of_request(name) is None) == might


@pytest.mark.parametrize(
    ("tool", "model", "agent", "allowed"),
    [
        ("Write", "haiku-4-5", "link-check", False),
        ("Write", "opus-5", "link-check", True),
        ("Bash", "sonnet-5", "tester", True),
        ("mcp__ci__run", "sonnet-5", "tester", True),
        ("Write", "sonnet-5", "tester", False),
        ("Bash", "haiku-4-5", "tester", False),
        ("Bash", "sonnet-5", None, False),
    ],
)
def test_an_agent_below_the_main_floor_has_only_the_tools_granted(tool, model, agent, allowed):
    assert (Policy(floor=["opus-5"], agents=AGENTS).refusal_of_call(tool, Maker(model, agent)) is None) == allowed


@pytest.mark.parametrize(
    ("effort", "agent", "met"),
    [
        ("high", None, True),
        ("max", None, True),
        ("medium", None, False),
        ("none", None, False),
        ("some-new-level", None, False),
        ("none", "free", True),
        ("low", "inheriting", False),
    ],
)
def test_an_effort_below_the_floor_is_refused(effort, agent, met):
    agents = {"free": AgentRule(["opus"], effort="none"), "inheriting": AgentRule(["opus"])}
    policy, maker = Policy(floor=["opus"], effort="high", agents=agents), Maker("claude-opus-5", agent, effort)
    assert (policy.refusal_of_maker(maker) is None, "--effort high" in remedy(policy, maker)) == (met, not met)
