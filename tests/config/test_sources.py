import json
from dataclasses import replace

import pytest

from guard.base.errors import UsageError
from guard.config.sources import PolicyFlags, load_policy
from guard.config.writing import as_toml
from guard.policy.rules import AgentRule

FULL = """floor = "claude-opus-5"
artifacts = ["drafts/*.md"]
deny = ["claude-opus-5-5"]
expect_every = "1d 2h"

[names]
"prod" = "claude-opus-5"

[agents]
link-check = "haiku"
test-runner = { floor = "sonnet", tools = ["Bash"] }

[cost]
max_switch_usd = 0.50
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        (tmp_path / "model-floor.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_policy(PolicyFlags(str(tmp_path), **flags))

    return load


def test_every_key_is_read(load, tmp_path):
    policy = load(FULL)
    assert policy.artifacts == [(str(tmp_path), "drafts/*.md")]
    assert (policy.expect_every, policy.gate_deadline, policy.max_switch_usd) == (93600, 1800, 0.5)
    assert policy.agents["test-runner"] == AgentRule(["sonnet"], ["Bash"])
    assert policy.pipeline == tmp_path.name


def test_a_policy_saved_on_windows_is_the_same(load):
    assert vars(load(b"\xef\xbb\xbf" + FULL.replace("\n", "\r\n").encode())) == vars(load(FULL))


def test_letter_case_does_not_matter(load):
    policy = load('floor = " Claude-Opus-5"\nmode = "Observe"\ndeny = ["OPUS-5.5"]')
    assert not policy.enforcing
    assert not policy.refusal("claude-opus-5")
    assert policy.refusal("claude-opus-5-5")


def test_a_written_policy_reads_back(load):
    policy = replace(load(FULL), artifacts=[], expect_every=None)
    assert load(as_toml(policy)) == policy


def test_flags_outrank_variables_which_outrank_the_file(load, monkeypatch):
    monkeypatch.setenv("MODEL_FLOOR_MODE", "")
    monkeypatch.setenv("MODEL_FLOOR_FLOOR", "sonnet-5, opus-4-8")
    assert load(FULL).floor == ["sonnet-5", "opus-4-8"]
    assert load(FULL, floor=["fable"]).floor == ["fable"]
    monkeypatch.setenv("MODEL_FLOOR_FLOOR", json.dumps(["haiku"]))
    assert load(FULL).floor == ["haiku"]


def test_a_bad_variable_is_named(load, monkeypatch):
    monkeypatch.setenv("MODEL_FLOOR_KEEP", "soon")
    with pytest.raises(UsageError, match="MODEL_FLOOR_KEEP"):
        load(FULL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither floor nor allow"),
        ('flor = "opus"', 'flor: unknown key. Did you mean "floor"'),
        ('floor = "claude-opsu-5"', "floor: .*claude-opsu-5"),
        ('floor = "opus"\ndeny = ["opus 5"]', "deny: "),
        ("floor = opus", "not valid TOML"),
        ("floor = 5", "floor: "),
        ('floor = "opus"\n[cost]\nmax_usd = 1', "cost.max_usd: .*max_switch_usd"),
        ('floor = "opus"\n[cost]\nmax_switch_usd = true', "cost.max_switch_usd: write an amount"),
        ('floor = "opus"\n[cost]\nmode = "observe"', "at the top of the file"),
        ('floor = "opus"\n[agents]\nmode = "observe"', "agents.mode: .*at the top"),
        ('floor = "opus"\n[agents]\ndeny = ["opus-5-5"]', "agents.deny: .*at the top"),
        ('floor = "opus"\n[names]\nDeny = "opus-5-5"', "names.Deny: .*at the top"),
        ('floor = "opus"\neffort = "hard"', "effort: .*xhigh"),
        ('floor = "opus"\nnotify = "hooks.example"', "notify: .*https"),
        ('floor = "opus"\nretry_wait = 30', "retry_wait: .*unit"),
        ('floor = "opus"\n[agents]\na = { floor = "haiku", tool = [] }', "agents.a.tool: .*tools"),
        ('floor = "opus"\ngate_deadline = 30', "gate_deadline: .*unit"),
        ('floor = "opus"\ngate_deadline = "2d"', "gate_deadline: .*12h"),
        ('floor = "opus"\npipeline = "../x"', "pipeline: "),
        ('floor = "opus"\n_env_file = "x"', "_env_file: unknown key"),
        ('floor = "opus"'.encode("utf-16"), "Save it again as UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_policy_names_the_file_and_the_cause(load, content, message):
    with pytest.raises(UsageError, match=f"model-floor.toml.*{message}"):
        load(content)


def test_check_prints_what_it_read(session):
    done = session.guard("check", "claude-opus-5[1m]", "prod", "--json")
    assert done.returncode == 3
    assert [(each["family"], each["version"], each["approved"]) for each in json.loads(done.stdout)] == [
        ("opus", "5.0", True),
        (None, None, False),
    ]
    assert session.guard("check", "claude-fable-5").returncode == 0


def test_a_misspelled_variable_is_refused_and_an_unrelated_one_ignored(load, monkeypatch):
    for name in ("EXPORTER_SERVICE_HOST", "AGENTS_SERVICE_HOST", "AGENTS_PORT", "AGENTS_PORT_80_TCP_ADDR"):
        monkeypatch.setenv(f"MODEL_FLOOR_{name}", "set by Kubernetes")
    assert load(FULL).floor == ["claude-opus-5"]
    monkeypatch.setenv("MODEL_FLOOR_DENNY", "opus")
    with pytest.raises(UsageError, match="Did you mean MODEL_FLOOR_DENY"):
        load(FULL)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("MAX_SWITCH_USD", "COST__MAX_SWITCH_USD"),
        ("COST_MAX_SWITCH_USD", "COST__MAX_SWITCH_USD"),
        ("OVER_LIMIT", "COST__OVER_LIMIT"),
        ("AGENTS_REVIEWER", "AGENTS__REVIEWER"),
        ("NAMES_PROD", "NAMES__PROD"),
    ],
)
def test_a_variable_that_misses_its_table_is_refused(load, monkeypatch, name, meant):
    monkeypatch.setenv(f"MODEL_FLOOR_{name}", "1")
    with pytest.raises(UsageError, match=f"Did you mean MODEL_FLOOR_{meant}\\?"):
        load(FULL)


def test_a_variable_changes_only_the_keys_of_a_table_that_it_names(load, monkeypatch):
    monkeypatch.setenv("MODEL_FLOOR_COST__OVER_LIMIT", "ask")
    monkeypatch.setenv("MODEL_FLOOR_AGENTS", '{"test-runner": {"floor": "haiku"}}')
    policy = load(FULL)
    assert (policy.over_limit, policy.max_switch_usd) == ("ask", 0.5)
    assert policy.agents["test-runner"] == AgentRule(["haiku"], ["Bash"])
    assert "link-check" in policy.agents


@pytest.mark.parametrize(
    ("variable", "value", "content", "blamed"),
    [
        ("COST__OVER_LIMIT", "ask", "[cost]\nmax_switch_usd = -1", "model-floor.toml: cost.max_switch_usd"),
        ("COST__OVER_LIMIT", "maybe", "[cost]\nmax_switch_usd = 1", "MODEL_FLOOR_COST__OVER_LIMIT"),
        ("COST", '{"max_switch_usd": -1}', "", "MODEL_FLOOR_COST"),
        ("NAMES__PROD", "best", "", "MODEL_FLOOR_NAMES__PROD"),
        ("AGENTS__A__FLOOR", "best", "", "MODEL_FLOOR_AGENTS__A__FLOOR"),
        ("AGENTS__A__TOOLS", "Bash", "", "MODEL_FLOOR_AGENTS__A__TOOLS"),
        ("KEEP", "1d", "floor = 5", "model-floor.toml: floor"),
    ],
)
def test_an_error_names_the_source_of_the_bad_value(load, monkeypatch, variable, value, content, blamed):
    monkeypatch.setenv(f"MODEL_FLOOR_{variable}", value)
    with pytest.raises(UsageError, match=f"{blamed}: "):
        load(content, floor=["opus"])
