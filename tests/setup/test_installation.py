import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import guard
from guard.drill.scripted_api import Answer, text, tool
from tests.jobs.scripting import with_commands
from tests.support.job import POLICY, STREAM, in_turn, prompts
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.session import halted, processes_with_home, wait_until

LOCAL = ".claude/settings.local.json"
OWN = {"model": "é", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}], "Setup": []}}
ON_FLOOR = ("write", "--model", FLOOR)


def test_install_can_be_repeated_and_undone(session):
    real = session.put("dotfiles/settings.json", OWN)
    real.chmod(0o600)
    (session.work / ".claude").mkdir()
    (session.work / LOCAL).symlink_to(real)
    session.guard("install")
    once = real.read_text()
    assert "already" in session.guard("install").stdout
    assert (real.read_text(), len(json.loads(once)["hooks"]["Stop"])) == (once, 2)
    session.guard("uninstall")
    assert (json.loads(real.read_text()), real.stat().st_mode & 0o777) == (OWN, 0o600)


@pytest.mark.parametrize("command", ["install", "uninstall"])
@pytest.mark.parametrize("content", ['{"a": 1,}', "[]"])
def test_a_file_that_cannot_be_parsed_is_left_untouched(session, command, content):
    path = session.put(LOCAL, content)
    done = session.guard(command)
    assert (done.returncode, LOCAL in done.stderr, path.read_text()) == (2, True, content)


def test_the_project_scope_names_no_path_and_blocks_where_the_tool_is_missing(session):
    session.guard("install", "--scope", "project")
    content = (session.work / ".claude/settings.json").read_text()
    assert not any(path in content for path in (str(session.root), str(Path(GUARD).parent)))
    session.command = ["/bin/sh", "-c", json.loads(content)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]]
    done = session.act()
    assert (halted(done), "Is the tool installed?" in done.stderr) == (True, True)


def test_odd_text_in_the_command_stays_text(session):
    name = "a b'$(touch pwned)%s\"é"
    session.state = session.root / name
    session.guard("install", "--state-dir", str(session.state), "--artifact", name)
    session.command = [
        "/bin/sh",
        "-c",
        json.loads((session.work / LOCAL).read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"],
    ]
    assert session.begin().act().returncode == 0
    assert session.sidecar("start", name)
    assert not (session.work / "pwned").exists()


@pytest.mark.parametrize("scope", ["local", "project", "user"])
def test_installed_hooks_guard_record_and_seal(job, scope):
    job.env["PATH"] += f":{Path(GUARD).parent}"
    assert job.guard("install", *POLICY, "--scope", scope).returncode == 0
    job.script = job.swapped
    job.call(job.claude(*ON_FLOOR))
    assert job.author() is None
    job.script = job.write_draft
    job.call(job.claude(*ON_FLOOR))
    assert (job.verify(), job.verdicts(), job.journal("error")) == (0, ["below_floor", "approved"], [])


def test_each_prompt_is_a_run_and_a_weak_answer_is_sealed(job):
    job.guard("install", *POLICY)
    job.script = in_turn(job.writing(), Answer([text("done")]), Answer([text("done")], WEAK), job.writing("notes.md"))
    job.converse(["one", "two", "three"], "--model", FLOOR, guarded=False)
    assert (job.verdicts(), job.verify()) == (["approved", "below_floor", "below_floor"], 0)
    assert not (job.work / "notes.md").exists()


def test_a_halted_conversation_stays_halted_in_a_fork(job):
    job.guard("install", *POLICY)
    job.script = in_turn(job.writing(model=WEAK), job.writing())
    job.call(job.claude(*ON_FLOOR))
    job.call(job.claude(*ON_FLOOR, "--continue", "--fork-session"))
    assert (job.author(), job.api.served) == (None, [WEAK, FLOOR])


@pytest.mark.parametrize("second", ["run", "another scope"])
def test_nothing_is_counted_twice(job, second):
    job.guard("install", *POLICY)
    job.script = job.failing("claude-opus-5-5")
    arguments = ("--model", "claude-opus-5-5", "--fallback-model", FLOOR, *STREAM)
    if second == "run":
        job.run(*arguments, stdin=prompts("/model haiku", "write"))
    else:
        job.guard("install", *POLICY, "--scope", "user")
        job.call(job.claude(*arguments), prompts("/model haiku", "write"))
    assert (job.verify(), job.verdicts()) == (0, ["approved"])
    assert [len(job.journal(event)) for event in ("start", "switch", "denial", "call", "error")] == [1, 1, 1, 1, 0]


def test_run_cannot_lower_an_installed_floor(job):
    job.guard("install", *POLICY)
    done = job.run("write", "--model", WEAK, policy=("--floor", "haiku"))
    assert (done.returncode, job.author(), job.verdicts()) == (3, None, ["below_floor"])


def test_a_session_that_is_killed_is_sealed_as_failed(job):
    job.guard("install", *POLICY)
    asked = threading.Event()
    job.script = lambda _: (asked.set(), Answer([text("slow")], pause=30))[-1]
    client = subprocess.Popen(job.claude(*ON_FLOOR), cwd=job.work, env=job.env, stdin=subprocess.DEVNULL)
    assert asked.wait(60)

    def counted():
        return 'verdict="failed"} 1' in job.guard("exporter", "--once").stdout

    assert not counted()
    os.kill(client.pid, signal.SIGKILL)
    client.wait()
    wait_until(counted)
    wait_until(lambda: not processes_with_home(job.home))


@pytest.mark.parametrize("guarded", [True, False], ids=["refused", "unguarded"])
def test_a_compaction_does_not_erase_a_halt(job, guarded):
    job.guard("install", *POLICY)
    job.script = in_turn(Answer([text("hi")]), Answer([text("hi")]), Answer([text("weak")], WEAK))
    job.converse(["a", "b", "c"], "--model", FLOOR, guarded=False)
    job.call(job.claude("/compact", "--continue", *([] if guarded else ["--setting-sources", ""])))
    assert ("compact_boundary" in next(job.home.glob(".claude/projects/*/*.jsonl")).read_text()) != guarded
    job.script = job.write_draft
    job.call(job.claude(*ON_FLOOR, "--continue"))
    assert (job.author(), job.verdicts()[-1]) == (None, "below_floor")


def test_background_work_belongs_to_its_prompts_run(job):
    job.guard("install", *POLICY)
    slow = in_turn(Answer(job.writing().blocks, pause=1))
    job.script = job.delegating(slow, run_in_background=True)
    job.call(job.claude("DELEGATE", "--model", FLOOR))
    assert (job.verify(), set(job.verdicts()), len(job.journal("start"))) == (0, {"approved"}, 1)


def test_a_stop_hook_that_formats_the_draft_is_part_of_the_run(job):
    format_it = {"type": "command", "command": "sleep 1; echo >>draft.md"}
    job.put(".claude/settings.json", {"hooks": {"Stop": [{"hooks": [format_it]}]}})
    job.guard("install", *POLICY)
    job.call(job.claude(*ON_FLOOR))
    assert job.verify() == 0


def test_run_seals_the_artifacts_of_an_installed_policy_too(job):
    job.guard("install", *POLICY)
    assert (job.run(*ON_FLOOR, policy=("--floor", FLOOR)).returncode, job.verify()) == (0, 0)


def test_a_policy_named_through_a_link_to_the_project_is_inside_it(session):
    (session.root / "link").symlink_to(session.work)
    done = session.guard("install", "--scope", "project", "--config", str(session.root / "link/model-floor.toml"))
    assert (done.returncode, "--config model-floor.toml" in (session.work / ".claude/settings.json").read_text()) == (
        0,
        True,
    )


def test_a_requested_switch_is_not_found_again_after_a_clear(job):
    job.guard("install", "--floor", FLOOR)
    job.script = in_turn()
    job.converse(["a", "/model claude-opus-5-5", "b", "/clear", "c"], "--model", FLOOR, guarded=False)
    assert job.switches() == [("command", "met")]


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "command", "command": "true"},
        {"hooks": [{"command": "true"}]},
        {"hooks": [{"type": "command"}]},
        {"hooks": [{"type": "command", "command": "true", "timeout": "30"}]},
        {"matcher": ["Bash"], "hooks": []},
    ],
)
def test_a_file_with_a_malformed_hook_of_the_users_is_refused(session, entry):
    path = session.put(LOCAL, {"hooks": {"PreToolUse": [entry]}})
    before, done = path.read_text(), session.guard("install")
    assert (done.returncode, "PreToolUse" in done.stderr, path.read_text()) == (2, True, before)


def test_a_copy_in_a_cache_is_not_installed(session):
    """As uvx and `pipx run` make one."""
    copy = session.put("../cache/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55").parent / "archive"
    shutil.copytree(Path(guard.__file__).parent, copy / "guard")
    session.env["PYTHONPATH"] = str(copy)
    done = session.guard("install")
    assert (done.returncode, "uv tool install" in done.stderr, (session.work / LOCAL).exists()) == (2, True, False)


@pytest.mark.parametrize("by_command", [False, True])
def test_a_run_that_observes_and_hooks_that_enforce_do_not_doubt_each_others_files(job, by_command):
    job.guard("install", *POLICY)
    if by_command:
        job.script = in_turn(Answer([tool("Bash", command="echo text >draft.md")]))
    job.run(*ON_FLOOR, "--allowedTools=Bash", options=("--mode", "observe"))
    seals = {(seal["mode"], seal["verdict"]) for seal in job.journal("seal")}
    assert (seals, job.verify()) == ({("enforce", "approved"), ("observe", "approved")}, 0)


@pytest.mark.parametrize(("served", "author"), [("claude-sonnet-5", "claude-sonnet-5"), (WEAK, None)])
def test_a_higher_floor_can_be_observed_while_the_installed_one_is_enforced(job, served, author):
    job.guard("install", "--floor", "claude-sonnet-5", "--artifact", "draft.md")
    job.script = lambda request: job.write_draft(request, served)
    done = job.run(*ON_FLOOR, options=("--mode", "observe"))
    seals = {seal["mode"]: seal["verdict"] for seal in job.journal("seal")}
    assert (done.returncode, job.author(), job.verify("draft.md", "--floor", FLOOR) != 0) == (0, author, True)
    assert seals == {"enforce": "approved" if author else "below_floor", "observe": "below_floor"}


def test_run_cannot_turn_an_installed_cost_limit_into_a_question(newest_job):
    job = newest_job
    for name, over_limit in (("model-floor.toml", "deny"), ("run.toml", "ask")):
        job.put(name, f'floor = "{FLOOR}"\n[cost]\nmax_switch_usd = 0\nover_limit = "{over_limit}"')
    job.guard("install")
    job.script = in_turn()
    job.env["MODEL_FLOOR_CONFIG"] = "run.toml"
    job.converse(["a", "/model claude-fable-5"], "--model", FLOOR)
    assert ([each["hook"] for each in job.journal("denial")], job.journal("switch_request")) == (["PreModelSwitch"], [])


def test_enforcing_hooks_doubt_what_only_the_observing_run_saw(job):
    job.guard("install", *POLICY)
    parent = in_turn(Answer([tool("Bash", command=f"claude --model {WEAK} -p write --bare >draft.md")]))
    job.script = lambda request: parent(request) if request.mentions("PARENT") else Answer([text("weak")], WEAK)
    with_commands(job).run(
        "PARENT", "--model", FLOOR, "--allowedTools=Bash", policy=("--floor", FLOOR, "--mode", "observe")
    )
    assert (job.draft.read_text(), job.verify()) == ("weak\n", 4)
