"""Each step of the switch guard and the gate is made to fail, and must end in exit 2."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import guard
from guard.drill.scripted_api import text
from tests.support.records import FLOOR
from tests.support.session import finish, halted


@pytest.fixture(params=["PreModelSwitch", "PreToolUse"])
def event(request):
    return request.param


@pytest.fixture
def payload(session, event):
    """One that would be approved."""
    call = session.begin().write_call()
    session.respond(FLOOR, call)
    return session.call_payload(call, event, from_model=FLOOR, to_model="claude-fable-5")


def blocked(done):
    return done.returncode == 2 and done.stderr.strip() and "Traceback" not in done.stderr


def install(session, event):
    assert session.guard("install").returncode == 0
    settings = json.loads((session.work / ".claude/settings.local.json").read_text())
    return settings["hooks"][event][0]["hooks"][0]["command"]


def test_the_payload_would_be_approved(session, payload):
    assert session.send(payload).returncode == 0


@pytest.mark.parametrize("bad", [b"", b"{", b"[]", b"\xff", b"{}", b"[" * 100_000], ids=lambda bad: repr(bad[:4]))
def test_a_bad_payload(session, bad):
    assert blocked(session.send(bad))
    assert session.journal("error")


def test_an_oversized_payload(session, payload):
    assert "64 MiB" in session.send(payload + " " * (64 << 20)).stderr


def test_a_payload_that_lacks_a_field(session, payload):
    assert blocked(session.send(json.dumps(json.loads(payload) | {"to_model": None, "tool_use_id": 7})))


def test_a_bad_option(session, payload):
    session.command.append("--flor")
    assert blocked(session.send(payload))


@pytest.mark.parametrize("content", [None, "", "floor = "])
def test_a_bad_policy(session, payload, content):
    session.policy.unlink() if content is None else session.policy.write_text(content)
    assert blocked(session.send(payload))
    assert session.journal("error")


@pytest.mark.parametrize("victim", ["journal/blog/*.jsonl", "../work/*.models.jsonl"])
def test_a_record_that_cannot_be_written(session, payload, event, victim):
    if "work" in victim and event == "PreToolUse":  # an approved call is for the journal alone
        session.respond("claude-fable-5", text("a switch, for the sidecar"))
    (path,) = session.state.glob(victim)
    path.unlink()
    path.mkdir()
    assert blocked(session.send(payload))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGALRM])
def test_a_signal_or_the_deadline(session, number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(session.command, env=session.env, text=True, **pipes)
    process.stdin.write(" " * (1 << 20))  # returns only once the hook is reading, and so has its handlers
    process.stdin.flush()
    process.send_signal(number)
    assert blocked(finish(process))


def test_a_failed_import(session, payload):
    session.put("broken/msgspec.py", "raise ImportError")
    session.start_client()  # with no guard process yet
    session.env["PYTHONPATH"] = str(session.work / "broken")
    assert blocked(session.send(payload))


@pytest.mark.parametrize("missing", ["interpreter", "package", "module"])
def test_the_registered_command_blocks_and_leaves_a_trace_without_python(session, payload, event, missing):
    command, copy = install(session, event), session.root / "copy"
    source = Path(guard.__file__).parent
    if missing == "module":
        shutil.copytree(source, copy / "guard", ignore=shutil.ignore_patterns("payloads.*"))
    if missing == "interpreter":
        command = command.replace(str(Path(sys.executable).parent), "/gone")
    else:
        command = command.replace(f'"{source.parent}"', f'"{copy}"')
    session.command = ["/bin/sh", "-c", command]
    session.start_client()  # with no guard process yet
    done = session.send(payload)
    assert blocked(done)
    assert halted(done) == (event == "PreToolUse")
    assert [record["pipeline"] for record in session.journal("error")] == ["blog"]
    session.configure('mode = "observe"')
    assert session.send(payload).returncode == 0


def test_a_stop_hook_that_cannot_start_does_not_send_the_agent_round_again(session):
    session.command = ["/bin/sh", "-c", install(session, "Stop").replace(str(Path(sys.executable).parent), "/gone")]
    assert session.hook("Stop").returncode == 1


def test_a_gate_that_failed_is_known_from_the_transcript(session):
    session.begin().result(
        {"id": "x"}, "PreToolUse:Write hook error: [sh]: model-floor: the gate failed", is_error=True
    )
    assert halted(session.act())


def test_observe_mode_never_blocks_on_its_own_failure(session, payload):
    session.configure('mode = "observe"')
    done = session.send(json.dumps(json.loads(payload) | {"to_model": None, "tool_use_id": None}))
    assert (done.returncode, done.stdout) == (0, "")
    assert session.journal("error")
