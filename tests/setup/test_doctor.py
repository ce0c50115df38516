import json
import shutil
from pathlib import Path

import pytest

from tests.support.job import POLICY
from tests.support.records import GUARD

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
