"""`v1/` was written by real runs: one pruned, one that was retried, and one halted. It must open in every release."""

import json
import shutil
from pathlib import Path

import pytest

from guard.policy.rules import Policy
from guard.records.halt_marks import HaltMarks
from guard.records.state import StateDir

WRITTEN = Path(__file__).with_name("v1")


@pytest.fixture
def old(session):
    shutil.copytree(WRITTEN, session.work, dirs_exist_ok=True)
    shutil.copytree(WRITTEN / "state", session.state)
    return session


def test_the_sidecar_verifies(old):
    found = old.verify()
    assert (found["verdict"], len(found["later_halted_runs"])) == ("approved", 1)


def test_the_journal_is_shown(old):
    shown = json.loads(old.guard("show", "draft.md", "--format", "json").stdout)
    assert [each["event"] for each in shown["timeline"]] == ["switch", "halt", "retry", "later_halt"]
    assert [call["tool"] for call in shown["calls"]] == ["Write"]


def test_the_journal_and_its_pruned_counts_are_exported(old):
    metrics = old.guard("exporter", "--once").stdout
    assert 'model_floor_runs_total{pipeline="blog",verdict="approved"} 2.0' in metrics
    assert 'model_floor_runs_total{pipeline="blog",verdict="below_floor"} 1.0' in metrics


@pytest.mark.parametrize("later_keys", [{}, {"new": 1}])
def test_a_halted_conversation_is_still_known(old, later_keys):
    marks = HaltMarks(StateDir(str(old.state)), str(old.root))
    for path in (old.state / "halted").iterdir():
        mark = json.loads(path.read_text())
        path.write_text(json.dumps(mark | later_keys | {"rewind": mark["rewind"] | later_keys}))
        origin = mark["rewind"]["origin"]
        assert marks.pending([Policy(floor=["opus-5"])], [origin["uuid"]]).origin.parent == origin["parent"]
