import json
import os
import time

import pytest
from click.testing import CliRunner

from guard.base.clock import DAY, timestamp
from guard.base.errors import UsageError
from guard.cli.runs import command
from guard.review import listing
from tests.metrics.history import History

SERVED = [{"model": "claude-opus-5", "agent": None, "count": 1, "met": True}]


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


def runs(history, *flags):
    return CliRunner().invoke(command, ["--state-dir", history.state.path, *flags], catch_exceptions=False).stdout


def verdicts(history, *flags):
    return [(run["run_id"], run["verdict"]) for run in json.loads(runs(history, "--json", *flags))]


def add(history, event, run, days_ago, **fields):
    when = timestamp(time.time() - days_ago * DAY)
    history.add(event, run, when[:10], timestamp=when, **fields)


def test_runs_of_all_pipelines_come_oldest_first_under_their_last_verdict(history, tmp_path):
    other = History(tmp_path, "other")
    add(history, "start", "amended", 5)
    add(other, "seal", "refused", 4, verdict="unverified")
    add(history, "seal", "amended", 3, verdict="approved")
    add(history, "seal", "amended", 2, verdict="below_floor", amends="approved")
    history.add("error", "", component="seal")
    history.add_bytes(b'{"event":"seal"\n')
    assert verdicts(history) == [("amended", "below_floor"), ("refused", "unverified")]
    assert verdicts(history, "--pipeline", "other") == [("refused", "unverified")]
    assert verdicts(history, "--verdict", "below_floor", "--verdict", "failed") == [("amended", "below_floor")]


def test_a_run_with_no_seal_is_in_progress_until_its_lock_is_free(history):
    held = history.start("r")
    assert verdicts(history) == [("r", "in_progress")]
    os.close(held)
    assert verdicts(history) == [("r", "unverified")]
    assert "without a seal" in runs(history)


def test_a_run_that_ends_while_it_is_listed_is_not_called_dead(history, monkeypatch):
    history.add("start", lock="r")
    monkeypatch.setattr(listing, "is_locked", lambda _: history.add("seal", verdict="approved"))
    assert verdicts(history) == [("r", "approved")]


@pytest.mark.parametrize(
    "since",
    ["2d", timestamp(time.time() - 2 * DAY)[:10], timestamp(time.time() - 2 * DAY)],
    ids=["duration", "date", "time"],
)
def test_since_keeps_what_started_or_ended_since(history, since):
    for run, started, ended in (("old", 5, 4), ("long", 5, 1), ("new", 0.5, 0)):
        add(history, "start", run, started)
        add(history, "seal", run, ended, verdict="failed")
    assert verdicts(history, "--since", since) == [("long", "failed"), ("new", "failed")]


def test_the_table_has_one_line_a_run_and_text_stays_text(history):
    when = timestamp(0)
    history.add("seal", "a", verdict="approved", responses=SERVED, discarded=SERVED, timestamp=when)
    history.add("seal", "b", verdict="failed", reason="x\n\x1b[2J\ud83d", timestamp=when)
    assert runs(history).splitlines() == [
        "Started (UTC)        Run  Pipeline  Verdict   Reason or models",
        "1970-01-01 00:00:00  a    blog      approved  claude-opus-5, after a retry",
        "1970-01-01 00:00:00  b    blog      failed    x\\n\\x1b[2J\\ud83d",
    ]
    assert json.loads(runs(history, "--json"))[1]["reason"] == "x\n\x1b[2J\ud83d"


def test_no_run_is_an_empty_list(history):
    assert verdicts(history) == []


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [(["--since", "yesterday"], "like 7d"), (["--since", "999999999w"], "like 7d"), (["--pipeline", "b"], "has: blog")],
)
def test_a_slip_is_an_error_and_not_an_empty_list(history, flags, remedy):
    with pytest.raises(UsageError, match=remedy):
        runs(history, *flags)
