import json
import os
import select
import shutil
import socket
from pathlib import Path

import pytest

from tests.support.job import POLICY
from tests.support.records import GUARD

ROOT = Path(__file__).parents[2]
LOCAL = ".claude/settings.local.json"


def doctor(job, *options):
    done = job.guard("doctor", "--claude", job.client, *options)
    return done.returncode, " ".join(done.stdout.split())


def change_installed(job, change):
    settings = json.loads((job.work / LOCAL).read_text())
    change(settings)
    job.put(LOCAL, settings)


@pytest.mark.parametrize("place", [(), ("--scope", "project"), ("--settings", "host.json")])
def test_it_proves_the_hooks_and_sets_nothing_else_off(job, place):
    job.env["PATH"] += f":{Path(GUARD).parent}"
    job.put("model-floor.toml", 'floor = "opus-5"\nartifacts = ["draft.md"]')
    own = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {job.work}/fired"}]}]}
    job.put("../home/.claude/settings.json", {"hooks": own})
    job.guard("install", *place)
    before = sorted(job.work.rglob("*"))
    status, said = doctor(job, *place)
    assert (status, "fired on the real client" in said, '"availableModels": ["claude-opus-5"' in said) == (
        0,
        True,
        True,
    ), said
    assert (sorted(job.work.rglob("*")), job.journal(), job.api.requests) == (before, [], [])


@pytest.mark.parametrize(
    ("path", "content", "named"),
    [
        (".claude/settings.json", {"disableAllHooks": True}, "disableAllHooks in .claude/settings.json"),
        ("../home/.claude/settings.json", {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}, "CLAUDE_CODE_SAFE_MODE"),
        (".claude/settings.json", {"env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"}}, "turns the transcript off"),
        (".claude/settings.json", {"model": "opusplan"}, "names opusplan"),
        (".claude/settings.json", "{", "not valid JSON"),
        (".claude/agents/links.md", "---\r\nname: link-check\r\nmodel: 'haiku'\r\n---\r\n", "give link-check a floor"),
    ],
)
def test_it_names_what_is_wrong_in_a_file(job, path, content, named):
    job.guard("install", *POLICY)
    job.put(path, content)
    status, said = doctor(job)
    assert (status, named in said) == (1, True), said


def gate(settings):
    return settings["hooks"]["PreToolUse"][0]["hooks"][0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda settings: gate(settings).update(timeout=5), "timeout"),
        (lambda settings: gate(settings).update(command=gate(settings)["command"][:-10]), "fails open"),
        (
            lambda settings: gate(settings).update(command=gate(settings)["command"].replace("python", "gone")),
            "did not run: PreToolUse",
        ),
        (lambda settings: settings.update(cleanupPeriodDays="thirty"), "invalid value"),
        (lambda settings: settings.update(availableModels="opus"), "invalid value"),
        (lambda settings: settings.update(permissions={"deny": "Bash"}), "invalid value"),
        (lambda settings: settings.update(sandbox={"enabled": "yes"}), "invalid value"),
        (lambda settings: settings.clear(), "not installed"),
    ],
)
def test_it_names_hooks_that_would_fail_open(job, change, named):
    job.guard("install", *POLICY)
    change_installed(job, change)
    status, said = doctor(job, *POLICY)
    assert (status, named in said) == (1, True), said


def test_it_names_an_old_client_and_an_unwritable_state_folder(newest_job):
    job = newest_job
    job.guard("install", *POLICY)
    shutil.rmtree(job.state)
    job.state.touch()
    job.client = str(job.put("claude", "#!/bin/sh\necho '2.1.9 (Claude Code)'\n"))
    Path(job.client).chmod(0o755)
    status, said = doctor(job)
    assert (status, "too old" in said, "can't be written" in said) == (1, True, True)


def test_valid_settings_and_a_second_scope_do_not_spoil_the_proof(job):
    job.env["PATH"] += f":{Path(GUARD).parent}"
    job.put("model-floor.toml", 'floor = "opus-5"')
    valid = {"model": "opus", "availableModels": ["opus"], "permissions": {"deny": ["Write"]}}
    job.put(LOCAL, valid | {"sandbox": {"enabled": True, "failIfUnavailable": True}, "enabledPlugins": {"a@b": True}})
    for scope in ("local", "project"):
        job.guard("install", "--scope", scope)
    status, said = doctor(job)
    assert (status, said.count("fired on the real client")) == (0, 2), said


def test_it_finds_the_repositorys_local_hooks_from_a_subfolder(job):
    job.put("sub/file", "")
    job.commit()
    job.guard("install", *POLICY)
    done = job.call([GUARD, "doctor", "--claude", job.client], cwd=job.work / "sub")
    assert (done.returncode, "fired" in done.stdout) == (0, True), done.stdout


def test_it_finds_a_guard_process_that_cannot_start(newest_job):
    """The stub alone would load, so only the path of a real session shows this."""
    job = newest_job
    job.guard("install", *POLICY)
    shutil.copytree(ROOT / "guard", job.root / "copy/guard", ignore=shutil.ignore_patterns("process.*"))
    job.put(LOCAL, (job.work / LOCAL).read_text().replace(f'\\"{ROOT}\\"', f'\\"{job.root}/copy\\"'))
    status, said = doctor(job)
    assert (status, "did not run" in said) == (1, True), said


@pytest.mark.parametrize(
    ("floor", "settings", "named"),
    [
        ("opus-5", {"modelOverrides": {"claude-opus-5": "us.anthropic.claude-haiku-4-5"}}, "modelOverrides"),
        ("opus-5", {"env": {"CLAUDE_CODE_CHILD_SESSION": "1"}}, "CLAUDE_CODE_CHILD_SESSION"),
        ("fable-5", {}, 'Explore = "opus"'),
    ],
)
def test_it_names_what_would_halt_a_session(newest_job, floor, settings, named):
    newest_job.guard("install", "--floor", floor)
    newest_job.put(".claude/settings.json", settings)
    status, said = doctor(newest_job)
    assert (status, named in said) == (1, True), said


def test_it_says_which_witness_each_way_of_running_gets(job):
    job.guard("install", *POLICY)
    assert f"the witness is the {'relay' if job.has_relay else 'transcript, since'}" in doctor(job)[1]


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to give the client managed settings in a private /etc")
def test_it_sends_nothing_to_a_provider_that_managed_settings_choose(newest_job):
    job = newest_job
    job.guard("install", *POLICY)
    variables = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "AWS_REGION": "us-east-1"}
    with socket.create_server(("127.0.0.1", 0)) as provider:
        variables["ANTHROPIC_BEDROCK_BASE_URL"] = f"http://127.0.0.1:{provider.getsockname()[1]}"
        job.put("../etc/claude-code/managed-settings.d/10-provider.json", {"env": variables})
        words = ["bwrap", "--dev-bind", "/", "/", "--bind", job.root / "etc", "/etc", GUARD, "doctor"]
        done = job.call([*words, "--claude", job.client])
        assert not select.select([provider], [], [], 0)[0]
    assert (done.returncode, "no session is staged" in " ".join(done.stdout.split())) == (0, True), done.stdout
