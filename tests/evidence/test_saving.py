import itertools

import pytest

from guard.drill.scripted_api import text
from tests.support.records import FLOOR
from tests.support.session import Session

# Python loads this at its start. It dies before its nth step on a file in the state folder.
KILLER = """
import os, sys
left = int(os.environ["STEPS"])
def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove", "os.truncate") and "/state/" in str(arguments[0]):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""


@pytest.mark.parametrize("event", ["Stop", "PreToolUse"])
def test_a_hook_killed_at_any_step_repeats_and_loses_no_record(tmp_path, event):
    for steps in itertools.count():
        session = Session(tmp_path / str(steps)).begin()
        session.act()
        session.respond("claude-fable-5", text("done") if event == "Stop" else (call := session.write_call()))
        killer = {"PYTHONPATH": str(session.put("killer/sitecustomize.py", KILLER).parent), "STEPS": str(steps)}
        session.env, usual = session.env | killer, session.env
        done = session.hook("Stop", last_assistant_message="done") if event == "Stop" else session.gate(call)
        session.env = usual
        session.hook("Stop", last_assistant_message="done") if event == "Stop" else session.stop("claude-fable-5")
        session.hook("SessionEnd")

        assert (session.verdicts(), session.switches()) == (["approved"], [("silent", "met")]), steps
        responses = {FLOOR: 1, "claude-fable-5": 1 if event == "Stop" else 2}
        assert [record["responses"] for record in session.journal("usage")] == [responses], steps
        assert (len(session.sidecar("switch")), session.verify()["verdict"]) == (1, "approved"), steps
        if done.returncode == 0:
            break
    assert steps > 5
